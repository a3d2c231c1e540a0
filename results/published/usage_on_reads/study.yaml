format_version: 1
study: usage_on_reads
name: DNC
description: The lookup weighted by usage (U) on every head, and on the read heads alone. This was planned
  after seeing five seeds of the study ideas, and shares its runs of DNC, DNC-D and DNC-U.
notes: {Times: 'Other work shared the processor during some runs, so the times in brackets are the ones
    to compare.'}
design: none
factors: {}
variants:
- {name: DNC, role: design}
- {name: DNC-D, role: extra}
- {name: DNC-U, role: extra}
- {name: DNC-U on reads, role: extra}
reference: DNC
tasks:
  repeat_copy: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 20000, eval_every: 100}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
probes:
  gates: {title: Whether a run allocates and frees, about: 'The allocation gate is averaged over the steps
      that show a problem: at 1 a write goes to an unused cell, and at 0 to one that its key finds. The
      free gate is averaged over the answers.', y_label: gate}
  freed_cell_match: {title: How well a freed cell still matches, y_label: share that is left}
looser_thresholds: {repeat_copy: 0.05}
claims:
- {text: U learns faster on the read heads alone than on every head., label: A, task: repeat_copy, expect: faster,
  variant: DNC-U on reads, against: DNC-U}
- {text: U on the read heads alone speeds up repeated copy., label: B, task: repeat_copy, expect: faster,
  variant: DNC-U on reads}
- {text: 'With U on the read heads alone, freed cells stop matching their lookups.', label: C, task: repeat_copy,
  expect: lower, variant: DNC-U on reads, value: 0.5, probe: freed_cell_match, measurement: still matches}
labels:
  tasks: {repeat_copy: Repeated copy}
  metrics: {bit_error: bit error}
setup:
  tasks:
    repeat_copy: {model: dnc, optimizer: rmsprop, optimizer.lr: '0.0001', optimizer.momentum: '0.9', optimizer.alpha: '0.99',
      optimizer.eps: 1e-10, optimizer.weight_decay: 1e-05, schedule: constant, schedule.warmup: '0', train.steps: '20000',
      train.batch_size: '16', train.clip_norm: '10.0'}
  variants:
    DNC-D: {model.deallocation: 'true'}
    DNC-U: {model.usage_lookup: 'true'}
    DNC-U on reads: {model._target_: usage_on_reads.UsageOnReadsDNC, model.usage_lookup: 'true'}
command: ablate sweep study=usage_on_reads.yaml
