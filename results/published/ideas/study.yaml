format_version: 1
study: ideas
name: DNC
description: A mask stored with each cell (C), and a lookup weighted by usage (U), crossed with masking
  (M) and de-allocation (D) at the settings of Csordás and Schmidhuber.
design: factorial
factors:
  M: ['off', 'on']
  D: ['off', 'on']
  C: ['off', 'on']
  U: ['off', 'on']
variants:
- name: DNC
  role: design
  levels: {M: 'off', D: 'off', C: 'off', U: 'off'}
- name: DNC-M
  role: design
  levels: {M: 'on', D: 'off', C: 'off', U: 'off'}
- name: DNC-D
  role: design
  levels: {M: 'off', D: 'on', C: 'off', U: 'off'}
- name: DNC-C
  role: design
  levels: {M: 'off', D: 'off', C: 'on', U: 'off'}
- name: DNC-U
  role: design
  levels: {M: 'off', D: 'off', C: 'off', U: 'on'}
- name: DNC-MD
  role: design
  levels: {M: 'on', D: 'on', C: 'off', U: 'off'}
- name: DNC-MC
  role: design
  levels: {M: 'on', D: 'off', C: 'on', U: 'off'}
- name: DNC-MU
  role: design
  levels: {M: 'on', D: 'off', C: 'off', U: 'on'}
- name: DNC-DC
  role: design
  levels: {M: 'off', D: 'on', C: 'on', U: 'off'}
- name: DNC-DU
  role: design
  levels: {M: 'off', D: 'on', C: 'off', U: 'on'}
- name: DNC-CU
  role: design
  levels: {M: 'off', D: 'off', C: 'on', U: 'on'}
- name: DNC-MDC
  role: design
  levels: {M: 'on', D: 'on', C: 'on', U: 'off'}
- name: DNC-MDU
  role: design
  levels: {M: 'on', D: 'on', C: 'off', U: 'on'}
- name: DNC-MCU
  role: design
  levels: {M: 'on', D: 'off', C: 'on', U: 'on'}
- name: DNC-DCU
  role: design
  levels: {M: 'off', D: 'on', C: 'on', U: 'on'}
- name: DNC-MDCU
  role: design
  levels: {M: 'on', D: 'on', C: 'on', U: 'on'}
reference: DNC
tasks:
  repeat_copy: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 20000, eval_every: 100}
  key_value_two_way: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 30000, eval_every: 100}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
probes:
  freed_cell_match: {title: How well a freed cell still matches, about: 'The cell that a sequence frees
      most is looked up by its own content. At 1 it gets as much weight as before it was freed, and at
      0 none. Retention is the share of its usage that it keeps.', y_label: share that is left}
looser_thresholds: {repeat_copy: 0.05, key_value_two_way: 0.05}
claims:
- {text: 'With D, freed cells stop matching content lookups.', label: '12', source: the paper, task: repeat_copy,
  expect: lower, variant: DNC-D, value: 0.5, probe: freed_cell_match, measurement: still matches}
- {text: 'With D, a freed cell that is small but not zero matches as well as before.', label: A, source: a
    published commentary, task: repeat_copy, expect: higher, variant: DNC-D, value: 0.9, probe: freed_cell_match,
  measurement: still matches}
- {text: 'With U, freed cells stop matching content lookups.', label: B, source: a published commentary,
  task: repeat_copy, expect: lower, variant: DNC-U, value: 0.5, probe: freed_cell_match, measurement: still
    matches}
- text: In place of D, U speeds up repeated copy.
  label: C
  source: a published commentary
  task: repeat_copy
  expect: faster
  switch: U
  given: {D: 'off'}
- {text: A mask stored with each cell speeds up two-way key-value., label: D, source: a published commentary,
  task: key_value_two_way, expect: faster, switch: C}
within: {repeat_copy: 1.25, key_value_two_way: 1.25}
labels:
  tasks: {repeat_copy: Repeated copy, key_value_two_way: Two-way key-value}
  metrics: {bit_error: bit error}
setup:
  tasks:
    repeat_copy: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9', optimizer.alpha: '0.99',
      optimizer.eps: 1e-10, optimizer.weight_decay: 1e-05, schedule: constant, schedule.warmup: '0', train.steps: '20000',
      train.batch_size: '16', train.clip_norm: '10.0'}
    key_value_two_way: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9',
      optimizer.alpha: '0.99', optimizer.eps: 1e-10, optimizer.weight_decay: 1e-05, schedule: constant,
      schedule.warmup: '0', train.steps: '30000', train.batch_size: '16', train.clip_norm: '10.0'}
  levels:
    M:
      'off': {}
      'on': {model.masking: 'true'}
    D:
      'off': {}
      'on': {model.deallocation: 'true'}
    C:
      'off': {}
      'on': {model.stored_masks: 'true'}
    U:
      'off': {}
      'on': {model.usage_lookup: 'true'}
command: ablate sweep study=ideas
