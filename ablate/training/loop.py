"""Our own training loop, as a runner for the recorder."""

import logging
import sys
from collections.abc import Iterable
from contextlib import closing

import torch

from ablate.config.goal import judge
from ablate.runs.files import Damaged, writing
from ablate.runs.folder import BEST, LAST, Reading, Result
from ablate.runs.hardware import describe_device
from ablate.runs.recorder import Recorder
from ablate.runs.spec import RunSpec
from ablate.training.checkpoint import (
    NotRebuilt,
    Unloadable,
    load_checkpoint,
    require_loadable,
    save_checkpoint,
)
from ablate.training.runner import CannotResume
from ablate.training.step import describe
from ablate.training.trained import LACKS_BEST, measure
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)


class TrainingLoop:
    can_resume = True
    can_probe = True

    def __init__(self, job: RunSpec) -> None:
        self.job = job
        self._path = job.folder / LAST
        self._has_saved = False

    def train(self, recorder: Recorder) -> None:
        before = recorder.result
        trainer = self._resumed(before) if recorder.is_resuming else Trainer(self.job.loop)
        recorder.update(keep=self._wishes(before))
        with closing(trainer.feed):
            self._carry_on(trainer, recorder)

    def _carry_on(self, trainer: Trainer, recorder: Recorder) -> None:
        parameters = list(trainer.network.parameters())
        recorder.ran_on(*describe_device(torch, trainer.device), is_resuming=trainer.step > 0)
        recorder.begin(
            trainer.step,
            trainer.rows,
            parameters=sum(each.numel() for each in parameters),
            trainable_parameters=sum(each.numel() for each in parameters if each.requires_grad),
            backend=trainer.backend,
            optimizer=describe(trainer.stepper.optimizer),
            steps_per_epoch=trainer.feed.steps_per_epoch,
        )
        warm_up = _WarmUp()
        while not recorder.should_stop():
            backend, row = trainer.backend, trainer.advance()
            if trainer.backend != backend:
                recorder.trained_with(trainer.backend)
            recorder.stepped(trainer.step, row, is_warm_up=warm_up.includes(row is not None))
            if recorder.is_save_due():
                recorder.save(lambda: self._save(trainer))
        recorder.save(lambda: self._save(trainer))

    def measure(self, probes: Iterable[str]) -> list[Reading]:
        if self.job.loop.train.keep != "best" or not (self.job.folder / BEST).exists():
            self._require_last(self.job.folder.read_result())
        try:
            return measure(self.job, probes)
        except (Damaged, NotRebuilt) as damage:
            raise CannotResume(str(damage)) from None

    def tidy(self, result: Result) -> None:
        """Another study may share the run, so what any has asked for is kept."""
        wishes, best = self._wishes(result), self.job.folder / BEST
        if wishes == ["last"] or not self._path.exists():
            return
        if "best" in wishes and (trained := load_checkpoint(self._path).get("best")):
            save_checkpoint(best, trained)
        if "last" not in wishes:
            with writing(self._path):
                self._path.unlink()

    def _wishes(self, result: Result) -> list[str]:
        earlier = result.keep or ["last"] * bool(result.steps)
        return sorted({*earlier, self.job.loop.train.keep})

    def _require_last(self, result: Result | None) -> None:
        if result and result.keep and "last" not in result.keep and not self._path.exists():
            raise CannotResume(f"train.keep={result.keep[0]} kept no checkpoint to go on from")

    def _resumed(self, result: Result) -> Trainer:
        self._require_last(result if result.steps else None)
        try:
            checkpoint = load_checkpoint(self._path)
        except (Damaged, Unloadable) as error:
            raise CannotResume(str(error)) from None
        trainer = Trainer(self.job.loop)
        if checkpoint["step"] == 0:
            return trainer
        if result.steps_per_epoch != trainer.feed.steps_per_epoch:
            raise CannotResume("its training data have another length now")
        if not trainer.repeats_its_batches():
            raise CannotResume("its task keeps a place in the data, which no checkpoint holds")
        try:
            trainer.restore(checkpoint)
        except NotRebuilt as error:
            raise CannotResume(str(error).partition(". Restore")[0]) from None
        if lost := checkpoint["attributes"]["lost"] if "attributes" in checkpoint else []:
            log.warning(
                "Warning: %s changed in training, and no checkpoint can hold it. If it matters, "
                "a resumed run differs from an unbroken one; save it in get_extra_state().",
                ", ".join(lost[:3]),
            )
        if judge(trainer.rows, self.job.goal).outcome == "missing":
            trainer.fit_rows_to_budget()
        if trainer.keeps_best and not trainer.has_best():
            raise CannotResume(LACKS_BEST)
        return trainer

    def _save(self, trainer: Trainer) -> None:
        save_checkpoint(self._path, trainer.checkpoint())
        if not self._has_saved:
            self._has_saved = True
            try:
                require_loadable(self._path)
            except Unloadable as error:
                model = self.job.loop.model["_target_"]
                log.warning("Warning: a run of %s cannot resume, since %s.", model, error)


class _WarmUp:
    """Tells the steps that load or compile: the first, the first to evaluate, and any in which
    `torch.compile` made a graph."""

    def __init__(self) -> None:
        self._kinds: set[bool] = set()
        self._graphs = 0

    def includes(self, has_evaluated: bool) -> bool:
        dynamo = sys.modules.get("torch._dynamo.utils")
        graphs = dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
        is_new = has_evaluated not in self._kinds or graphs != self._graphs
        self._kinds.add(has_evaluated)
        self._graphs = graphs
        return is_new
