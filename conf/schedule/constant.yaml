_target_: ablate.training.schedules.constant
warmup: 0
