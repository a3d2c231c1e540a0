# Which parts does a small Transformer need in order to sort digits?
#
#   ablate sweep study=transformer.yaml
name: Transformer
description: Each part of a two-layer Transformer is left out in turn.

# Every switch off.
base:
  model:
    _target_: transformer.Transformer
    layers: 2
    heads: 2
    max_length: ${task.length}
    positions: false
    residual: false
    norm: false
    feedforward: false
    dropout: 0.0
  optimizer: adam
  optimizer.lr: 1e-2
  schedule: cosine
  schedule.warmup: 30
  train: {steps: 300, batch_size: 32, eval_every: 30}

# The full model has every switch on, and each other variant lacks one.
switches:
  positions: {model.positions: true}
  residual: {model.residual: true}
  norm: {model.norm: true}
  feedforward: {model.feedforward: true}
  dropout: {model.dropout: 0.1}
design: leave_one_out

tasks:
  sorting:
    task:
      _target_: transformer.Sorting
      length: 8
      training_size: 256
      width: 32
      # Parts are chosen on the validation split. `error`, on the test split, is recorded too.
      # There is no threshold, so variants are compared by where they end.
      metric: val_error
      direction: min

seeds: 8
