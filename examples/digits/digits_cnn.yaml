name: CNN
description: Batch normalisation (N), residual connections (R) and random shifts (A) on small digits.
base:
  model: {_target_: digits_cnn.cnn}
  task:
    _target_: ablate.Supervised
    train: {_target_: digits_cnn.Digits, split: train}
    validation: {_target_: digits_cnn.Digits, split: validation}
    test: {_target_: digits_cnn.Digits, split: test}
    loss: cross_entropy
    metric: accuracy
    select: val_accuracy
  edits.norm: {remove: "*.norm"}
  optimizer: adam
  schedule: cosine
  train: {epochs: 15, batch_size: 32, keep: best}
switches:
  N: {edits.norm: null}
  R: {model.residual: true}
  A: {task.train.shift: true}
seeds: 7
