_target_: ablate.training.schedules.stairs
warmup: 0
every: 1000
factor: 0.5
