"""Our own training loop: steps, checkpoints and resuming."""

import logging
import sys
from collections.abc import Iterable
from contextlib import closing
from functools import partial

import torch

from ablate.config.goal import judge
from ablate.errors import InputError
from ablate.runs.files import Damaged, writing
from ablate.runs.folder import BEST, LAST, Reading, Result
from ablate.runs.git import git_commit
from ablate.runs.hardware import describe_device
from ablate.runs.recorder import Recorder, versions
from ablate.runs.spec import ProbeCall, RunSpec
from ablate.training.checkpoint import (
    Checkpoint,
    NotRebuilt,
    Unloadable,
    has_moved_frozen,
    load_checkpoint,
    require_loadable,
    save_checkpoint,
)
from ablate.training.checks.splits import require_same_data
from ablate.training.determinism import deterministic
from ablate.training.doubts import Doubts
from ablate.training.fork import Trunk, fork
from ablate.training.runner import CannotResume
from ablate.training.stages import with_before_dir
from ablate.training.step import describe
from ablate.training.streams import seed_globals
from ablate.training.targets import prepare
from ablate.training.trained import StoredRun
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_LACKS_BEST = "it did not keep the weights that train.keep=best asks for"


class TrainingLoop:
    """Trains one run with checkpoints, runs its probes, and deletes unwanted weights."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.config = spec, with_before_dir(spec)
        self._trunk: Trunk | None = None  # if variants go on from this run
        self._path = spec.folder / LAST
        self._has_saved = False
        self._doubts = Doubts(self.config.train.allow)

    def train(self, recorder: Recorder) -> None:
        """Train until the recorder says to stop, from the checkpoint if there is one."""
        before = recorder.result
        with deterministic(self.config, self._doubts.warn):
            trainer = self._resumed(before) if recorder.is_resuming else self._built()
            earlier = before.warnings if trainer.step else []
            if not trainer.step and (trunk := self.spec.before) and trunk.stage == "fork":
                self._fork(trainer, trunk, recorder)
        warnings = dict.fromkeys([*earlier, *self.spec.warnings, *self._doubts.warnings])
        recorder.update(keep=self._wishes(before), warnings=list(warnings), is_checked=True)
        # Anew, since a model may change torch's flags as it is built.
        with closing(trainer.feed), deterministic(self.config, partial(_warn, recorder)):
            self._carry_on(trainer, recorder)

    def _fork(self, trainer: Trainer, trunk: RunSpec, recorder: Recorder) -> None:
        try:
            saved, result = load_checkpoint(trunk.folder / LAST), trunk.folder.read_result()
        except Damaged as damage:
            raise InputError(
                f"{damage}. Delete its folder, and the fork is trained again."
            ) from None
        assert result
        if (lost := _lost(saved)) and "lost_state" not in self.config.train.allow:
            raise InputError(f"it cannot fork, since {lost}. Save it in get_extra_state().")
        fork(trainer, saved, with_before_dir(trunk), result, self._doubts)
        recorder.inherit(result)

    def _carry_on(self, trainer: Trainer, recorder: Recorder) -> None:
        train, per_epoch = self.config.train, trainer.feed.steps_per_epoch
        parameters = list(trainer.network.parameters())
        recorder.ran_on(*describe_device(torch, trainer.device), is_resuming=trainer.step > 0)
        recorder.begin(
            trainer.step,
            trainer.rows,
            parameters=sum(each.numel() for each in parameters),
            trainable_parameters=trainer.trainable,
            backend=trainer.backend,
            optimizer=describe(trainer.stepper.optimizer),
            steps_per_epoch=per_epoch,
            steps_per_unit=per_epoch if per_epoch and train.epochs else 1,
            versions=versions(self.config),
            git_commit=git_commit(self.spec.origin or self.spec.code_dir),
        )
        warm_up = _WarmUp()
        while not recorder.should_stop():
            backend, row = trainer.backend, trainer.advance()
            if trainer.backend != backend:
                recorder.trained_with(trainer.backend)
            recorder.stepped(trainer.step, row, is_warm_up=warm_up.includes(row is not None))
            if recorder.is_save_due(train.checkpoint_seconds):
                recorder.save(lambda: self._save(trainer))
        recorder.save(lambda: self._save(trainer))

    def measure(self, probes: Iterable[str], result: Result) -> list[Reading]:
        """Run the named probes on the run's saved weights, the scored ones if it has them."""
        spec, wants_best = self.spec, self.config.train.keep == "best"
        if not wants_best or not (spec.folder / BEST).exists():
            self._require_last(result)
        torch.set_num_threads(self.config.threads)
        try:
            subject = StoredRun(spec.folder, self.config)
            scored, loaded = subject.scored_and_loaded(spec.goal)
            if wants_best and scored not in (None, loaded):
                raise CannotResume(_LACKS_BEST)
            with deterministic(self.config, partial(log.warning, "Warning: %s")):
                values = {name: _probe(subject, name, spec.probes[name]) for name in probes}
        except (Damaged, NotRebuilt) as damage:
            raise CannotResume(str(damage)) from None
        is_scored = scored in (None, loaded)
        keys = {n: p.key if is_scored else p.last_key or p.key for n, p in spec.probes.items()}
        return [
            Reading(probe=keys[name], step=result.steps, values=each)
            for name, each in values.items()
        ]

    def tidy(self, result: Result) -> None:
        """Delete the saved weights that no study using this run asks for in `train.keep`."""
        wishes, best = self._wishes(result), self.spec.folder / BEST
        if wishes == ["last"] or not self._path.exists():
            return
        if "best" in wishes and (trained := load_checkpoint(self._path).get("best")):
            save_checkpoint(best, trained)
        if "last" not in wishes:
            with writing(self._path):
                self._path.unlink()

    def _wishes(self, result: Result) -> list[str]:
        earlier = result.keep or ["last"] * bool(result.steps)
        return sorted({*earlier, self.config.train.kept_file})

    def _require_last(self, result: Result | None) -> None:
        if result and result.keep and "last" not in result.keep and not self._path.exists():
            raise CannotResume(f"train.keep={result.keep[0]} kept no checkpoint to go on from")

    def _built(self) -> Trainer:
        trainer = Trainer(self.config, is_scored=self.spec.is_scored)
        self._trunk = Trunk(trainer) if self.config.train.is_trunk else None
        require_same_data(trainer, self.spec.data)
        return trainer

    def _resumed(self, result: Result) -> Trainer:
        self._require_last(result if result.steps else None)
        try:
            checkpoint = load_checkpoint(self._path)
        except (Damaged, Unloadable) as error:
            raise CannotResume(str(error)) from None
        trainer = self._built()
        if checkpoint["step"] == 0:
            return trainer
        if result.steps_per_epoch != trainer.feed.steps_per_epoch:
            raise CannotResume("its training data have another length now")
        if not trainer.repeats_its_batches():
            raise CannotResume("its task keeps a place in the data, which no checkpoint holds")
        self._require_whole_state(trainer, checkpoint)
        try:
            trainer.restore(checkpoint)
        except NotRebuilt as error:
            raise CannotResume(str(error).partition(". Restore")[0]) from None
        if judge(trainer.rows, self.spec.goal).outcome == "missing":
            trainer.fit_rows_to_budget()
        if self.config.train.keep == "best" and not trainer.has_best():
            raise CannotResume(_LACKS_BEST)
        return trainer

    def _require_whole_state(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        """Raise `CannotResume` if a resumed run might differ from an unbroken one."""
        if lost := _lost(checkpoint):
            if "lost_state" not in self.config.train.allow:
                raise CannotResume(lost)
            self._doubts.warn(f"The run was resumed, though {lost}.")
        if "modes" not in checkpoint and has_moved_frozen(trainer.network, checkpoint):
            raise CannotResume("an earlier ablate did not record which weights it had unfrozen")

    def _save(self, trainer: Trainer) -> None:
        checkpoint = trainer.checkpoint()
        if self._trunk:
            checkpoint["origin"] = self._trunk.origin()
        save_checkpoint(self._path, checkpoint)
        if self._has_saved:
            return
        self._has_saved, allowed = True, self.config.train.allow
        cause = "" if "lost_state" in allowed else _lost(checkpoint)
        if cause:
            cause += ". Save it in get_extra_state(), or if it does not matter to training, set "
            cause += f"train.allow=[{','.join([*allowed, 'lost_state'])}]"
        try:
            require_loadable(self._path)
        except Unloadable as error:
            cause = str(error)
        if cause:
            model = self.config.model["_target_"]
            log.warning("Warning: a run of %s cannot resume, since %s.", model, cause)


def _warn(recorder: Recorder, text: str) -> None:
    """Add a warning to the run's result, unless an earlier attempt has."""
    if text not in recorder.result.warnings:
        log.warning("Warning: %s", text)
        recorder.update(warnings=[*recorder.result.warnings, text])


def _lost(checkpoint: Checkpoint) -> str:
    """Name the state that changed in training and is not in the checkpoint, or return ''."""
    names = ", ".join(checkpoint["attributes"]["lost"][:3]) if "attributes" in checkpoint else ""
    return names and f"{names} changed in training, which no checkpoint can hold"


def _probe(subject: StoredRun, name: str, call: ProbeCall) -> list[tuple[str, float | None, float]]:
    probe, options = prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
    seed_globals("probe")
    return [(each.name, each.x, float(each.value)) for each in probe(subject, **options)]


class _WarmUp:
    """Tells which steps load or compile code, and so are not typical of a run's speed.

    They are the first, the first to evaluate, and any in which `torch.compile` made a graph.
    """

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
