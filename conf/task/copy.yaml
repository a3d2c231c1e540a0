# Repeat a sequence of bit vectors.
_target_: ablate.tasks.copy.Copy
bits: 8
min_length: 2
max_length: 14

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
