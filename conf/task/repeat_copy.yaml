# Several copy problems in a row. Together they outnumber the cells, so memory must be reused.
_target_: ablate.tasks.repeat_copy.RepeatCopy
bits: 8
min_length: 2  # vectors in one problem
max_length: 14
min_repeats: 1  # problems in one sequence
max_repeats: 8

metric: bit_error
direction: min
threshold: 0.01
worst: 1.0

hints:
  hidden_size: 32
  cells: 16
  word_size: 16
  read_heads: 1
  mask_floor: 0.0
  batch_size: 16
  eval_every: 100
  steps: 20000
