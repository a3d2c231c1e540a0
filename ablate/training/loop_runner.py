"""The runner of our own training loop. Torch is imported only once a run is built."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ablate.config import edits
from ablate.config.components import (
    declarations,
    downloads,
    file_options,
    model_label,
    short_name,
)
from ablate.config.compose import Composition, Context, Layer
from ablate.config.goal import Judgement, require_metric
from ablate.config.run import GROUPS, RunConfig, flatten
from ablate.config.stages import BEFORE_FOLDER
from ablate.errors import InputError, suggest
from ablate.runs.files import digest
from ablate.runs.fingerprint import differences
from ablate.runs.folder import LAST, Reading, Result, Snapshot
from ablate.runs.identity import DataFile, RunNamer, data_files
from ablate.runs.inputs import CHANGED, NOT_FOUND, Input
from ablate.runs.recorder import Recorder, new_result
from ablate.runs.spec import RunSpec
from ablate.training.project.snapshot import materialise
from ablate.training.project.view import project_of
from ablate.training.runner import Checked, CheckMode, Loader, Overrides, Runner
from ablate.training.stages import require_files, stage_changes, with_before_dir
from ablate.training.variants import reseeded

_IMPORTS_UNKNOWN = "it did not record which of your modules the run imported"


class LoopRunner(Runner):
    """The `Runner` that trains a configured model on a task with ablate's own training loop."""

    option_section = "model"
    sections = RunConfig.model_fields
    measures_on_test = True

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.config, RunConfig)
        self.config = spec.config
        self._stamps: list[tuple[DataFile, str]] | None = None

    @staticmethod
    def compose(layers: Sequence[Layer], context: Context) -> Composition:
        return Composition(layers, context)

    @staticmethod
    def tasks(
        entries: dict[str, Overrides] | None, base: Overrides, typed: Overrides, context: Context
    ) -> dict[str, Overrides]:
        task, known = base.get("task"), context.groups.names("task")
        if entries is None and task is not None:
            return {short_name(task) if isinstance(task, dict) else str(task): {}}
        if not entries:
            raise InputError("The grid is empty: the study has no task. Add `tasks: [copy]`, say.")
        for name, overrides in entries.items():
            if "task" not in overrides and task is None:
                if name not in known:
                    hint = suggest(name, known)
                    raise InputError(f"The entry {name} under `tasks` sets no `task`. {hint}")
                overrides["task"] = name
        return entries

    @staticmethod
    def names(config: RunConfig) -> tuple[str, str]:
        return model_label(config.model), short_name(config.task)

    @staticmethod
    def run_id(config: RunConfig, cache: dict[object, Any]) -> str:
        namer: RunNamer = cache.setdefault(RunNamer, RunNamer())
        return namer.run_id(config)

    def planned(self) -> RunSpec:
        spec, probes = self.spec, self.spec.probes
        if self.config.keeps_best():  # Its probes read other weights than the last, if it has them.
            weights = [spec.goal.select, spec.goal.select_direction]
            takes_last = self.config.train.keep != "best"
            probes = {
                name: p._replace(key=digest([p.key, weights]), last_key=p.key * takes_last)
                for name, p in probes.items()
            }
        if spec.overlay:  # From here on, the folder with this variant's code is the code's folder.
            spec = replace(spec, code_dir=materialise(project_of(spec)), origin=spec.code_dir)
        return replace(spec, fingerprint=spec.code.of_run(self.config), probes=probes)

    def changes(self, result: Result) -> list[Input]:
        planned = self.spec.fingerprint
        stored = {each.name: each.mark for each in result.inputs if each.kind == "module"}
        marks = {name: planned.get(name, NOT_FOUND) for name in differences(stored, planned)}
        modules = [Input(kind="module", name=name, mark=mark) for name, mark in marks.items()]
        others = [e for e in result.inputs if e.kind != "module" and e.module not in stored]
        return (
            modules
            + self.changed(others)
            + self.corrections(result)
            + stage_changes(self.spec, result)
        )

    def release_fault(self, result: Result) -> str:
        if not result.knows_imports and result.steps > 0:
            packages = {target.partition(".")[0] for target in self.config.targets(*GROUPS)}
            if packages - {"ablate", "torch"}:
                return _IMPORTS_UNKNOWN
        return result.outdated

    def require_same_inputs(self) -> None:
        self.spec.code.require_unchanged(self.spec.fingerprint, self.config)
        if self._stamps is None:  # The id covers the data's content, and then stamps suffice.
            self._stamps = [(data, data.stamp()) for data in data_files(self.config)]
            # An earlier release counted a run's secrets in its id.
            ids = map(RunNamer().run_id, (self.config, self.config.revealed()))
            if self._stamps and not any(map(self.spec.run_id.startswith, ids)):
                raise _data_changed(" or ".join(d.path for d, _ in self._stamps if d.path))
        else:
            for data, stamp in self._stamps:
                if data.stamp() != stamp:
                    raise _data_changed(str(data.path))

    def judge(self, snapshot: Snapshot) -> Judgement:
        first = snapshot.rows[0] if snapshot.rows else {}
        # A run that diverged before its first evaluation has no metrics.
        if "loss" in first and self.spec.is_scored:
            require_metric(self.spec.goal, first, self.spec.tuned_by)
        return super().judge(snapshot)

    def has_saved(self, result: Result) -> bool:
        return result.steps > 0 or (self.spec.folder / LAST).exists()

    def main_settings(self) -> dict[str, Any]:
        config = self.config
        settings: dict[str, Any] = {"model": config.model}
        for group in ("optimizer", "schedule"):
            settings[group] = getattr(config, group)
            settings |= flatten(config.options(group), f"{group}.")
        budget = "epochs" if config.train.epochs else "steps"
        train = config.train.model_dump(include={budget, "batch_size", "clip_norm"})
        train |= config.train.model_dump(
            include={"accumulate", "precision", "patience", "fork_at"}, exclude_defaults=True
        )
        return settings | {f"train.{k}": value for k, value in train.items() if value is not None}

    def telling_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        config = self.config
        task = config.options("task")
        for name in file_options(config.task):
            task[name] = task[name] and Path(task[name]).name
        variant = {name: getattr(config.train, name) for name in config.train.shaping_curve()}
        del variant["eval_every"]  # part of the goal, and so of the task's name
        for group in (group for group in GROUPS if group != "task"):
            variant[group] = short_name(getattr(config, group))
            variant |= flatten(config.options(group), "" if group == "model" else f"{group}.")
        variant["edits"] = edits.label(config.edits)
        # A letter says that a switch is on, but not how far, as for a rate of dropout.
        for key in declarations(config.model).letters:
            if not isinstance(variant.get(key), float):
                variant.pop(key, None)
        return variant, flatten(task) | self.spec.goal.model_dump()

    def can_check(self) -> bool:
        before = self.spec.given.get(BEFORE_FOLDER)
        if not before or with_before_dir(self.spec) == self.config:
            return True
        result = before.folder.read().result
        return bool(result and result.state == "stopped" and before.mark())

    def needs_download(self) -> bool:
        return downloads(self.config.model) or downloads(self.config.task)

    def check(self, mode: CheckMode) -> Checked:
        from ablate.training.preflight import preflight

        self.spec.code.require_unchanged(self.spec.fingerprint, self.config)
        require_files(self.spec, BEFORE_FOLDER)
        return preflight(with_before_dir(self.spec), self.spec.probes, mode, self.spec.is_scored)

    @staticmethod
    def warm_up() -> None:
        import_module("ablate.training.loading").load_libraries()

    def loader(self, *, with_probes: bool) -> Loader:
        from ablate.training.loading import CodeLoader

        return CodeLoader(self.spec, self.config, with_probes=with_probes)

    def can_resume(self) -> bool:
        return True

    def train(self, recorder: Recorder) -> None:
        from ablate.training.loop import TrainingLoop
        from ablate.training.tracking import Tracking, watch_of

        result = recorder.result
        if fault := self.release_fault(result):  # Training on does not put the earlier steps right.
            recorder.update(outdated=fault)
        if not recorder.is_resuming or not result.steps:
            recorder.update(inputs=new_result(self.spec).inputs, knows_imports=True)
        elif {each.label for each in self.changes(result)} - {fault}:
            # No one version of the inputs gives this curve, so it stays stale under either.
            mixed = Input(kind="module", name="the code in mid-run", mark=CHANGED)
            recorder.update(inputs=[*dict.fromkeys([*result.inputs, mixed])])
        with Tracking(self.spec, self.config) as tracking, reseeded(self.config, "run"):
            watch_of(self.spec).guard.read_only = [str(s.output) for s in self.spec.given.values()]
            recorder.findings = lambda: tracking.fields(recorder.result)
            TrainingLoop(self.spec).train(recorder)

    def measure(self, probes: Iterable[str], result: Result) -> list[Reading]:
        from ablate.training.loop import TrainingLoop
        from ablate.training.tracking import Tracking

        with Tracking(self.spec, self.config) as tracking, reseeded(self.config, "run"):
            readings = TrainingLoop(self.spec).measure(probes, result)
            inputs = tracking.beyond(result.inputs)
        return [each.model_copy(update={"inputs": inputs}) for each in readings]

    def tidy(self, result: Result) -> None:
        from ablate.training.loop import TrainingLoop

        TrainingLoop(self.spec).tidy(result)

    def memory_advice(self) -> str:
        fix = "Lower train.batch_size, and raise train.accumulate to keep the effective batch"
        is_halved = self.config.train.precision != "float32"
        return f"{fix}." if is_halved else f"{fix}; or set train.precision=bfloat16."


def _data_changed(path: str) -> InputError:
    return InputError(f"The data in {path} changed after this began. Start it again.")
