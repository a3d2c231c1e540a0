format_version: 1
study: ideas
name: DNC
description: A mask stored with each cell (C), and a lookup weighted by usage (U), crossed with masking
  (M) and de-allocation (D) at the settings of Csordás and Schmidhuber.
notes: {Why D does not hide a freed cell: 'D scales a cell by its retention, and a cosine ignores scale.
    Seven of the eight DNC-D runs keep 0.5% to 4% of the cell that they free most, which is far above
    the lookup''s epsilon. In all 32 runs with D and without U, that cell keeps at least 99.8% of its
    weight. This rules on one freeing of one cell. A network may still learn to look elsewhere, and we
    have not found why D helps.', Why claim B is open: 'U does hide a cell that is freed: in the 29 runs
    with U whose retention is below 0.1, the cell keeps less than 0.1% of its weight. But seven of the
    eight DNC-U runs hardly learn to allocate or to free. Our U weights the write head''s lookup too,
    and these runs write by content. The study usage_on_reads, which was not planned with this one, keeps
    U to the read heads. There all eight runs free their cells, and hide them.', The plain DNC beside the study paper: 'It
    solves repeated copy in 3 of 8 seeds here, and in 0 of 10 there, with the same settings and seeds.
    In the two seeds that we compared, the training loss of the first 100 steps agrees to within 0.002%,
    and the curves part later, as they do when runs round differently. The plain DNC often hovers just
    above the threshold, so small differences decide whether it counts as solved. The two studies share
    their seeds, and do not confirm each other.', Why the claim on C is open: 'The planned test averages
    C over every setting of U, and there it comes to nothing. DNC-C alone takes 0.56 times the DNC''s
    steps (0.38 to 0.82), and each variant with U is slower with C than without. We saw that split after
    the runs, and no test of it is settled, so it needs a study of its own.', Times: 'Other work shared
    the processor during some runs, so the times in brackets are the ones to compare.'}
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
