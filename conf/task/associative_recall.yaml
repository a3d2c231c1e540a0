# Given one item of a list, give the next.
_target_: ablate.tasks.associative_recall.AssociativeRecall
bits: 8
item_length: 3  # vectors in one item
min_items: 2
max_items: 16

metric: bit_error
direction: min
threshold: 0.01
worst: 1.0

hints:
  hidden_size: 128
  cells: 64
  word_size: 32
  read_heads: 1
  mask_floor: 0.1
  batch_size: 16
  eval_every: 100
  steps: 20000
