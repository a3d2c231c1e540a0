format_version: 1
study: babi_check
name: DNC
description: 'The first tenth of the paper''s bAbI training, for one seed. It checks the pipeline against
  the published curves, and is too short to rank variants. The data is en-10k, except that the training
  file of task 3 comes from en, which is a tenth of the size: our copy of en-10k lacks that file.'
design: none
factors: {}
variants:
- {name: DNC, role: design}
- {name: DNC-MD, role: extra}
reference: DNC
tasks:
  babi: {metric: error, direction: min, threshold: null, worst: 100.0, budget: 50000, eval_every: 5000}
seeds: [0]
parts:
  babi: {label: Task, unit: '%', decimals: 1, pass_mark: 5.0}
published:
- source: Csordás and Schmidhuber (2019), read from the plot on their poster
  task: babi
  protocol: Mean test error in percent on bAbI-10k at batch size 2. The variants have not yet parted at
    this step, so agreement checks the pipeline and not the ranking.
  step: 50000
  values: {DNC: '32.01', DNC-MS: '32.06', DNC-MD: '31.02', DNC-SD: '31.74', DNC-MSD: '31.23'}
command: ablate sweep study=babi_check task.path=babi
