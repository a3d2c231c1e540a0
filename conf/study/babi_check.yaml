name: DNC
description: >-
  The first tenth of the paper's bAbI training, for one seed. It checks the pipeline against the
  published curves, and is too short to rank variants.

base: {model: dnc}
variants:
  DNC-MD: {model: dnc_md}

tasks:
  babi: {task: babi, train.steps: 50000}
seeds: 1

parts:
  babi: {label: Task, unit: "%", decimals: 1, pass_mark: 5}

published:
  - builtin: babi_step_50000
