# Its last run was stopped after step 7 of 12, in the middle of an epoch.
name: Net
base:
  model: {_target_: blobs.Net, width: 5}
  task:
    _target_: ablate.Supervised
    train: {_target_: blobs.blobs, split: train}
    test: {_target_: blobs.blobs, split: test}
    loss: cross_entropy
    metric: loss
  optimizer: adam
  optimizer.lr: 0.05
  schedule: cosine
  train: {epochs: 3, batch_size: 6}
switches:
  W: {model.width: 8}
seeds: 2
