"""A trained run as probes, inspection and users' own scripts see it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ablate.config.components import BUILTINS
from ablate.config.goal import Best
from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.runs.folder import BEST, LAST, Reading, RunFolder
from ablate.runs.spec import RunSpec
from ablate.training import build
from ablate.training.attributes import Attributes
from ablate.training.checkpoint import Trained, load_checkpoint, load_trained, with_frozen
from ablate.training.devices import Precision, visiting
from ablate.training.evaluate import Evaluator, split_batches
from ablate.training.network import Network
from ablate.training.runner import CannotResume
from ablate.training.runners import parse_settings
from ablate.training.streams import seed_globals
from ablate.training.targets import prepare

LACKS_BEST = "it did not keep the weights that train.keep=best asks for"


class StoredRun:
    """Implements `ablate.TrainedRun` on weights that a run has kept."""

    def __init__(self, folder: RunFolder, config: RunConfig) -> None:
        self._config = config
        self._checkpoint = _kept_weights(folder, config)
        self._task: Task | None = None
        self.step = self._checkpoint["step"]

    @property
    def config(self) -> Mapping[str, Any]:
        return self._config.model_dump()

    @property
    def device(self) -> torch.device:
        try:
            return build.available_device(self._config.device)
        except InputError:
            return torch.device("cpu")

    def task(self, **options: Any) -> Task:
        if options:
            return build.build_task(self._config, **options)
        if self._task is None:
            self._task = build.build_task(self._config)
        return self._task

    def network(self, *, trained: bool = True, **options: Any) -> Network:
        network = build.build_network(self._config, self.task(), **options)
        if trained:
            network.load_weights(with_frozen(network, self._checkpoint))
            if "attributes" in self._checkpoint and not options:  # Other sizes would not fit.
                Attributes(network).restore(self._checkpoint["attributes"])
        build.choose_backend(network, self._config)
        return network.eval()

    def batches(self, task: Task) -> list[Batch]:
        return list(split_batches(task, "test", self._config.train.batch_size))

    def evaluate(self, network: Any, task: Task) -> dict[str, float]:
        assert isinstance(network, nn.Module)
        with visiting(network, self.device) as device:
            train = self._config.train
            precision = Precision(train.precision, device.type)
            return Evaluator(task, train.batch_size, device, precision).split(network, "test")


def _kept_weights(folder: RunFolder, config: RunConfig) -> Trained:
    """Return the best weights if `config` asks for those or no others are left; else the last."""
    result = folder.read_result()
    has_last, has_best = ((folder / name).exists() for name in (LAST, BEST))
    if has_best and not has_last:
        return load_trained(folder / BEST)
    if result and result.keep == ["none"] and not has_last:
        raise InputError(
            f"{folder.run_id} kept no weights, since train.keep was none. Delete its folder, and "
            "train it with train.keep=last."
        )
    last = load_checkpoint(folder / LAST)
    return last.get("best", last) if config.train.keep == "best" else last


def scored_and_loaded(job: RunSpec, run: StoredRun) -> tuple[int | None, int]:
    """Return the points on the curve of the job's score, and of the weights that `run` holds."""
    stored, goal = job.folder.read(), job.goal
    end = job.judge(stored).steps
    per_epoch = stored.result.steps_per_epoch if stored.result and job.loop.train.epochs else None
    scored = Best(goal, stored.until(end)).step if goal.select else end
    return scored, -(-run.step // (per_epoch or 1))


def load_run(folder: str | Path) -> StoredRun:
    """Open the folder of a run with a built-in model and task, such as `results/runs/<id>`."""
    path = Path(folder).resolve()
    if path.parent.name != "runs" or not path.is_dir():
        raise InputError(f"{folder} is not a run's folder. Give one such as results/runs/<run id>.")
    run_folder = RunFolder(path.parent.parent, path.name)
    config = run_folder.read_config(parse_settings)
    if not isinstance(config, RunConfig):
        raise InputError(f"{path.name} is a script's run. What it saved is in {path / 'work'}.")
    for target in config.targets("model", "task"):
        if target not in BUILTINS:
            raise InputError(
                f"{path.name} uses {target}, and a stored run cannot make ablate import code. "
                "Name the study that it came from: study=path/to/study.yaml, or in Python "
                "ablate.load_model(study)."
            )
    return StoredRun(run_folder, config)


def measure(job: RunSpec, names: Iterable[str]) -> list[Reading]:
    torch.set_num_threads(job.loop.threads)
    subject = StoredRun(job.folder, job.loop)
    scored, loaded = scored_and_loaded(job, subject)
    if job.loop.train.keep == "best" and scored not in (None, loaded):
        raise CannotResume(LACKS_BEST)
    result = job.folder.read_result()
    assert result
    readings = []
    for name in names:
        call = job.probes[name]
        probe, options = prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
        seed_globals("probe")
        values = [(each.name, each.x, float(each.value)) for each in probe(subject, **options)]
        readings.append(Reading(probe=call.key, step=result.steps, values=values))
    return readings
