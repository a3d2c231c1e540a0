format_version: 1
study: departures
name: DNC-SD
description: Repeated copy at the paper's settings, for the 14,000 steps that the authors' poster shows,
  and without stopping when solved. Variants marked "as coded" clip gradients by group and draw the interface
  as one matrix, as the authors' code does.
design: none
factors: {}
variants:
- {name: DNC-SD, role: design}
- {name: DNC-SD as coded, role: extra}
- {name: DNC-MSD, role: extra}
- {name: DNC-MSD as coded, role: extra}
- {name: DNC-D, role: extra}
reference: DNC-SD
tasks:
  repeat_copy: {metric: bit_error, direction: min, threshold: 0.01, worst: 1.0, budget: 14000, eval_every: 100,
    stop_when_solved: false}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
looser_thresholds: {repeat_copy: 0.05}
claims:
- {text: DNC-SD learns faster as the authors coded it., label: A, task: repeat_copy, expect: faster, variant: DNC-SD
    as coded}
- {text: DNC-MSD learns faster as the authors coded it., label: B, task: repeat_copy, expect: faster,
  variant: DNC-MSD as coded, against: DNC-MSD}
published:
- source: Csordás and Schmidhuber (2019), read from the plot on their poster
  task: repeat_copy
  protocol: Theirs is one run of each variant, read from a plotted curve. Ours is a median over seeds,
    of the loss averaged over 100 steps.
  metric: train_loss
  below: 10.0
  values: {DNC-D: '7,540', DNC-SD: '3,550', DNC-SD as coded: '3,550', DNC-MSD: '3,330', DNC-MSD as coded: '3,330'}
- source: Csordás and Schmidhuber (2019), read from the plot on their poster
  task: repeat_copy
  protocol: Theirs is one run of each variant, read from a plotted curve. Ours is a median over seeds,
    of the loss averaged over 100 steps.
  metric: train_loss
  below: 1.0
  values: {DNC-D: '9,470', DNC-SD: '4,210', DNC-SD as coded: '4,210', DNC-MSD: '3,960', DNC-MSD as coded: '3,960'}
command: ablate sweep study=examples/departures/departures.yaml
