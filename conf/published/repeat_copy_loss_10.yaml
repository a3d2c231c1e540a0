source: Csordás and Schmidhuber (2019), read from the plot on their poster
task: repeat_copy
metric: train_loss
below: 10
protocol: >-
  Theirs is one run of each variant, read from a plotted curve. Ours is a median over seeds, checked
  only at evaluations, and a run that stops when solved may stop before it reaches this loss.
values: {DNC: "> 14,000", DNC-D: "7,540", DNC-SD: "3,550", DNC-MSD: "3,330"}
