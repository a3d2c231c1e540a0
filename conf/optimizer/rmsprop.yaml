# The paper's optimiser.
_target_: torch.optim.RMSprop
lr: 1.0e-4
momentum: 0.9
alpha: 0.99
eps: 1.0e-10
weight_decay: 1.0e-5
