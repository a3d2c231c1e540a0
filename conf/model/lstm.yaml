# An LSTM of the size of the DNC's controller.
_target_: ablate.LSTM
hidden_size: ${oc.select:task.hints.hidden_size,32}
