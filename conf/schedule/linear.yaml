_target_: ablate.training.schedules.linear
warmup: 0
horizon: ${train.steps} # so another budget is another run, unless this is set to a number
floor: 0.0 # the last rate, as a fraction of the first
