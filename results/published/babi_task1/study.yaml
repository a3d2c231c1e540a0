format_version: 1
study: babi_task1
name: DNC
description: Normalisation (N), content-only memory (O) and bypass dropout (B) on the first bAbI task,
  at the settings of Franke, Niehues and Waibel (2018), beside DNC-MD.
notes: {Why fewer runs solve it than published: 'Their code differs from ours in more than its settings.
    Its loss has a term for each wrong word, it clips each element of the gradient, and its RMSProp starts
    the mean square at one. Its first state is above zero, gradients flow from usage into the write weights,
    and the controller sees its last output a second time, after dropout. With all of these (examples/franke),
    DNC-NOB solves 5 of 5 seeds, in 1,400 to 2,300 steps, which is within their range. That check was
    not planned. So few seeds cannot tell 5 of 5 from 5 of 7, and we did not try the differences one at
    a time.', The initial weights were chosen after a first look: 'The study was first planned with our
    usual initial weights. We stopped it when seed 0 of DNC, DNC-N, DNC-NO and DNC-NOB stayed near 50%
    error. In pilot runs of DNC-NOB on one other seed, their initial weights solved the task in about
    1,400 steps, while their scale or their forget bias alone did not in 3,000. Every variant then got
    their initial weights, and the last variant and claim 3 were added. Seed 0 of that variant had therefore
    been seen.', One seed can go either way: 'Training amplifies rounding. In a start of this study on
    another processor, whose runs were not kept, seed 0 of DNC-NOB was solved in about 2,300 steps; here
    it is unsolved. The five other runs that we saw end there came out solved or unsolved as they do here.',
  Times: 'Other work shared the processor during some runs, so the times in brackets are the ones to compare.'}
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
