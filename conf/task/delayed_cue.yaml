# Remember a cue across a run of distractors.
_target_: ablate.tasks.delayed_cue.DelayedCue
bits: 4
lag: 20  # distractors between the cue and the query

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
  steps: 3000
