# A tanh RNN of the size of the DNC's controller.
_target_: ablate.RNN
hidden_size: ${oc.select:task.hints.hidden_size,32}
