# Written by freeze_docs.py. Never edit it.
pages:
  README.md:
  - - inline
    - ablate init --from train.py
  - - yaml
    - |
      name: CNN
      base:
        script: python train.py
        args: {seed: "${seed}"}
        task: {metric: val_accuracy}
      switches:
        norm: {args.norm: true}
        dropout: {args.dropout: 0.5}
      seeds: 7
  - - sh
    - |
      pip install .          # Python 3.11 or newer
      ablate sweep study=examples/script/digits.yaml
  - - sh
    - |
      make sweep STUDY=tour   # trains 8 DNC variants on 2 tasks x 10 seeds, and says which switch helps
      make test
  - - sh
    - |
      pip install '.[tensorboard]'
      pip install 'ablate[transformers] @ git+file://localhost/path/to/checkout'
  docs/architecture.md:
  - - python
    - |
      # tasks/reverse.py
      """Reverse: store a sequence and play it backwards."""

      import numpy as np

      from ablate.interfaces import Batch
      from ablate.tasks.bits import BitTask, random_bits
      from ablate.tasks.options import MAX_WIDTH, check_longest, size_range, within


      class Reverse(BitTask):
          """Random bit vectors are shown, then a flag. The model must repeat them, the last one first."""

          def __init__(self, bits: int = 8, min_length: int = 2, max_length: int = 14) -> None:
              within("bits", bits, 1, MAX_WIDTH)
              super().__init__(bits + 1, bits, size_range("length", min_length, max_length))
              check_longest(2 * max_length + 1, self.input_size, "bits or max_length")

          def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
              vectors = random_bits(rng, batch_size, size, self.output_size)
              sequences = self.blank(batch_size, 2 * size + 1)
              sequences.inputs[:, :size, :-1] = vectors
              sequences.inputs[:, size, -1] = True
              sequences.expect(size + 1, vectors[:, ::-1])
              return sequences.batch()
  - - yaml
    - |
      # conf/task/reverse.yaml
      _target_: ablate.tasks.reverse.Reverse
      bits: 8
      min_length: 2
      max_length: 14

      metric: bit_error
      direction: min
      threshold: 0.01
      worst: 1.0

      hints:
        batch_size: 16
        eval_every: 100
        steps: 20000
  - - diff
    - |
      --- ablate/config/builtins.py
           "ablate.tasks.repeat_copy.RepeatCopy": Builtin("repeat_copy"),
      +    "ablate.tasks.reverse.Reverse": Builtin("reverse"),
  - - diff
    - |
      --- tests/training/test_revisions.py
       CASES = {
      +    "lstm reverse adam constant": {"task.max_length": 3},
  - - sh
    - |
      python -m tests.training.test_revisions
      ablate train model=dnc task=reverse train.steps=20 train.eval_every=10
  - - diff
    - |
      --- ablate/models/dnc/equations.py
           return memory * retention[..., None]
      +
      +
      +def fade(memory: Tensor, keep: Tensor) -> Tensor:
      +    """Switch F: scale every cell alike. [B, N, W], [B, 1] -> [B, N, W]"""
      +    return memory * keep[..., None]
  - - diff
    - |
      --- ablate/models/dnc/interface.py
           mask_floor: float = 0.0,
      +    fading: bool = False,
      @@
      +    if fading:
      +        fields["keep"] = Field((1,), torch.sigmoid)
           return fields
  - - diff
    - |
      --- ablate/models/dnc/model.py
               deallocation: bool = False,
      +        fading: bool = False,
      @@
               self.mask_floor = mask_floor
      +        self.fading = fading
      @@
      -            self.word_size, self.read_heads, self.masking, self.sharpness, self.mask_floor
      +            self.word_size,
      +            self.read_heads,
      +            self.masking,
      +            self.sharpness,
      +            self.mask_floor,
      +            self.fading,
      @@
                   memory = equations.deallocate(memory, state.retention)
      +        if self.fading:
      +            memory = equations.fade(memory, fields["keep"])
  - - diff
    - |
      --- ablate/config/builtins.py
                       "usage_lookup": "U",
      +                "fading": "F",
  - - yaml
    - |
      # conf/model/dnc_f.yaml
      defaults: [dnc, _self_]

      fading: true
  - - sh
    - |
      ablate train model=dnc_f task=copy train.steps=20 train.eval_every=10
  - - diff
    - |
      --- ablate/compiler/rules/elementwise.py
           return 1 / sqrt(x)
      +
      +
      +@rule("hypot")
      +def hypotenuse(x: Value, y: Value) -> Value:
      +    return sqrt(x * x + y * y)
  - - diff
    - |
      --- tests/compiler/operations.py
       ON_FINITE_NUMBERS = {
      +    "hypot": lambda a, b: torch.hypot(a, b),
  - - sh
    - |
      pytest tests/compiler/test_rules.py -k 'hypot or exercised'
  docs/dnc.md:
  - - sh
    - |
      ablate train model=dnc_msd task=repeat_copy model.cells=32
  - - sh
    - |
      ablate train model=dnc task=copy +model.content_only=true +model.bypass_dropout=0.2
  - - python
    - |
      import torch
      from ablate import DNC

      model = DNC(9, 9, cells=32, masking=True, deallocation=True)
      inputs = torch.randn(4, 20, 9)  # [batch, time, input_size]
      logits = model(inputs)  # [batch, time, output_size]
      logits.square().mean().backward()

      padded = model(inputs, lengths=torch.tensor([20, 7, 12, 3]))  # zero beyond each length
      logits, trace = model.trace(inputs)
      print(trace["write_weights"].shape)  # [4, 20, 32]
  - - python
    - |
      state = None
      for chunk in inputs.split(5, dim=1):
          logits, state = model.run(chunk, state=state)
          logits.square().mean().backward()
          state = state.detach()
  - - python
    - |
      from ablate.models.dnc import DNC, Field, Fields, State


      class ForgetfulDNC(DNC):
          """The controller can fade the whole memory before each write."""

          def interface_fields(self) -> dict[str, Field]:
              return super().interface_fields() | {"keep": Field((1, 1), torch.sigmoid)}

          def write(self, state: State, fields: Fields) -> State:
              return super().write(state._replace(memory=state.memory * fields["keep"]), fields)
  docs/edits.md:
  - - yaml
    - |
      switches:
        F: {edits.stem: {freeze: "layer1.*"}}
        N: {edits.norm: {remove: "*.bn*"}}
        R: {edits.top: {reset: [layer4, fc]}}
        G: {edits.act: {replace: "*:ReLU", with: {_target_: torch.nn.GELU}}}
  - - sh
    - |
      ablate init --model net.ResNet depth=20
  - - yaml
    - |
      edits:
        groups:
          replace: "*:BatchNorm2d"
          with: {_target_: torch.nn.GroupNorm, num_groups: 8, num_channels: old.num_features}
        spectral:
          replace: fc
          with: {_target_: torch.nn.utils.parametrizations.spectral_norm}
  docs/gpus.md:
  - - sh
    - |
      ablate sweep study=my_study.yaml devices=auto
      ablate sweep study=my_study.yaml 'devices=[0,1]' runs_per_device=2
      ablate train model=lstm task=copy device=cuda:1
  - - python
    - |
      def largest_output(subject):
          network = subject.network().to(subject.device)
          batch = subject.batches(subject.task())[0].to(subject.device)
          yield Measurement("largest", network(batch).max().item())
  docs/inspection.md:
  - - sh
    - |
      ablate inspect study=quick model=dnc_m task=key_value_two_way seed=0
      ablate inspect 'run=[dnc_d-repeat_copy-s0,dnc_sd-repeat_copy-s0]'
  - - python
    - |
      import ablate
      from ablate.probes import traces

      run = ablate.load_run("results/runs/<run id>")
      batch, outputs, trace = traces(run, batches=1)[0]
      print(trace["read_weights"].shape)  # [batch, time, heads, cells]
  - - python
    - |
      from torch import nn


      class Gated(nn.Module):
          def __init__(self, input_size, output_size):
              super().__init__()
              self.gate = nn.Linear(input_size, input_size)
              self.output = nn.Linear(input_size, output_size)

          def forward(self, inputs):
              return self.trace(inputs)[0]

          def trace(self, inputs):
              gates = self.gate(inputs).sigmoid()
              return self.output(gates * inputs), {"gates": gates, "passed": gates * inputs}

          def page_sections(self, traced):
              from ablate.panels import INK, Panel, Section, heatmap, shade  # imports matplotlib

              gates = traced.trace["gates"][0]  # [time, channels] of the one example
              panel = Panel("Gates", "Dark is open.", [heatmap(shade(gates, INK), "channel")])
              yield Section("Gating", "What each step lets through.", [panel], covers=["gates"])
  - - yaml
    - |
      probes:
        link_entropy:
          _target_: ablate.probes.link_entropy
          tasks: [repeat_copy] # by default, all
          display: {title: Entropy of the links, y_label: bits} # also about, x_label, log_y
  docs/logs.md:
  - - sh
    - |
      ablate report 'source=logs/{variant}/seed{seed}/metrics.csv' metric=val_loss
      ablate report 'source=runs/{task}/{variant}_{seed}' metric=eval_accuracy base=full
      ablate report source=scores.csv metric=BLEU columns.variant=experiment
      ablate report source=mlflow experiment=NAME columns.variant=params.arch metric=val_loss
  - - sh
    - |
      ablate report 'source=slurm/{variant}-{seed}.out' metric=top1 direction=max 'pattern=Acc@1 (\S+)'
  - - csv
    - |
      experiment,seed,BLEU,notes
      full,0,27.3,
      no_dropout,0,26.1,rerun
  - - yaml
    - |
      name: Net
      switches: {norm: , dropout: }
      variants:                     # the logs' names, and which switches each has on
        plain: {norm: false}
        bn: {norm: true}
        drop: {dropout: true}
        full: {norm: true, dropout: true}
  - - sh
    - |
      ablate report study=names.yaml 'source=logs/{variant}/seed{seed}' metric=val_loss
  - - yaml
    - |
      base:
        task: {metric: test_acc, select: val_loss}
      also: [f1]
  docs/long-lag.md:
  - - sh
    - |
      make sweep STUDY=long_lag
  docs/lstm.md:
  - - sh
    - |
      ablate train model=switched_lstm task=delayed_cue model.forget_gate=false
  - - sh
    - |
      make sweep STUDY=lstm_parts
  - - sh
    - |
      ablate sweep study=lstm_parts study.tune=null optimizer.lr=3e-3 'only.tasks=[lag_20]'
  - - python
    - |
      import torch
      from ablate import SwitchedLSTM

      model = SwitchedLSTM(6, 4, hidden_size=64, coupled=True)
      inputs = torch.randn(3, 20, 6)  # [batch, time, input_size]
      logits = model(inputs, lengths=torch.tensor([20, 7, 12]))  # zero beyond each length
  docs/mlflow.md:
  - - sh
    - |
      make ui
  - - inline
    - ablate ui port=5001
  - - sh
    - |
      export MLFLOW_TRACKING_URI=http://my-server:5000
      ablate sweep study=quick
  - - inline
    - ablate report study=quick source=mlflow
  - - inline
    - ablate ui results_dir=NEW
  docs/performance.md:
  - - sh
    - |
      make bench
  - - sh
    - |
      python benchmarks/scaling.py
  - - sh
    - |
      python benchmarks/commands.py
  - - sh
    - |
      python benchmarks/report.py [FOLDER | RUNS ...] [--against CHECKOUT] [--repeats N]
  - - sh
    - |
      python benchmarks/isolation.py
  - - sh
    - |
      python benchmarks/supervised.py
  - - sh
    - |
      python benchmarks/scripts.py
  - - sh
    - |
      python benchmarks/logs.py [--writer csv|jsonl|text|events]
  docs/reference.md:
  - - inline
    - ablate init --schema
  docs/report.md:
  - - yaml
    - |
      labels:
        variants: {DNC-MSD: Full model}
        switches: {M: Masking, D: De-allocation}
        tasks: {repeat_copy: Repeated copy}
        metrics: {bit_error: Bit error}
  - - yaml
    - |
      claims:
        - {text: D speeds up repeated copy., task: repeat_copy, switch: D, expect: faster}
        - {text: "With D on, S helps.", task: repeat_copy, switch: S, given: {D: "on"}, expect: faster}
        - {text: M hardly matters., task: repeat_copy, switch: M, expect: similar, within: 1.25}
        - {text: DNC-MSD is best., task: repeat_copy, variant: DNC-MSD, expect: best}
  - - yaml
    - |
      published:
        - source: The authors' logs
          task: repeat_copy
          protocol: One seed for each variant.
          metric: train_loss
          below: 10 # the first step below this; or `above`, or `step` for the value at a step
          values: {DNC: "> 14,000", DNC-D: 7540}
        - source: Figure 2 of the paper
          task: repeat_copy
          curves: # variant -> step -> value
            DNC: {1000: 0.35, 5000: 0.21, 10000: 0.12}
  - - sh
    - |
      ablate report study=my_study.yaml source=curves.csv
      ablate report 'source=[laptop/paper,cluster/paper]' out=merged
      ablate report study=paper source=mlflow
  docs/scan.md:
  - - python
    - |
      import torch
      from torch import nn

      import ablate


      class Leaky(nn.Module):
          def __init__(self, inputs, units):
              super().__init__()
              self.mix = nn.Linear(inputs + units, 2 * units)

          def forward(self, x, hidden):
              gate, candidate = self.mix(torch.cat([x, hidden], -1)).chunk(2, -1)
              hidden = torch.lerp(hidden, candidate.tanh(), gate.sigmoid())
              return hidden, hidden


      inputs = torch.randn(16, 100, 8)  # [batch, time, features]
      outputs, last = ablate.scan(Leaky(8, 64), inputs, torch.zeros(16, 64))
      outputs.square().mean().backward()
  docs/scripts.md:
  - - sh
    - |
      ablate init --from train.py
      ablate sweep study=train_study.yaml dry_run=true     # prints every command
      ablate sweep study=train_study.yaml
  - - yaml
    - |
      name: Net
      base:
        script: python train.py
        args: {lr: 0.01, norm: false, seed: "${seed}"}
        task: {metric: val_accuracy, direction: max}
      switches:
        N: {args.norm: true}
      factors:
        width: [64, 128]        # short for args.width
      seeds: 7
  - - yaml
    - |
      read: {file: out/*/eval.csv}                                # among the files that the run wrote
      read: {pattern: 'epoch (?P<epoch>\d+).*top1 (?P<top1>\S+)'}  # in what it printed
  - - yaml
    - |
      base:
        function: train.main      # called as main(**args)
        args: {depth: 3}
        task: {metric: accuracy}
  - - python
    - |
      import ablate
      from sklearn.datasets import load_wine
      from sklearn.ensemble import RandomForestClassifier
      from sklearn.model_selection import cross_val_score


      def fit(bootstrap=False, trees=5):
          forest = RandomForestClassifier(trees, bootstrap=bootstrap)
          return cross_val_score(forest, *load_wine(return_X_y=True)).mean()


      if __name__ == "__main__":
          study = ablate.Study(
              "Forest",
              base={"function": fit, "task": {"metric": "accuracy"}},
              switches={"B": {"args.bootstrap": True}},
              factors={"trees": [5, 50]},
              seeds=7,
          )
          tables = study.run("workers=2")
          print(tables.effects[["effect", "difference", "verdict"]])
  docs/seeds-and-tuning.md:
  - - yaml
    - |
      name: CNN
      base:
        script: python train.py
        args: {seed: "${seed}"}
        task: {metric: test_accuracy}
      switches:
        norm: {args.norm: true}
        dropout: {args.dropout: 0.5}
      tune:
        args.lr: [1e-3, 1e-2, 1e-1]
        by: val_accuracy
      seeds: {max: 18, within: 0.01}
  docs/settings.md:
  - - yaml
    - |
      base:
        model:
          _target_: net.Net
          attention: {heads: 4, bias: true}
          act: {_target_: torch.nn.LeakyReLU, negative_slope: 0.1}
  docs/slurm.md:
  - - sh
    - |
      ablate sweep study=paper launcher=slurm launcher.partition=cpu
  - - inline
    - ablate status study=paper
  - - sh
    - |
      ablate train -m 'seed=range(10)' hydra/launcher=joblib
      ablate train -m 'seed=range(10)' hydra/launcher=submitit_slurm
  docs/statistics.md:
  - - sh
    - |
      python benchmarks/error_rates.py
  - - python
    - |
      import ablate
      from ablate.analysis import estimate_effects, judge_claims, summarise

      results = ablate.load_results("source=results/published/paper")
      print(summarise(results.plan, results.runs, results.curves))
      print(estimate_effects(results.plan, results.runs, results.curves))
      print({verdict.label: verdict.ruling for verdict in judge_claims(results)})
  docs/studies.md:
  - - sh
    - |
      ablate sweep study=quick
      ablate sweep study=./my_study.yaml study.seeds=20 workers=4
  - - yaml
    - |
      name: Net
      base:
        model: {_target_: net.Net, width: 64, norm: false, bias: false}
        optimizer: adam
        optimizer.lr: 3e-3
      switches:
        N: {model.norm: true}
        B: {model.bias: true}
      factors:
        width: [64, 128]
      baselines:
        LSTM: {model: lstm}
      tasks:
        short: {task: copy, task.max_length: 8}
        long: {task: copy, train.steps: 40000}
      exclude:
        - {variant: LSTM, task: long}
      seeds: 10
  - - yaml
    - |
      factors:
        cells: [16, 32, 64]                       # an option of the model, or of the script
        rate: {optimizer.lr: [1e-3, 3e-3]}        # any other setting
        size: {small: {}, large: {model.hidden_size: 128, model.cells: 64}}
  - - inline
    - ablate train --cfg job --resolve
  - - sh
    - |
      ablate train model=dnc_msd task=repeat_copy seed=0
      ablate train -m model=dnc,dnc_m task=key_value 'seed=range(5)'
      ablate report study=adhoc
  - - python
    - |
      import ablate

      if __name__ == "__main__":
          ablate.run_sweep("study=smoke")
          results = ablate.load_results("study=smoke")
          print(results.runs[["variant", "task", "seed", "outcome"]])
  docs/supervised.md:
  - - yaml
    - |
      name: Net
      base:
        model: {_target_: nets.resnet, width: 64}
        task:
          _target_: ablate.Supervised
          train: {_target_: data.digits, split: train}
          validation: {_target_: data.digits, split: validation}
          test: {_target_: data.digits, split: test}
          loss: cross_entropy
          metric: accuracy          # on the test data ...
          select: val_accuracy      # ... at the epoch where this was best
        optimizer: adam
        optimizer.groups: {"fc.*": {lr: 1.0e-2}}
        train: {epochs: 10, batch_size: 64, keep: best}
      switches:
        A: {task.train.augment: true}
        F: {edits.stem: {freeze: "layer1.*"}}
      seeds: 7
  - - inline
    - ablate init --model nets.resnet
  - - yaml
    - |
      metrics:
        top3: {_target_: torchmetrics.Accuracy, task: multiclass, num_classes: 10, top_k: 3}
        kappa: {_target_: sklearn.metrics.cohen_kappa_score}
        margin: {_target_: my_file.margin}       # margin(predictions, targets), on the whole split
  - - python
    - |
      model = ablate.load_model("study.yaml", variant="Net-F", seed=0)
  docs/tasks.md:
  - - sh
    - |
      ablate train model=dnc_sd task=repeat_copy task.max_length=8 task.max_repeats=4
  - - sh
    - |
      ablate train model=dnc_md task=babi
      ablate train model=dnc_md task=babi task.path=~/data/babi.tar.gz task.subset=en 'task.tasks=[1,2]'
  - - inline
    - ablate sweep study=babi
  docs/tutorials/cell.md:
  - - python
    - |
      # gru.py
      import torch
      from torch import nn

      import ablate


      class Cell(nn.Module):
          def __init__(self, input_size: int, width: int, update: bool, reset: bool):
              super().__init__()
              self.candidate = nn.Linear(input_size + width, width)
              self.update = nn.Linear(input_size + width, width) if update else None
              self.reset = nn.Linear(input_size + width, width) if reset else None

          def forward(self, x, state):
              both = torch.cat([x, state], dim=1)
              seen = state * self.reset(both).sigmoid() if self.reset else state
              new = self.candidate(torch.cat([x, seen], dim=1)).tanh()
              if self.update:
                  keep = (self.update(both) + 2).sigmoid()  # It starts by keeping most.
                  new = keep * state + (1 - keep) * new
              return new, new


      class GRU(nn.Module):
          def __init__(self, input_size: int, output_size: int, width=16, update=True, reset=True):
              super().__init__()
              self.read_out = nn.Linear(width, output_size)
              self.cell = Cell(input_size, width, update, reset)

          def forward(self, inputs):  # [batch, time, input_size]
              state = inputs.new_zeros(len(inputs), self.read_out.in_features)
              outputs, _ = ablate.scan(self.cell, inputs, state)
              return self.read_out(outputs)
  - - python
    - |
      # check.py
      import torch

      import ablate
      from gru import Cell

      cell = Cell(6, 16, update=True, reset=True)
      inputs, state = torch.randn(16, 30, 6), torch.zeros(16, 16)
      results = {}
      for backend in ("compiled", "reference"):
          outputs, _ = ablate.scan(cell, inputs, state, backend=backend)
          results[backend] = outputs, torch.autograd.grad(outputs.mean(), list(cell.parameters()))
      torch.testing.assert_close(results["compiled"], results["reference"])
      print("The compiled step agrees with the loop.")
  - - sh
    - |
      python check.py
  - - yaml
    - |
      # gates.yaml
      name: GRU
      base:
        model: {_target_: gru.GRU, update: false, reset: false}
        task: delayed_cue
        task.lag: 30
        optimizer: adam
        optimizer.lr: 1e-2
        train: {steps: 1000, eval_every: 20}
      switches:
        update: {model.update: true}
        reset: {model.reset: true}
      design: leave_one_out
      seeds: 7
      probes:
        gradient:
          _target_: ablate.probes.gradient_by_lag
          display: {title: How far back the gradient reaches, x_label: steps back, log_y: true}
  - - sh
    - |
      ablate sweep study=gates.yaml
  docs/tutorials/logs.md:
  - - python
    - |
      # make_logs.py
      from itertools import product
      from pathlib import Path

      from sklearn.datasets import load_digits
      from sklearn.metrics import log_loss
      from sklearn.neural_network import MLPClassifier

      x, y = load_digits(return_X_y=True)
      train, val, test = ((x[i::3] / 16, y[i::3]) for i in range(3))
      VARIANTS = {"plain": (16, 0), "wide": (128, 0), "decay": (16, 1), "both": (128, 1)}

      for (name, (width, decay)), seed in product(VARIANTS.items(), range(7)):
          net = MLPClassifier([width], alpha=decay, learning_rate_init=0.01, random_state=seed)
          rows = ["epoch,val_loss,test_acc"]
          for epoch in range(1, 6 if (name, seed) == ("wide", 3) else 16):
              net.partial_fit(*train, classes=range(10))
              rows.append(f"{epoch},{log_loss(val[1], net.predict_proba(val[0]))},{net.score(*test)}")
          folder = Path(f"logs/{name}/seed{seed}")
          folder.mkdir(parents=True)
          (folder / "metrics.csv").write_text("\n".join(rows) + "\n")
  - - sh
    - |
      python make_logs.py
  - - sh
    - |
      ablate report 'source=logs/{variant}/seed{seed}' metric=test_acc base=plain
  - - yaml
    - |
      # mlp.yaml
      name: MLP
      base:
        task: {metric: test_acc, select: val_loss}
      switches: {wide: , decay: }
      within: 0.01   # a smaller difference is negligible
      variants:
        plain: {wide: false, decay: false}
        wide: {wide: true}
        decay: {decay: true}
        both: {wide: true, decay: true}
  - - sh
    - |
      ablate report study=mlp.yaml 'source=logs/{variant}/seed{seed}' out=results/mlp
  docs/tutorials/own-task.md:
  - - sh
    - |
      ablate init spirals
      cd spirals
      ablate sweep study=my_study.yaml
  - - python
    - |
      # net.py
      import torch
      from torch import nn


      class Net(nn.Module):
          def __init__(self, input_size: int, output_size: int, width: int, fourier: bool, gated: bool):
              super().__init__()
              self.fourier, self.gated = fourier, gated
              self.embed = nn.Linear(input_size, width)
              self.hidden = nn.Linear(width, width)
              self.read_out = nn.Linear(width, output_size)
              # Last, so that the layers above start with the same weights in every variant.
              self.gate = nn.Linear(width, width) if gated else None

          def forward(self, points):
              features = self.embed(points)
              features = torch.sin(3 * features) if self.fourier else features.relu()
              hidden = self.hidden(features).relu()
              if self.gated:
                  hidden = hidden * self.gate(features).sigmoid()
              return self.read_out(hidden)
  - - yaml
    - |
      # own.yaml
      name: Net
      base:
        model: {_target_: net.Net, width: 32, fourier: false, gated: false}
        optimizer: adam
        optimizer.lr: 1e-2
        train: {steps: 600, batch_size: 64, eval_every: 20}

      switches:
        F: {model.fourier: true}
        G: {model.gated: true}
      design: factorial

      tasks:
        spirals:
          task:
            _target_: my_model.Spirals
            turns: 2.0
            metric: accuracy
            direction: max
            threshold: 0.95

      seeds: 8
  - - sh
    - |
      ablate sweep study=own.yaml dry_run=true
      ablate sweep study=own.yaml 'only.seeds=[0,1,2]'
  - - sh
    - |
      ablate sweep study=own.yaml
  - - python
    - |
      # checks.py
      from ablate import Measurement


      def accuracy_by_radius(subject):
          (batch,) = subject.batches(subject.task())
          correct = subject.network()(batch).argmax(1) == batch.targets
          rings = batch.inputs.norm(dim=1).mul(2).floor().clamp(max=5) / 2
          for ring in rings.unique().tolist():
              yield Measurement("accuracy", correct[rings == ring].float().mean(), x=ring + 0.25)
  - - yaml
    - |
      # own.yaml, continued
      probes:
        by_radius:
          _target_: checks.accuracy_by_radius
          display: {title: Accuracy by distance from the centre, x_label: radius, y_label: accuracy}
  - - sh
    - |
      ablate sweep study=own.yaml
      ablate inspect study=own.yaml 'model=[Net,Net-F]' seed=0 out=example.html
  - - python
    - |
      # numbers_for_the_paper.py
      import pandas as pd

      runs = pd.read_csv("results/own/runs.csv")
      print(runs.groupby("variant")["final"].mean())
  - - sh
    - |
      python numbers_for_the_paper.py
  docs/tutorials/pretrained.md:
  - - python
    - |
      # data.py
      from itertools import product

      from torch.utils.data import Dataset
      from transformers import AutoTokenizer

      ADJECTIVES = {  # bad, good
          "train": ("awful boring poor clumsy", "superb lovely great charming"),
          "validation": ("dull dreadful", "splendid pleasant"),
          "test": ("terrible tedious miserable", "excellent delightful brilliant"),
      }
      FRAMES = {"The {} was {}.": False, "The {} was not {}.": True}  # whether it negates
      THINGS = ("film", "meal", "hotel", "concert", "novel", "lecture")


      class Reviews(Dataset):
          def __init__(self, split: str):
              self.tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
              self.examples = [
                  (frame.format(thing, word), int(is_good != negates))
                  for is_good, words in enumerate(ADJECTIVES[split])
                  for word, thing, (frame, negates) in product(words.split(), THINGS, FRAMES.items())
              ]

          def __len__(self):
              return len(self.examples)

          def __getitem__(self, index):
              text, label = self.examples[index]
              return {**self.tokenizer(text, padding="max_length", max_length=10), "label": label}
  - - sh
    - |
      ablate init --model transformers.BertForSequenceClassification.from_pretrained \
        pretrained_model_name_or_path=sentence-transformers/all-MiniLM-L6-v2 draft.yaml
      cat draft.yaml
  - - yaml
    - |
      # reviews.yaml
      name: MiniLM
      base:
        model:
          _target_: transformers.BertForSequenceClassification.from_pretrained
          pretrained_model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
        task:
          _target_: ablate.Supervised
          train: {_target_: data.Reviews, split: train}
          validation: {_target_: data.Reviews, split: validation}
          test: {_target_: data.Reviews, split: test}
          metric: accuracy       # on the test data ...
          select: val_loss       # ... at the epoch where this was best
        edits.words: {freeze: bert.embeddings}
        optimizer: adam
        optimizer.lr: 1e-4
        optimizer.groups: {"classifier.*": {lr: 1e-3}}
        train: {epochs: 4, batch_size: 16, keep: none}
      switches:
        frozen: {edits.frozen: {freeze: bert.encoder}}
        half: {edits.half: {remove: "bert.encoder.layer.[3-5]"}}
        scratch: {edits.scratch: {reset: bert}}
      design: add_one
      seeds: 5
  - - sh
    - |
      ablate sweep study=reviews.yaml dry_run=true
      ablate sweep study=reviews.yaml
  - - sh
    - |
      ablate sweep study=reviews.yaml train.keep=best results_dir=final 'only.variants=[MiniLM]' 'only.seeds=[0]'
  - - python
    - |
      # predict.py
      import ablate
      from data import Reviews

      tokenizer = Reviews("test").tokenizer
      overrides = ("train.keep=best", "results_dir=final")
      model = ablate.load_model("reviews.yaml", *overrides, variant="MiniLM", seed=0)
      for text in ("The play was wonderful.", "The play was not wonderful."):
          logits = model(**tokenizer(text, return_tensors="pt")).logits
          print(text, ["bad", "good"][logits.argmax()])
  - - sh
    - |
      python predict.py
  docs/tutorials/script.md:
  - - python
    - |
      # train.py
      import argparse

      from sklearn.datasets import load_digits
      from sklearn.neural_network import MLPClassifier

      parser = argparse.ArgumentParser()
      parser.add_argument("--seed", type=int, default=0)
      parser.add_argument("--deep", action="store_true", help="a second hidden layer")
      parser.add_argument("--tanh", action="store_true", help="tanh in place of ReLU")
      args = parser.parse_args()

      images, labels = load_digits(return_X_y=True)
      train, validation = (images[:1200] / 16, labels[:1200]), (images[1200:] / 16, labels[1200:])
      model = MLPClassifier(
          [64, 64] if args.deep else [64],
          activation="tanh" if args.tanh else "relu",
          learning_rate_init=0.003,
          random_state=args.seed,
      )
      for epoch in range(1, 11):
          model.partial_fit(*train, classes=range(10))
          print(f"epoch {epoch}: val_accuracy={model.score(*validation):.4f}")
  - - sh
    - |
      ablate init --from train.py
      ablate sweep study=train_study.yaml dry_run=true
  - - sh
    - |
      ablate sweep study=train_study.yaml
  - - yaml
    - |
      # digits.yaml
      name: MLP
      base:
        script: python train.py
        args: {seed: "${seed}"}
        task: {metric: val_accuracy}
      switches:
        deep: {args.deep: true}
        tanh: {args.tanh: true}
      seeds: {max: 12, within: 0.01}
      labels:
        switches: {deep: Second layer, tanh: Tanh}
        metrics: {val_accuracy: Accuracy}
  - - sh
    - |
      ablate sweep study=digits.yaml
  - - sh
    - |
      cat results/digits/tables/results.tex results/digits/tables/method.txt
  examples/README.md:
  - - inline
    - ablate sweep study=digits.yaml
  - - inline
    - ablate sweep study=digits_cnn.yaml
  - - inline
    - ablate sweep study=minilm.yaml
  - - inline
    - ablate sweep study=transformer.yaml
  - - inline
    - ablate sweep study=cells.yaml
  - - inline
    - ablate sweep study=cell_mask.yaml
  - - inline
    - ablate sweep study=departures.yaml
  - - inline
    - ablate sweep study=franke.yaml
  - - inline
    - ablate sweep study=usage_on_reads.yaml
examples:
  cell_mask/cell_mask.py: |
    """A fourth DNC switch, added from outside the package: a learned mask for each memory cell.

    Switch M lets a query say which parts of a word to compare. Here the writer says so instead: each
    cell stores a mask beside its content, and that mask weights every later lookup of the cell.
    """

    from typing import Any

    import torch
    from torch import Tensor

    from ablate.models.dnc import DNC, Field, Fields, State, equations


    class CellMaskDNC(DNC):
        def __init__(
            self, input_size: int, output_size: int, *, cell_masking: bool = False, **options: Any
        ) -> None:
            self.cell_masking = cell_masking  # first, as the constructor calls interface_fields
            super().__init__(input_size, output_size, **options)

        def interface_fields(self) -> dict[str, Field]:
            fields = super().interface_fields()
            if self.cell_masking:
                fields["cell_mask"] = Field((self.word_size,), torch.sigmoid)
            return fields

        def initial_state(self, inputs: Tensor) -> State:
            state = super().initial_state(inputs)
            return state.with_extra(cell_masks=torch.ones_like(state.memory))  # [batch, cells, word]

        def write(self, state: State, fields: Fields) -> State:
            if self.cell_masking:
                mask = fields["cell_mask"]
                erase_all = torch.ones_like(mask)
                masks = equations.write(state.extra["cell_masks"], state.write_weights, erase_all, mask)
                state = state.with_extra(cell_masks=masks)
            return super().write(state, fields)

        def lookup(self, state: State, keys: Tensor, strengths: Tensor, masks: Tensor) -> Tensor:
            return super().lookup(state, keys, strengths, masks * state.extra["cell_masks"][:, None])
  cells/gru.py: |
    """A GRU with layer norm: one step in ordinary PyTorch, which `ablate.scan` runs over time."""

    import torch
    from torch import Tensor, nn

    import ablate


    class GRUCell(nn.Module):
        """The input's and the state's contributions are normalised apart, then gated as usual."""

        def __init__(self, input_size: int, hidden_size: int, norm: bool = True) -> None:
            super().__init__()
            self.from_input = nn.Linear(input_size, 3 * hidden_size)
            self.from_hidden = nn.Linear(hidden_size, 3 * hidden_size)
            self.input_norm = nn.LayerNorm(3 * hidden_size) if norm else nn.Identity()
            self.hidden_norm = nn.LayerNorm(3 * hidden_size) if norm else nn.Identity()

        def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
            """x [batch, input_size], hidden [batch, hidden_size] -> the output and the next state."""
            x_reset, x_update, x_new = self.input_norm(self.from_input(x)).chunk(3, -1)
            h_reset, h_update, h_new = self.hidden_norm(self.from_hidden(hidden)).chunk(3, -1)
            reset = torch.sigmoid(x_reset + h_reset)
            update = torch.sigmoid(x_update + h_update)
            candidate = torch.tanh(x_new + reset * h_new)
            hidden = update * hidden + (1 - update) * candidate
            return hidden, hidden


    class GRU(nn.Module):
        def __init__(
            self, input_size: int, output_size: int, hidden_size: int = 64, norm: bool = True
        ) -> None:
            super().__init__()
            self.cell = GRUCell(input_size, hidden_size, norm)
            self.output = nn.Linear(hidden_size, output_size)

        def forward(self, inputs: Tensor) -> Tensor:
            """[batch, time, input_size] -> [batch, time, output_size]"""
            first = inputs.new_zeros(len(inputs), self.output.in_features)
            hidden, _ = ablate.scan(self.cell, inputs, first)
            outputs: Tensor = self.output(hidden)
            return outputs
  cells/ntm.py: |
    """A Neural Turing Machine (Graves, Wayne and Danihelka, 2014) as a cell for `ablate.scan`.

    It has an LSTM controller, one write head and one read head.
    """

    from typing import NamedTuple

    import torch
    from torch import Tensor, nn
    from torch.nn import functional

    import ablate

    SHIFTS = (-1, 0, 1)


    class State(NamedTuple):
        hidden: Tensor  # [batch, hidden_size]
        cell: Tensor  # [batch, hidden_size]
        memory: Tensor  # [batch, cells, word_size]
        write_weights: Tensor  # [batch, cells]
        read_weights: Tensor  # [batch, cells]
        read: Tensor  # [batch, word_size]


    class Head(nn.Module):
        """Chooses cells by content, blends them with its last choice, shifts and sharpens."""

        def __init__(self, hidden_size: int, word_size: int, shift: bool, sharpen: bool) -> None:
            super().__init__()
            self.shift, self.sharpen = shift, sharpen
            self.sizes = [word_size, 1, 1, len(SHIFTS), 1]
            self.linear = nn.Linear(hidden_size, sum(self.sizes))

        def forward(self, hidden: Tensor, memory: Tensor, previous: Tensor) -> Tensor:
            """Return the new weights [batch, cells]. Shapes as in `State`."""
            key, strength, gate, shifts, sharpness = self.linear(hidden).split(self.sizes, -1)
            similarity = functional.cosine_similarity(memory, key[:, None], dim=-1)
            content = torch.softmax(functional.softplus(strength) * similarity, -1)
            weights = torch.lerp(previous, content, gate.sigmoid())
            if self.shift:
                rolled = torch.stack([weights.roll(by, -1) for by in SHIFTS], 1)
                weights = torch.einsum("bs,bsn->bn", shifts.softmax(-1), rolled)
            if self.sharpen:
                weights = (weights + 1e-6) ** (1 + functional.softplus(sharpness))
                weights = weights / weights.sum(-1, keepdim=True)
            return weights


    class NTMCell(nn.Module):
        def __init__(
            self,
            input_size: int,
            hidden_size: int,
            cells: int = 16,
            word_size: int = 16,
            shift: bool = True,
            sharpen: bool = True,
        ) -> None:
            super().__init__()
            self.cells, self.word_size = cells, word_size
            self.controller = nn.LSTMCell(input_size + word_size, hidden_size)
            self.write_head = Head(hidden_size, word_size, shift, sharpen)
            self.read_head = Head(hidden_size, word_size, shift, sharpen)
            self.erase_and_add = nn.Linear(hidden_size, 2 * word_size)

        def first_state(self, inputs: Tensor) -> State:
            """Both heads start on the first cell, since nothing else tells the cells apart."""
            batch = len(inputs)
            hidden = inputs.new_zeros(batch, self.controller.hidden_size)
            memory = inputs.new_full((batch, self.cells, self.word_size), 1e-2)
            weights = inputs.new_zeros(batch, self.cells)
            weights[:, 0] = 1
            read = inputs.new_zeros(batch, self.word_size)
            return State(hidden, hidden, memory, weights, weights, read)

        def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
            """x [batch, input_size] -> the output [batch, hidden_size + word_size] and the state."""
            hidden, cell = self.controller(torch.cat([x, state.read], -1), (state.hidden, state.cell))

            write_weights = self.write_head(hidden, state.memory, state.write_weights)
            erase, add = self.erase_and_add(hidden)[:, None].chunk(2, -1)
            written = write_weights[..., None]
            memory = state.memory * (1 - written * erase.sigmoid()) + written * add.tanh()

            read_weights = self.read_head(hidden, memory, state.read_weights)
            read = torch.einsum("bn,bnw->bw", read_weights, memory)
            state = State(hidden, cell, memory, write_weights, read_weights, read)
            return torch.cat([hidden, read], -1), state


    class NTM(nn.Module):
        def __init__(
            self,
            input_size: int,
            output_size: int,
            hidden_size: int = 64,
            cells: int = 16,
            word_size: int = 16,
            shift: bool = True,
            sharpen: bool = True,
        ) -> None:
            super().__init__()
            self.cell = NTMCell(input_size, hidden_size, cells, word_size, shift, sharpen)
            self.output = nn.Linear(hidden_size + word_size, output_size)

        def forward(self, inputs: Tensor) -> Tensor:
            """[batch, time, input_size] -> [batch, time, output_size]"""
            features, _ = ablate.scan(self.cell, inputs, self.cell.first_state(inputs))
            outputs: Tensor = self.output(features)
            return outputs
  departures/departures.py: |
    """The two places where training here departs from the authors' code, put back as they had them."""

    from typing import Any

    import torch
    from torch import nn

    from ablate import DNC


    class GroupClippedRMSprop(torch.optim.RMSprop):
        """Clips each group of parameters by its own norm: the weights, and then the biases."""

        def __init__(self, params: Any, clip_norm: float, **options: Any) -> None:
            super().__init__(params, **options)
            self.clip_norm = clip_norm

        def step(self, closure: Any = None) -> Any:
            for group in self.param_groups:
                nn.utils.clip_grad_norm_(group["params"], self.clip_norm)
            return super().step(closure)


    class OneMatrixDNC(DNC):
        """The interface starts as one Xavier matrix, so a wider interface has smaller weights."""

        def __init__(self, input_size: int, output_size: int, **options: Any) -> None:
            super().__init__(input_size, output_size, **options)
            nn.init.xavier_uniform_(self.interface.linear.weight)
  digits/digits_cnn.py: |
    """A small residual CNN, and scikit-learn's 8 x 8 digits. Nothing here imports ablate."""

    import torch
    from sklearn.datasets import load_digits
    from torch import Tensor, nn
    from torch.utils.data import Dataset

    SPLITS = {"train": slice(0, 600), "validation": slice(600, 900), "test": slice(900, None)}


    class Digits(Dataset[tuple[Tensor, int]]):
        def __init__(self, split: str, shift: bool = False) -> None:
            digits = load_digits()
            images = torch.tensor(digits.images[SPLITS[split]] / 16, dtype=torch.float32)
            self.images = nn.functional.pad(images[:, None], (1, 1, 1, 1))  # [examples, 1, 10, 10]
            self.labels = digits.target[SPLITS[split]].tolist()
            self.shift = shift

        def __len__(self) -> int:
            return len(self.labels)

        def __getitem__(self, index: int) -> tuple[Tensor, int]:
            top, left = torch.randint(3, (2,)).tolist() if self.shift else (1, 1)
            return self.images[index, :, top : top + 8, left : left + 8], self.labels[index]


    class Block(nn.Module):
        def __init__(self, width: int, residual: bool) -> None:
            super().__init__()
            self.conv = nn.Conv2d(width, width, 3, padding=1)
            self.norm = nn.BatchNorm2d(width)
            self.residual = residual

        def forward(self, images: Tensor) -> Tensor:
            change = torch.relu(self.norm(self.conv(images)))
            return images + change if self.residual else change


    def cnn(width: int = 16, depth: int = 4, residual: bool = False) -> nn.Module:
        blocks = (Block(width, residual) for _ in range(depth))
        return nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1), *blocks, nn.Flatten(), nn.Linear(64 * width, 10)
        )
  franke/franke.py: |
    """How the code of Franke, Niehues and Waibel (2018) differs from ours, as a model, a task and an
    optimiser. See docs/dnc.md."""

    from typing import Any

    import torch
    from torch import Tensor
    from torch.nn.functional import one_hot
    from torch.optim.optimizer import ParamsT

    from ablate import Batch
    from ablate.models.dnc import DNC, Fields, State, equations
    from ablate.tasks.babi import Babi


    class TheirDNC(DNC):
        """The controller sees its last output again after dropout, the first state is above zero, and
        gradients flow from usage into the write weights."""

        first_weights: Tensor  # [1 + read_heads, cells]

        def __init__(
            self, input_size: int, output_size: int, hidden_size: int = 64, **options: Any
        ) -> None:
            super().__init__(input_size + hidden_size, output_size, hidden_size=hidden_size, **options)
            self.input_size = input_size
            weights = torch.rand(1 + self.read_heads, self.cells)
            self.register_buffer("first_weights", weights / weights.sum(-1, keepdim=True))

        def initial_state(self, inputs: Tensor) -> State:
            zero = super().initial_state(inputs)
            return zero._replace(
                memory=zero.memory + 1 / (self.cells * self.word_size),
                write_weights=zero.write_weights + self.first_weights[0],
                read_weights=zero.read_weights + self.first_weights[1:],
            ).with_extra(bypass=torch.zeros_like(zero.hidden))

        def control(self, state: State, x: Tensor) -> State:
            state = super().control(state, torch.cat([x, state.extra["bypass"]], -1))
            bypass = self.bypass_dropout(state.hidden) if self.bypass_dropout else state.hidden
            return state.with_extra(bypass=bypass)

        def allocate(self, state: State, fields: Fields) -> State:
            retention = equations.retention(fields["free_gates"], state.read_weights)
            usage = (state.usage + state.write_weights * (1 - state.usage)) * retention
            allocation = equations.allocation(usage)
            return state._replace(retention=retention, usage=usage, allocation=allocation)

        def emit(self, state: State) -> Tensor:
            logits: Tensor = self.output(torch.cat([state.extra["bypass"], state.reads.flatten(1)], -1))
            return logits


    class TheirBabi(Babi):
        def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
            """The mean over answers, with a term for each wrong word too."""
            chances = outputs[batch.mask].softmax(-1)  # [answers, words]
            is_right = one_hot(batch.targets[batch.mask], chances.shape[-1]).bool()
            return -torch.where(is_right, chances, 1 - chances).clamp_min(1e-12).log().sum(-1).mean()


    class TheirRMSprop(torch.optim.Optimizer):
        """TensorFlow's, whose mean square starts at one. Each element of a gradient is clipped."""

        def __init__(self, params: ParamsT, lr: float = 1e-4) -> None:
            super().__init__(params, {"lr": lr})

        def step(self, closure: Any = None) -> Any:
            for group in self.param_groups:
                for weight in (each for each in group["params"] if each.grad is not None):
                    own, gradient = self.state[weight], weight.grad.clamp(-10, 10)
                    if not own:
                        own.update(square=torch.ones_like(weight), move=torch.zeros_like(weight))
                    own["square"].lerp_(gradient * gradient, 0.1)
                    own["move"].mul_(0.9).add_(group["lr"] * gradient / (own["square"] + 1e-10).sqrt())
                    weight.detach().sub_(own["move"])
  minilm/reviews.py: |
    """Generated reviews for a pretrained encoder. No adjective of one split occurs in another."""

    import random
    from itertools import product

    from transformers import AutoTokenizer

    GOOD = """wonderful delightful superb charming brilliant excellent lovely splendid pleasant
        marvellous terrific enjoyable fantastic admirable impressive great outstanding fine"""
    BAD = """awful dreadful boring terrible clumsy horrible tedious dismal unpleasant miserable
        disappointing appalling poor lousy mediocre bad atrocious dull"""
    THINGS = ("film", "meal", "hotel", "concert", "novel", "lecture", "journey", "service")
    FRAMES = {  # and whether each turns the adjective's meaning round
        "The {} was {}.": False,
        "I found the {} really {}.": False,
        "The {} was not {} at all.": True,
        "Nobody could call the {} {}.": True,
    }
    SPLITS = ("train", "validation", "test")


    def reviews(split: str, size: int) -> list[dict[str, object]]:
        adjectives = [
            (word, words is GOOD)
            for words in (GOOD, BAD)
            for word in words.split()[SPLITS.index(split) :: 3]
        ]
        every = [
            (frame.format(thing, word), int(is_good != negates))
            for (frame, negates), thing, (word, is_good) in product(FRAMES.items(), THINGS, adjectives)
        ]
        encode = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return [
            {**encode(text, padding="max_length", max_length=12), "label": label}
            for text, label in random.Random(0).sample(every, size)
        ]
  script/train.py: |
    """An ordinary training script, which knows nothing of ablate: a small CNN on 8x8 digits."""

    import argparse

    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--norm", action="store_true", help="batch normalisation")
    parser.add_argument("--dropout", type=float, default=0.0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16  # [1797, 1, 8, 8]
    labels = torch.tensor(digits.target)
    TRAINING = 1200  # examples; the rest validate

    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16) if args.norm else nn.Identity(),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(args.dropout),
        nn.Linear(16 * 8 * 8, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

    for epoch in range(1, args.epochs + 1):
        model.train()
        for batch in torch.randperm(TRAINING).split(32):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            is_right = model(images[TRAINING:]).argmax(dim=1) == labels[TRAINING:]
        print(f"epoch {epoch}: loss={loss:.4f} val_accuracy={is_right.float().mean():.4f}")
  transformer/transformer.py: |
    """A small Transformer whose parts can be left out, and a task for it: sorting digits."""

    from collections.abc import Iterator

    import torch
    from torch import Tensor, nn

    from ablate import Batch

    HELD_OUT = 256  # sequences in the validation split, and again in the test split


    class Block(nn.Module):
        """Self-attention, then a feed-forward layer, each after its own layer norm."""

        def __init__(
            self, width: int, heads: int, dropout: float, residual: bool, norm: bool, feedforward: bool
        ) -> None:
            super().__init__()
            self.residual, self.feedforward = residual, feedforward
            self.norms = nn.ModuleList(nn.LayerNorm(width) if norm else nn.Identity() for _ in range(2))
            self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
            self.dropout = nn.Dropout(dropout)
            if feedforward:
                self.mlp = nn.Sequential(
                    nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
                )

        def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
            """[batch, time, width] -> the same, and the heads' mean attention [batch, time, time]."""
            normed = self.norms[0](hidden)
            attended, attention = self.attention(normed, normed, normed)
            hidden = self._join(hidden, attended)
            if self.feedforward:
                hidden = self._join(hidden, self.mlp(self.norms[1](hidden)))
            return hidden, attention

        def _join(self, hidden: Tensor, update: Tensor) -> Tensor:
            dropped: Tensor = self.dropout(update)
            return hidden + dropped if self.residual else dropped


    class Transformer(nn.Module):
        def __init__(
            self,
            input_size: int,
            output_size: int,
            *,
            layers: int,
            heads: int,
            max_length: int,
            positions: bool,
            residual: bool,
            norm: bool,
            feedforward: bool,
            dropout: float,
        ) -> None:
            super().__init__()
            self.blocks = nn.ModuleList(
                Block(input_size, heads, dropout, residual, norm, feedforward) for _ in range(layers)
            )
            self.read_out = nn.Linear(input_size, output_size)
            self.positions = nn.Parameter(torch.randn(max_length, input_size)) if positions else None

        def forward(self, inputs: Tensor) -> Tensor:
            """[batch, time, input_size] -> logits [batch, time, output_size]."""
            return self.trace(inputs)[0]

        def trace(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            """Optional: `ablate inspect` draws whatever is named here."""
            hidden = inputs if self.positions is None else inputs + self.positions[: inputs.shape[1]]
            trace = {}
            for layer, block in enumerate(self.blocks, 1):
                hidden, trace[f"attention, layer {layer}"] = block(hidden)
            return self.read_out(hidden), trace


    class Sorting:
        """Digits are shown in random order, and the model must give them in ascending order.

        The training set is fixed and small, so that a model can overfit it.
        """

        output_size = 10

        def __init__(self, length: int, training_size: int, width: int) -> None:
            self.input_size = width
            # Torch is seeded alike for every run's task, so all seeds get the same three splits.
            drawn = torch.randint(10, (training_size + 2 * HELD_OUT, length)).unique(dim=0)
            drawn = drawn[torch.randperm(len(drawn))]
            self.test, self.validation, self.training = drawn.tensor_split([HELD_OUT, 2 * HELD_OUT])

        def make_encoder(self) -> nn.Module:
            return nn.Embedding(10, self.input_size)

        def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
            rows = torch.randint(len(self.training), (batch_size,), generator=generator)
            return _to_sort(self.training[rows])

        def validation_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
            yield _to_sort(self.validation)

        def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
            yield _to_sort(self.test)

        def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
            return nn.functional.cross_entropy(outputs.flatten(0, 1), batch.targets.flatten())

        def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, tuple[float, float]]:
            wrong = outputs.argmax(-1) != batch.targets
            return {"error": (wrong.sum().item(), wrong.numel())}


    def _to_sort(digits: Tensor) -> Batch:
        return Batch(inputs=digits, targets=digits.sort().values)
  usage_on_reads/usage_on_reads.py: |
    """Switch U for the read heads alone, and a probe of whether a run allocates and frees."""

    from collections.abc import Iterator

    import torch

    from ablate import Measurement, TrainedRun
    from ablate.models.dnc import DNC, Fields, State
    from ablate.probes import traces


    class UsageOnReadsDNC(DNC):
        def address(self, state: State, fields: Fields) -> State:
            """With every cell in full use, the write head's lookup is the plain one."""
            all_in_use = state._replace(usage=torch.ones_like(state.usage))
            return super().address(all_in_use, fields)._replace(usage=state.usage)


    def gates(run: TrainedRun) -> Iterator[Measurement]:
        """The mean allocation gate while a problem is shown, and free gate while it is answered."""
        allocating, freeing = [], []
        for batch, _, trace in traces(run):
            assert batch.mask is not None
            allocating.append(trace["allocation_gate"][~batch.mask])
            freeing.append(trace["free_gates"][batch.mask])
        yield Measurement("allocation gate", torch.cat(allocating).mean().item())
        yield Measurement("free gate", torch.cat(freeing).mean().item())
  cell_mask/cell_mask.yaml: |
    # Can a mask stored with each cell (C) do what a mask on the query (M) does?
    #
    #   ablate sweep study=cell_mask.yaml
    name: DNC
    description: A learned mask per memory cell (C), beside the paper's mask per query (M).

    base:
      model: dnc
      optimizer: adam
      optimizer.lr: 4e-2
      train: {steps: 400, batch_size: 32, eval_every: 25}

    # The subclass is compiled by ablate.scan. The variants without C run on the kernel.
    switches:
      M: {model.masking: true}
      C: {model._target_: cell_mask.CellMaskDNC, model.cell_masking: true}
    design: factorial

    # As small as the task can be while masks still matter.
    tasks:
      key_value_two_way:
        task: key_value_two_way
        task.bits: 3
        task.min_words: 3
        task.max_words: 3
        task.sorted_keys: false
        task.hints: {cells: 4, word_size: 12}

    seeds: 7
  cells/cells.yaml: |
    # Which of its two ways to move does a Neural Turing Machine need in order to copy?
    #
    #   ablate sweep study=cells.yaml
    name: NTM
    description: An NTM without its circular shift, or without sharpening, beside a layer-norm GRU.

    # Every switch off.
    base:
      model: {_target_: ntm.NTM, shift: false, sharpen: false}
      optimizer: adam
      optimizer.lr: 1e-2
      train: {steps: 1500, eval_every: 50}

    switches:
      shift: {model.shift: true}
      sharpen: {model.sharpen: true}
    design: leave_one_out

    baselines:
      GRU: {model: {_target_: gru.GRU}}

    tasks:
      copy: {task: copy, task.max_length: 8}

    seeds: 6
  departures/departures.yaml: |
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
  digits/digits_cnn.yaml: |
    name: CNN
    description: Batch normalisation (N), residual connections (R) and random shifts (A) on small digits.
    base:
      model: {_target_: digits_cnn.cnn}
      task:
        _target_: ablate.Supervised
        train: {_target_: digits_cnn.Digits, split: train}
        validation: {_target_: digits_cnn.Digits, split: validation}
        test: {_target_: digits_cnn.Digits, split: test}
        loss: cross_entropy
        metric: accuracy
        select: val_accuracy
      edits.norm: {remove: "*.norm"}
      optimizer: adam
      schedule: cosine
      train: {epochs: 15, batch_size: 32, keep: best}
    switches:
      N: {edits.norm: null}
      R: {model.residual: true}
      A: {task.train.shift: true}
    seeds: 7
  franke/franke.yaml: |
    name: DNC-NOB
    description: >-
      DNC-NOB of the study babi_task1, with the model, loss and optimiser as in the code of Franke,
      Niehues and Waibel (2018).

    base:
      model:
        _target_: franke.TheirDNC
        hidden_size: 64
        cells: 128
        word_size: 32
        read_heads: 2
        controller_norm: true
        plain_xavier: true
        interface_norm: true
        content_only: true
        bypass_dropout: 0.2
      optimizer: {_target_: franke.TheirRMSprop, lr: 1.0e-4}
      train: {steps: 4000, batch_size: 32, eval_every: 100, clip_norm: 1.0e+9} # the optimiser clips

    tasks:
      babi:
        task:
          _target_: franke.TheirBabi
          path: null
          tasks: [1]
          embedding_size: null
          think_steps: 0
          validation_fraction: 0.1
          metric: error
          direction: min
          threshold: 5.0
    seeds: 5
  minilm/minilm.yaml: |
    name: MiniLM
    description: Which of a pretrained encoder's six layers does a small task need?
    base:
      model:
        _target_: transformers.AutoModelForSequenceClassification.from_pretrained
        pretrained_model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
      task:
        _target_: ablate.Supervised
        train: {_target_: reviews.reviews, split: train, size: 256}
        validation: {_target_: reviews.reviews, split: validation, size: 64}
        test: {_target_: reviews.reviews, split: test, size: 128}
        metric: accuracy
        select: val_accuracy
      edits.words: {freeze: bert.embeddings}
      optimizer: adam
      optimizer.lr: 1.0e-4
      optimizer.groups: {"classifier.*": {lr: 1.0e-3}}
      train: {epochs: 3, batch_size: 16, keep: none}
    variants:
      frozen: {edits.encoder: {freeze: bert.encoder}}
      top reset: {edits.top: {reset: "bert.encoder.layer.[3-5]"}}
      top removed: {edits.top: {remove: "bert.encoder.layer.[3-5]"}}
    seeds: 5
  script/digits.yaml: |
    name: CNN
    base:
      script: python train.py
      args: {seed: "${seed}"}
      task: {metric: val_accuracy}
    switches:
      norm: {args.norm: true}
      dropout: {args.dropout: 0.5}
    seeds: 7
  transformer/transformer.yaml: |
    # Which parts does a small Transformer need in order to sort digits?
    #
    #   ablate sweep study=transformer.yaml
    name: Transformer
    description: Each part of a two-layer Transformer is left out in turn.

    # Every switch off.
    base:
      model:
        _target_: transformer.Transformer
        layers: 2
        heads: 2
        max_length: ${task.length}
        positions: false
        residual: false
        norm: false
        feedforward: false
        dropout: 0.0
      optimizer: adam
      optimizer.lr: 1e-2
      schedule: cosine
      schedule.warmup: 30
      train: {steps: 300, batch_size: 32, eval_every: 30}

    # The full model has every switch on, and each other variant lacks one.
    switches:
      positions: {model.positions: true}
      residual: {model.residual: true}
      norm: {model.norm: true}
      feedforward: {model.feedforward: true}
      dropout: {model.dropout: 0.1}
    design: leave_one_out

    tasks:
      sorting:
        task:
          _target_: transformer.Sorting
          length: 8
          training_size: 256
          width: 32
          # Parts are chosen on the validation split. `error`, on the test split, is recorded too.
          # There is no threshold, so variants are compared by where they end.
          metric: val_error
          direction: min

    seeds: 8
  usage_on_reads/usage_on_reads.yaml: |
    # Does the lookup weighted by usage (U) fail because it weights the write head's lookup too?
    #
    #   ablate sweep study=usage_on_reads.yaml
    name: DNC
    description: >-
      The lookup weighted by usage (U) on every head, and on the read heads alone. This was planned after
      seeing five seeds of the study ideas, and shares its runs of DNC, DNC-D and DNC-U.

    base: {model: dnc}
    variants:
      DNC-D: {model.deallocation: true}
      DNC-U: {model.usage_lookup: true}
      DNC-U on reads: {model._target_: usage_on_reads.UsageOnReadsDNC, model.usage_lookup: true}

    tasks:
      repeat_copy: {task: repeat_copy, train.steps: 20000}
    seeds: 8

    probes:
      gates:
        _target_: usage_on_reads.gates
        display:
          title: Whether a run allocates and frees
          about: >-
            The allocation gate is averaged over the steps that show a problem: at 1 a write goes to an
            unused cell, and at 0 to one that its key finds. The free gate is averaged over the answers.
          y_label: gate
      freed_cell_match:
        _target_: ablate.probes.freed_cell_match
        display: {title: How well a freed cell still matches, y_label: share that is left}

    labels:
      tasks: {repeat_copy: Repeated copy}
      metrics: {bit_error: bit error}

    looser_thresholds: {repeat_copy: 0.05}

    claims:
      - label: A
        text: U learns faster on the read heads alone than on every head.
        task: repeat_copy
        variant: DNC-U on reads
        against: DNC-U
        expect: faster
      - label: B
        text: U on the read heads alone speeds up repeated copy.
        task: repeat_copy
        variant: DNC-U on reads
        expect: faster
      - label: C
        text: With U on the read heads alone, freed cells stop matching their lookups.
        task: repeat_copy
        variant: DNC-U on reads
        probe: freed_cell_match
        measurement: still matches
        expect: lower
        value: 0.5
names:
- ablate.Batch
- ablate.DNC
- ablate.InputError
- ablate.LSTM
- ablate.Measurement
- ablate.RNN
- ablate.RunsFailed
- ablate.Study
- ablate.Subject
- ablate.Supervised
- ablate.SwitchedLSTM
- ablate.Tables
- ablate.Task
- ablate.TrainedRun
- ablate.analysis
- ablate.analysis.estimate_effects
- ablate.analysis.judge_claims
- ablate.analysis.summarise
- ablate.init_study
- ablate.inspect_runs
- ablate.load_model
- ablate.load_results
- ablate.load_run
- ablate.make_report
- ablate.models.dnc
- ablate.models.dnc.DNC
- ablate.models.dnc.Field
- ablate.models.dnc.Fields
- ablate.models.dnc.State
- ablate.owner
- ablate.panels
- ablate.probes
- ablate.probes.Traced
- ablate.probes.freed_cell_lookups
- ablate.probes.freed_cell_match
- ablate.probes.freed_cell_size
- ablate.probes.generalisation
- ablate.probes.gradient_by_lag
- ablate.probes.link_entropy
- ablate.probes.mask_shift
- ablate.probes.read_modes
- ablate.probes.traces
- ablate.run_sweep
- ablate.scan
- ablate.serve_ui
- ablate.show_status
- ablate.tasks.associative_recall.AssociativeRecall
- ablate.tasks.babi
- ablate.tasks.babi.Babi
- ablate.tasks.copy.Copy
- ablate.tasks.delayed_cue.DelayedCue
- ablate.tasks.key_value.KeyValue
- ablate.tasks.key_value_two_way.KeyValueTwoWay
- ablate.tasks.repeat_copy.RepeatCopy
- ablate.train_run
- ablate.training.schedules.constant
- ablate.training.schedules.cosine
- ablate.training.schedules.linear
- ablate.training.schedules.stairs
- ablate.unstored
keys:
- name
- base
- switches
- factors
- design
- variants
- baselines
- tasks
- exclude
- format_version
- seeds
- seeds.max
- seeds.within
- seeds.compare
- seeds.hours
- seeds.first
- tune
- tune.SETTING
- tune.SETTING.log
- tune.SETTING.linear
- tune.SETTING.whole
- tune.trials
- tune.by
- tune.direction
- tune.seeds
- description
- notes
- within
- also
- looser_thresholds
- labels
- labels.variants
- labels.switches
- labels.tasks
- labels.metrics
- ladder
- ladder.label
- ladder.rungs
- parts
- parts.TASK.label
- parts.TASK.names
- parts.TASK.unit
- parts.TASK.decimals
- parts.TASK.pass_mark
- claims
- claims[].text
- claims[].label
- claims[].source
- claims[].task
- claims[].expect
- claims[].switch
- claims[].given
- claims[].variant
- claims[].against
- claims[].value
- claims[].among
- claims[].within
- claims[].probe
- claims[].measurement
- claims[].x
- published
- published[].builtin
- published[].source
- published[].task
- published[].protocol
- published[].metric
- published[].step
- published[].below
- published[].above
- published[].values
- published[].parts
- published[].curves
- probes
- probes.NAME._target_
- probes.NAME.tasks
- probes.NAME.display
- probes.NAME.display.title
- probes.NAME.display.about
- probes.NAME.display.x_label
- probes.NAME.display.y_label
- probes.NAME.display.log_y
- task
- task.metric
- task.direction
- task.threshold
- task.score
- task.worst
- task.select
- task.select_direction
- device
- threads
- script
- function
- args
- args_style
- resume_args
- env
- read
- read.file
- read.pattern
- folder
- inputs
- outputs
- model
- optimizer
- schedule
- task.hints
- train
- train.steps
- train.epochs
- train.batch_size
- train.accumulate
- train.eval_every
- train.clip_norm
- train.decay_everything
- train.precision
- train.stop_when_solved
- train.patience
- train.keep
- train.checkpoint_seconds
- backend
- compile
- COMPONENT._target_
- COMPONENT._args_
- COMPONENT._files_
- COMPONENT._downloads_
- COMPONENT._own_
- COMPONENT._label_
- COMPONENT._letters_
- optimizer.lr
- optimizer.weight_decay
- optimizer.momentum
- optimizer.nesterov
- optimizer.alpha
- optimizer.betas
- optimizer.eps
- optimizer.groups
- schedule.warmup
- schedule.horizon
- schedule.floor
- schedule.every
- schedule.factor
- task.train
- task.test
- task.validation
- task.loss
- task.metrics
- task.collate
- task.target
- task.workers
- task.shuffle
- task.drop_last
- task.input_size
- task.output_size
- edits
- edits.NAME.remove
- edits.NAME.replace
- edits.NAME.with
- edits.NAME.reset
- edits.NAME.freeze
tables of options:
  docs/dnc.md:
  - hidden_size
  - cells
  - word_size
  - read_heads
  - controller
  - layers
  - masking
  - sharpness
  - deallocation
  - mask_floor
  - interface_norm
  - controller_norm
  - content_only
  - bypass_dropout
  - stored_masks
  - usage_lookup
  - plain_xavier
  docs/gpus.md:
  - devices
  - runs_per_device
  docs/logs.md:
  - source
  - metric
  - direction
  - base
  - columns.variant
  - .task
  - .seed
  - columns.step
  - pattern
  - study
  - out
  docs/lstm.md:
  - input_gate
  - forget_gate
  - output_gate
  - input_activation
  - output_activation
  - peepholes
  - coupled
  docs/slurm.md:
  - launcher.partition
  - .account
  - launcher.minutes
  - launcher.memory_gb
  - launcher.cpus
  - launcher.gpus
  - launcher.cells_per_job
  - launcher.array_width
  - launcher.wait
  - launcher.setup
  - launcher.sbatch
  docs/tasks.md:
  - path
  - subset
  - tasks
  - think_steps
  - embedding_size
  - validation_fraction
options:
  sweep:
  - study
  - --now
  - only.tasks
  - workers
  - devices
  - runs_per_device
  - dry_run
  - fail_fast
  - launcher
  - timeout
  - stale
  - results_dir
  - --config-dir
  status:
  - study
  - --now
  - only.tasks
  - results_dir
  - --config-dir
  report:
  - study
  - --now
  - source
  - experiment
  - metric
  - direction
  - base
  - columns.variant
  - pattern
  - out
  - results_dir
  - --config-dir
  train:
  - model
  - task
  - optimizer
  - schedule
  - timeout
  - stale
  - results_dir
  - --config-dir
  inspect:
  - run
  - model
  - study
  - example
  - out
  - results_dir
  - --config-dir
  ui:
  - results_dir
  - port
  init:
  - --from
  - --model
  - --schema
groups:
- launcher/local
- launcher/slurm
- model/dnc
- model/dnc_d
- model/dnc_m
- model/dnc_md
- model/dnc_ms
- model/dnc_msd
- model/dnc_s
- model/dnc_sd
- model/lstm
- model/rnn
- model/switched_lstm
- optimizer/adam
- optimizer/rmsprop
- optimizer/sgd
- published/babi_step_50000
- published/babi_table1
- published/repeat_copy_loss_1
- published/repeat_copy_loss_10
- schedule/constant
- schedule/cosine
- schedule/linear
- schedule/stairs
- task/associative_recall
- task/babi
- task/copy
- task/delayed_cue
- task/key_value
- task/key_value_two_way
- task/repeat_copy
run ids:
  babi: 49000f089453
  babi_check: e54640c9ba10
  babi_task1: ca663c9d9559
  confirmation: 91ed1d944def
  ideas: 7910cb972470
  long_lag: b422f2ebe0dd
  lstm_parts: e81eab15873c
  paper: 42c0b0a8b3f1
  quick: ec7dabf9cdf2
  smoke: 7dd5739f6232
  tour: 851d0a7235c7
  unsorted_keys: 2ef4a75174d4
  cell_mask/cell_mask.yaml: 09e411e65e69
  cells/cells.yaml: 0fe597d5e4c2
  departures/departures.yaml: 61c5b34f5014
  digits/digits_cnn.yaml: 13f75d180681
  franke/franke.yaml: a74b70981e83
  minilm/minilm.yaml: 70ac1687b4dc
  script/digits.yaml: ab098a0421fa
  transformer/transformer.yaml: da2b0509fb01
  usage_on_reads/usage_on_reads.yaml: 51b3ca34b413
