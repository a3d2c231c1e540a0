"""What `--help` prints."""

OVERVIEW = """\
Ablation studies: which switch helps, by how much, and how sure that is.

usage: ablate COMMAND [key=value ...]

  sweep     train what a study is missing, and write its report
  status    show where each cell of a study stands
  report    write a study's report from what has been trained
  train     train one run, or several under -m
  inspect   draw what a trained run does on one example
  ui        open the runs in MLflow
  init      write a small study of your own to start from

examples:
  ablate sweep study=quick
  ablate train model=dnc_msd task=repeat_copy seed=0
  ablate init my_study

`ablate COMMAND --help` lists a command's options."""

_STUDY = """\
  study=NAME|FILE     your own YAML file, or quick (the default), smoke, paper, long_lag,
                      unsorted_keys, babi, babi_check
  study.KEY=VALUE     change the study file, such as study.seeds=10
  KEY=VALUE           change every run, such as train.steps=5000 or task.path=babi.tar.gz
  results_dir=DIR     where runs and reports go (default: results)"""

COMMANDS = {
    "sweep": f"""\
Train the cells that a study is missing, log them to MLflow, and write the report.
The same command is always safe to run again.

usage: ablate sweep [key=value ...]

{_STUDY}
  only.tasks=[..]     train part of the grid; also only.variants and only.seeds
  workers=N           processes (default: one per core)
  dry_run=true        show the cells and an estimate of the time, and train nothing
  fail_fast=true      stop at the first run that fails
  stale=rerun|keep    what to do with runs whose code has changed
  launcher=slurm      submit job arrays. Options: launcher.partition, .account, .minutes,
                      .memory_gb, .cpus, .gpus, .cells_per_job, .array_width, .wait

examples:
  ablate sweep study=paper dry_run=true
  ablate sweep study=paper 'only.tasks=[repeat_copy]' 'only.seeds=[0,1]'
  ablate sweep study=./my_study.yaml study.seeds=20 workers=4
  ablate sweep study=paper launcher=slurm launcher.partition=cpu launcher.wait=false""",
    "status": f"""\
Show where each cell of a study stands. Give it the overrides that the sweep had.

usage: ablate status [key=value ...]

{_STUDY}
  only.tasks=[..]     show part of the grid; also only.variants and only.seeds

examples:
  ablate status study=paper
  ablate status study=adhoc""",
    "report": f"""\
Write a study's report, even in mid-sweep. Give it the overrides that the sweep had.

usage: ablate report [key=value ...]

{_STUDY}
  source=mlflow       read the runs from MLflow and not from their folders
  source=FILE         read a tidy curves file: variant, task, seed, step, metric, value
  source=[DIR,..]     merge earlier report folders
  out=DIR             where the report goes (default: <results_dir>/<study>)

examples:
  ablate report study=paper
  ablate report study=adhoc
  ablate report study=paper source=curves.csv
  ablate report 'source=[laptop/paper,cluster/paper]' out=merged""",
    "train": """\
Train one run, or carry it on. Hydra's own flags work: -m, --cfg job, --config-dir.

usage: ablate train [-m] [key=value ...]

  model=NAME          dnc, dnc_m, dnc_s, dnc_d, dnc_ms, dnc_md, dnc_sd, dnc_msd, rnn, lstm
  task=NAME           copy, repeat_copy, associative_recall, key_value, key_value_two_way,
                      delayed_cue, babi
  optimizer=NAME      rmsprop, adam, sgd
  schedule=NAME       constant, linear, cosine, stairs
  model.KEY=VALUE     an option of the model; likewise task., optimizer. and schedule.
  train.KEY=VALUE     steps, batch_size, eval_every, clip_norm, stop_when_solved
  seed=N  backend=auto|fused|reference  device=cpu|cuda  threads=N  compile=true
  results_dir=DIR  stale=rerun|keep

examples:
  ablate train model=dnc_msd task=repeat_copy seed=0 train.steps=5000
  ablate train -m model=dnc,dnc_m task=key_value 'seed=range(5)'
  ablate train model=dnc_md task=babi --cfg job --resolve""",
    "inspect": """\
Draw what one or two trained runs do on one example, as a page that opens offline.

usage: ablate inspect [key=value ...]

  run=ID              a run id, or the start of one; run=[ID,ID] shows two side by side
  model=NAME task=NAME seed=N     find the run by its settings instead
  study=NAME|FILE     look among this study's runs; needed for a model of your own
  example=N           which test example (default: 0)
  out=FILE            where the page goes (default: inspect.html in the run's folder)
  results_dir=DIR

examples:
  ablate inspect run=dnc_sd-repeat_copy-s0
  ablate inspect study=quick model=dnc_m task=key_value_two_way seed=0
  ablate inspect 'run=[dnc_d-repeat_copy-s0,dnc_sd-repeat_copy-s0]'""",
    "ui": """\
Bring MLflow up to date with the run folders, and serve its UI on 127.0.0.1.
If MLFLOW_TRACKING_URI names a server, only bring that up to date.

usage: ablate ui [results_dir=DIR] [port=5000]

examples:
  ablate ui
  ablate ui results_dir=from_the_cluster port=5001""",
    "init": """\
Write a small working study, with a model and a task, into a folder.

usage: ablate init DIR

examples:
  ablate init my_study
  ablate sweep study=my_study/my_study.yaml""",
}
