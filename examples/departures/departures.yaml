# Do our departures from the authors' code explain why repeated copy takes longer here?
#
#   ablate sweep study=departures.yaml
name: DNC-SD
description: >-
  Repeated copy at the paper's settings, for the 14,000 steps that the authors' poster shows, and
  without stopping when solved. Variants marked "as coded" clip gradients by group and draw the
  interface as one matrix, as the authors' code does.

base: {model: dnc_sd, train.steps: 14000, train.stop_when_solved: false}
variants:
  DNC-SD as coded: &as_coded
    model._target_: departures.OneMatrixDNC
    optimizer._target_: departures.GroupClippedRMSprop
    optimizer.clip_norm: 10.0
    train.clip_norm: null
  DNC-MSD: {model.masking: true}
  DNC-MSD as coded: {<<: *as_coded, model.masking: true}
  DNC-D: {model.sharpness: false}

tasks: [repeat_copy]
seeds: 10

looser_thresholds: {repeat_copy: 0.05}

claims:
  - label: A
    text: DNC-SD learns faster as the authors coded it.
    task: repeat_copy
    variant: DNC-SD as coded
    expect: faster
  - label: B
    text: DNC-MSD learns faster as the authors coded it.
    task: repeat_copy
    variant: DNC-MSD as coded
    against: DNC-MSD
    expect: faster

published:
  - builtin: repeat_copy_loss_10
    protocol: &protocol >-
      Theirs is one run of each variant, read from a plotted curve. Ours is a median over seeds, of
      the loss averaged over 100 steps.
    values:
      DNC-D: "7,540"
      DNC-SD: "3,550"
      DNC-SD as coded: "3,550"
      DNC-MSD: "3,330"
      DNC-MSD as coded: "3,330"
  - builtin: repeat_copy_loss_1
    protocol: *protocol
    values:
      DNC-D: "9,470"
      DNC-SD: "4,210"
      DNC-SD as coded: "4,210"
      DNC-MSD: "3,960"
      DNC-MSD as coded: "3,960"
