name: Net
base:
  model: {_target_: blobs.Net}
  task:
    _target_: ablate.Supervised
    train: {_target_: blobs.blobs, split: train}
    validation: {_target_: blobs.blobs, split: validation}
    test: {_target_: blobs.blobs, split: test}
    loss: cross_entropy
    metric: loss
    select: val_loss
  optimizer: adam
  optimizer.lr: 0.05
  train: {epochs: 3, batch_size: 6, keep: best}
switches:
  F: {edits.first: {freeze: hidden}}
probes:
  size: {_target_: blobs.weight_norm}
seeds: 2
