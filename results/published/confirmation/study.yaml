format_version: 1
study: confirmation
name: DNC
description: Six claims that 10 seeds left open, at the settings of Csordás and Schmidhuber. These seeds
  are new, and are not pooled with those of the first study, which had been looked at.
notes: {How firm claims 1 and 9 are: 'Both pass narrowly, at the last look. Claim 1 has p = 0.0116 against
    a level of 0.0129, and the interval of claim 9 ends at 1.24 against a margin of 1.25. Claim 9 is about
    an average: D takes 0.70 times the steps of the plain DNC when added alone, and more steps where S
    is on, though that interaction is open after the correction.', Why claim 8 is open where S hurts: 'The
    claim sets DNC-S against the plain DNC, which is one of the four pairs behind the effect of S. Most
    of that effect comes from the two pairs with D on.', The plain DNC beside the study paper: 'It solves
    repeated copy in 4 of 18 seeds here, and in 0 of 10 there. We trained it again with the code that
    published that study, commit 94328ab. That gives the same ten final errors on the old seeds, and solves
    7 of these 18, of which only two are among our four. So later changes to the code do not explain the
    gap. The plain DNC hovers just above the threshold, and chance decides much of its count.', Restart: 'The
    first runs of this study were lost after we had seen a few of them, and were trained again. The plan
    and the seeds did not change.', Times: 'Other work shared the processor during some runs, so the times
    in brackets are the ones to compare.'}
design: factorial
factors:
  M: ['off', 'on']
  S: ['off', 'on']
  D: ['off', 'on']
variants:
- name: DNC
  role: design
  levels: {M: 'off', S: 'off', D: 'off'}
- name: DNC-M
  role: design
  levels: {M: 'on', S: 'off', D: 'off'}
- name: DNC-S
  role: design
  levels: {M: 'off', S: 'on', D: 'off'}
- name: DNC-D
  role: design
  levels: {M: 'off', S: 'off', D: 'on'}
- name: DNC-MS
  role: design
  levels: {M: 'on', S: 'on', D: 'off'}
- name: DNC-MD
  role: design
  levels: {M: 'on', S: 'off', D: 'on'}
- name: DNC-SD
  role: design
  levels: {M: 'off', S: 'on', D: 'on'}
- name: DNC-MSD
  role: design
  levels: {M: 'on', S: 'on', D: 'on'}
reference: DNC
tasks:
  repeat_copy: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 20000, eval_every: 100}
  associative_recall: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 20000,
    eval_every: 100}
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117]
claims:
- {text: M speeds up associative recall., label: '1', source: the paper, task: associative_recall, expect: faster,
  switch: M}
- {text: M makes little difference on repeated copy., label: '4', source: the paper, task: repeat_copy,
  expect: similar, switch: M, within: 1.25}
- {text: DNC-MSD is the best variant on repeated copy., label: '6', source: a published commentary, task: repeat_copy,
  expect: best, variant: DNC-MSD}
- {text: DNC-MD is the best variant on associative recall., label: '7', source: a published commentary,
  task: associative_recall, expect: best, variant: DNC-MD}
- {text: 'S slows associative recall, to worse than the plain DNC.', label: '8', source: a published commentary,
  task: associative_recall, expect: slower, variant: DNC-S, against: DNC}
- {text: D makes little difference on associative recall., label: '9', source: a published commentary,
  task: associative_recall, expect: similar, switch: D, within: 1.25}
looks:
  at: [3, 5, 8, 12, 18]
  level: 0.0129
  compare:
    ? ''
    : [claims]
  hours: 8.0
  allotted:
    repeat_copy: {DNC: 18, DNC-M: 18, DNC-S: 18, DNC-D: 18, DNC-MS: 18, DNC-MD: 18, DNC-SD: 18, DNC-MSD: 18}
    associative_recall: {DNC: 18, DNC-M: 18, DNC-S: 18, DNC-D: 18, DNC-MS: 18, DNC-MD: 18, DNC-SD: 18,
      DNC-MSD: 18}
labels:
  tasks: {repeat_copy: Repeated copy, associative_recall: Associative recall}
  metrics: {bit_error: bit error}
setup:
  tasks:
    repeat_copy: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9', optimizer.alpha: '0.99',
      optimizer.eps: 1e-10, optimizer.weight_decay: 1e-05, schedule: constant, schedule.warmup: '0', train.steps: '20000',
      train.batch_size: '16', train.clip_norm: '10.0'}
    associative_recall: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9',
      optimizer.alpha: '0.99', optimizer.eps: 1e-10, optimizer.weight_decay: 1e-05, schedule: constant,
      schedule.warmup: '0', train.steps: '20000', train.batch_size: '16', train.clip_norm: '10.0'}
  levels:
    M:
      'off': {}
      'on': {model.masking: 'true'}
    S:
      'off': {}
      'on': {model.sharpness: 'true'}
    D:
      'off': {}
      'on': {model.deallocation: 'true'}
command: ablate sweep study=confirmation
