# With the other keys_of_*.yaml, this uses every key of docs/reference/study-keys.md.
format_version: 1
name: DNC
description: Every key.
notes: {Heading: A paragraph.}
base:
  model: dnc
  task: copy
  task.hints: {cells: 4}
  task.metric: bit_error
  task.direction: min
  task.threshold: 0.1
  task.score: steps
  task.worst: 1.0
  optimizer: rmsprop
  optimizer.lr: 1e-3
  optimizer.weight_decay: 0.0
  optimizer.momentum: 0.5
  optimizer.alpha: 0.9
  optimizer.eps: 1e-8
  schedule: cosine
  schedule.warmup: 1
  schedule.horizon: 10
  schedule.floor: 0.1
  train:
    steps: 4
    batch_size: 2
    accumulate: 2
    eval_every: 2
    clip_norm: 1
    decay_everything: true
    precision: float32
    stop_when_solved: false
    keep: none
    checkpoint_seconds: 5
  backend: reference
  compile: false
  device: cpu
  threads: 1
switches:
  M: {model.masking: true}
factors:
  word_size: [4, 8]
design: add_one
variants:
  Adam: {optimizer: adam, optimizer.betas: [0.8, 0.9]}
  Stairs: {schedule: stairs, schedule.every: 2, schedule.factor: 0.1}
baselines:
  LSTM: {model: lstm, optimizer: sgd, optimizer.nesterov: true}
tasks:
  short: {task.max_length: 2}
  long: {task.max_length: 3}
exclude:
  - {variant: LSTM, task: long}
seeds: {max: 5, within: 1.5, compare: [M, LSTM, Adam, Stairs], hours: 1, first: 3}
also: [loss]
looser_thresholds: {short: 0.2}
labels:
  variants: {LSTM: No memory}
  switches: {M: Masking}
  tasks: {short: Short copies}
  metrics: {bit_error: Bit error}
ladder: {label: length, rungs: {short: 2, long: 3}}
parts:
  short: {label: Bit, names: {"1": First}, unit: "%", decimals: 1, pass_mark: 5}
probes:
  lags:
    _target_: ablate.probes.gradient_by_lag
    tasks: [short]
    display: {title: Lags, about: How far., x_label: lag, y_label: norm, log_y: true}
claims:
  - {text: M helps., label: A, source: us, task: short, switch: M, given: {word_size: 4}, expect: faster}
  - {text: Alike., task: short, variant: Adam, against: LSTM, expect: similar, within: 1.5}
  - {text: Best., task: short, variant: Adam, among: [LSTM], expect: best}
  - {text: Far., task: short, variant: Adam, probe: lags, measurement: trained, x: 2, expect: higher, value: 0}
published:
  - {builtin: repeat_copy_loss_1, task: short, values: {DNC: 100}}
  - {source: A log, task: short, protocol: One seed., metric: loss, below: 1, values: {DNC: 2}}
  - {source: A plot, task: short, metric: loss, above: 1, values: {DNC: 2}}
  - {source: A table, task: short, step: 4, values: {DNC: 0.5}, parts: {DNC: {"1": 0.5}}}
  - {source: A figure, task: short, curves: {DNC: {2: 0.5, 4: 0.4}}}
