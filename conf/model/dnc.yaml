# The differentiable neural computer. Sizes follow the task's hints where it gives them.
_target_: ablate.DNC
hidden_size: ${oc.select:task.hints.hidden_size,32}
cells: ${oc.select:task.hints.cells,16}
word_size: ${oc.select:task.hints.word_size,16}
read_heads: ${oc.select:task.hints.read_heads,1}
controller: lstm # or feedforward
layers: 1
masking: false # M: a learned mask on content lookups
sharpness: false # S: a learned exponent on the link distributions
deallocation: false # D: freed cells lose their content
mask_floor: ${oc.select:task.hints.mask_floor,0.0} # the smallest value of a mask under M
