# The settings of one run. A study overrides them for each of its runs.
defaults:
  - _self_
  - model: dnc
  - task: repeat_copy
  - optimizer: rmsprop
  - schedule: constant
  - override hydra/job_logging: none

seed: 0
train:
  steps: ${oc.select:task.hints.steps,1000} # the budget
  batch_size: ${oc.select:task.hints.batch_size,16}
  eval_every: ${oc.select:task.hints.eval_every,100}
  clip_norm: 10.0 # null turns clipping off
  stop_when_solved: true
  checkpoint_seconds: 30.0
  decay_everything: false # true lets weight decay reach biases, norms and embeddings too
  epochs: null # the budget, in place of `steps`, for an ablate.Supervised task
  accumulate: 1 # batches for each step
  precision: float32 # bfloat16 or float16, by autocast
  patience: null # stop after this many evaluations without a better task.select, or val_loss
  keep: scored # last, best or none: the weights that a finished run keeps
  allow: [] # faults that the checks would refuse, and that you accept, such as [overlap]
  fork_at: null # train the base this far once for each seed; the variants go on from there

backend: auto # auto, fused, compiled or reference
device: cpu
gpus_per_run: null # in a sweep, how many GPUs each run gets
threads: 1
compile: false # torch.compile, for models that neither the kernel nor scan compiles
deterministic: true # on a GPU; false may be faster, and then runs do not repeat exactly
edits: {} # by name, such as stem: {freeze: "layer1.*"}; also remove, replace and reset

commit: null # the git revision to train, in place of the working tree
changes: {} # by name: a branch, a range A..B or a patch file
constants: {} # new values for literals, such as DEPTH: 12
reseed: false # true moves every seed that the code fixes

results_dir: results
stale: ask # rerun or keep, for runs whose code has changed
timeout: null # for one run: seconds, or such as 30m or 2h

# Runs have their own folders, so Hydra writes only a multirun's bookkeeping.
hydra:
  output_subdir: null
  job:
    name: ablate
    chdir: false
  run:
    dir: .
  sweep:
    dir: ${results_dir}/multirun/${now:%Y-%m-%d_%H-%M-%S}
  callbacks:
    multirun:
      _target_: ablate.cli.train.Multirun
