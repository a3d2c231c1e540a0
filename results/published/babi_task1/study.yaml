format_version: 1
study: babi_task1
name: DNC
description: Normalisation (N), content-only memory (O) and bypass dropout (B) on the first bAbI task,
  at the settings of Franke, Niehues and Waibel (2018), beside DNC-MD.
design: cumulative
factors:
  N: ['off', 'on']
  O: ['off', 'on']
  B: ['off', 'on']
variants:
- name: DNC
  role: design
  levels: {N: 'off', O: 'off', B: 'off'}
- name: DNC-N
  role: design
  levels: {N: 'on', O: 'off', B: 'off'}
- name: DNC-NO
  role: design
  levels: {N: 'on', O: 'on', B: 'off'}
- name: DNC-NOB
  role: design
  levels: {N: 'on', O: 'on', B: 'on'}
- {name: DNC-MD, role: extra}
- {name: DNC-NOB-usual, role: extra}
reference: DNC
tasks:
  babi: {metric: error, direction: min, threshold: 5.0, worst: 100.0, budget: 4000, eval_every: 100}
seeds: [0, 1, 2, 3, 4, 5, 6]
claims:
- {text: The three changes together speed up learning., source: Franke and others, task: babi, expect: faster,
  variant: DNC-NOB, against: DNC}
- {text: Normalisation alone speeds up learning., source: Franke and others, task: babi, expect: faster,
  variant: DNC-N, against: DNC}
- {text: Their initial weights speed up learning., source: our pilot runs, task: babi, expect: faster,
  variant: DNC-NOB, against: DNC-NOB-usual}
published:
- source: Franke, Niehues and Waibel (2018), read by eye from their plot
  task: babi
  protocol: The range over those of their 5 seeds that solve the task within 4,000 steps. Their code also
    differs in its loss, its clipping, its first state, and in where dropout and gradients reach.
  below: 5.0
  values: {DNC: 'about 3,700 (1 of 5)', DNC-N: '1,200 to 3,100 (4 of 5)', DNC-NO: '1,200 to 2,700 (4 of
      5)', DNC-NOB: '1,200 to 2,500 (5 of 5)'}
within: {babi: 1.25}
labels:
  variants: {DNC-NOB-usual: 'DNC-NOB, usual start'}
  switches: {N: Normalisation, O: Content only, B: Bypass dropout}
  tasks: {babi: bAbI task 1}
setup:
  tasks:
    babi: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9', optimizer.alpha: '0.9',
      optimizer.eps: 1e-10, optimizer.weight_decay: '0.0', schedule: constant, schedule.warmup: '0', train.steps: '4000',
      train.batch_size: '32', train.clip_norm: '10.0'}
  levels:
    N:
      'off': {}
      'on': {model.interface_norm: 'true'}
    O:
      'off': {}
      'on': {model.content_only: 'true'}
    B:
      'off': {}
      'on': {model.bypass_dropout: '0.2'}
  variants:
    DNC-MD: {model.masking: 'true', model.deallocation: 'true'}
    DNC-NOB-usual: {model: '{"interface_norm": true, "content_only": true, "bypass_dropout": 0.2}', ~model.plain_xavier: 'null'}
command: ablate sweep study=babi_task1 task.path=babi_tasks_1-20_v1-2.tar.gz
