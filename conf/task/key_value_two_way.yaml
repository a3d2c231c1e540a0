# Store words of a key and a value, then answer keys with values and values with keys.
_target_: ablate.tasks.key_value_two_way.KeyValueTwoWay
bits: 6  # of a key, and of a value
min_words: 2
max_words: 16
sorted_keys: true  # as in the paper's code; unsorted keys are much harder

metric: bit_error
direction: min
threshold: 0.01
worst: 1.0

hints:
  hidden_size: 32
  cells: 16
  word_size: 32
  read_heads: 1
  mask_floor: 0.0
  batch_size: 16
  eval_every: 100
  steps: 30000
