name: Net
base:
  model:
    _target_: net.Net
    _label_: Net
    _letters_: {norm: N}
    norm: true
    act: {_target_: torch.nn.LeakyReLU, _args_: [0.1]}
  task:
    _target_: ablate.Supervised
    _downloads_: false
    _files_: []
    train: {_target_: data.rows, size: 8}
    validation: {_target_: data.rows, size: 3}
    test: {_target_: data.rows, size: 5}
    loss: mse
    metrics: {worst: {_target_: torch.nn.functional.l1_loss}}
    collate: {_target_: torch.utils.data.default_collate}
    target: sum
    workers: 0
    shuffle: false
    drop_last: true
    input_size: 2
    output_size: 1
    metric: mse
    select: val_mse
    select_direction: min
  optimizer: adam
  optimizer.groups: {"3.*": {lr: 0.1}}
  train: {epochs: 2, patience: 1, batch_size: 4}
switches:
  E:
    edits:
      norm: {remove: "1"}
      act: {replace: "2", with: {_target_: torch.nn.GELU}}
      top: {reset: "3"}
      stem: {freeze: "0"}
within: 0.1
seeds: 1
