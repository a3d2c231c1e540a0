"""The runner of a user's script or function, which runs unchanged in a copy of its folder."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any

import yaml

from ablate.config.compose import Context, Layer
from ablate.config.goal import Judgement, open_goal
from ablate.config.metrics import describe_guess
from ablate.config.run import flatten
from ablate.errors import InputError
from ablate.runs.files import Damaged, digest
from ablate.runs.folder import OUTPUT, WORK, Result, Snapshot
from ablate.runs.identity import run_id
from ablate.runs.inputs import Input
from ablate.runs.recorder import Recorder, Unwatched
from ablate.runs.spec import RunSpec
from ablate.training.project.snapshot import freeze
from ablate.training.runner import Checked, CheckMode, Overrides, Runner
from ablate.training.scripts import process
from ablate.training.scripts.declared import (
    Source,
    may_be_misread,
    misread,
    require_clear_switches,
    turned_off,
)
from ablate.training.scripts.settings import RUNNERS, ScriptComposition, ScriptConfig, describe
from ablate.training.scripts.workspace import ScriptRun
from ablate.training.stages import as_typed, own_inputs, stage_changes

_BY_LOSS = open_goal("train_loss", "min")
_UNREAD = Judgement("missing", 0, None, math.nan)
_BATCH_SIZE = re.compile(r"batch.?size|(^|[-_.])(batch|bs|bsz)$", re.IGNORECASE)


class ScriptRunner(Runner):
    """The `Runner` that runs a user's script or function, then reads the metrics it logged."""

    option_section = "args"
    sections = ("args", "env", *RUNNERS)
    measures_on_test = False
    seeds_fail_alike = True

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.job = ScriptRun(spec)
        self.config = self.job.config

    @staticmethod
    def compose(layers: Sequence[Layer], context: Context) -> ScriptComposition:
        return ScriptComposition(layers, context)

    @staticmethod
    def tasks(
        entries: dict[str, Overrides] | None, base: Overrides, typed: Overrides, context: Context
    ) -> dict[str, Overrides]:
        return entries or {str((base | typed).get("task.metric") or "score"): {}}

    @staticmethod
    def names(config: ScriptConfig) -> tuple[str, str]:
        return config.name, config.goal().metric

    @staticmethod
    def run_id(config: ScriptConfig, cache: dict[object, Any]) -> str:
        # A script gets `1` and `1.0` as different words, so they are hashed apart.
        return run_id([config.name], config.seed, config.curve_settings())

    def planned(self) -> RunSpec:
        if self.spec.probes:
            raise InputError(
                f"Probes cannot load the network of {self.spec.pair}. Remove `probes`."
            )
        return self.spec

    def earlier_settings(self) -> ScriptConfig | None:
        return self.config.model_copy(update={"outputs": []}) if self.config.outputs else None

    def is_repeated_by(self, earlier: Result | None) -> bool:
        if not earlier or not earlier.has_ended:
            return False
        project = self.job.project
        return not any(project.is_output(project.path_of(each.name)) for each in earlier.inputs)

    def prepared(self) -> RunSpec:
        project, secrets = self.job.project, self.config.secret_values()
        key = freeze, project.folder, secrets, *self.config.outputs
        if key not in self.spec.cache:
            self.spec.cache[key] = freeze(project, secrets)
        return replace(self.spec, code_copy=self.spec.cache[key])

    def changes(self, result: Result) -> list[Input]:
        changed = self.job.as_submitted().changes(own_inputs(self.spec, result.inputs))
        return changed + self.corrections(result) + stage_changes(self.spec, result)

    def release_fault(self, result: Result) -> str:
        config = self.config
        if result.outdated or not (config.script and may_be_misread(config)):
            return result.outdated
        if self._is_spelt_as_stored:
            return ""
        with suppress(Damaged):
            if self.has_saved(result):
                stored = self.spec.folder.read_config(ScriptConfig.model_validate)
                assert isinstance(stored, ScriptConfig)
                return misread(stored, config, self._source())
        return ""

    def take_over(self) -> None:
        from ablate.training.scripts.train import take_over

        take_over(self.job)

    def judge(self, snapshot: Snapshot) -> Judgement:
        if not self.spec.is_scored or _never_ran(snapshot):
            by_loss = snapshot.judge(_BY_LOSS)
            if not self.is_trained(snapshot):
                return _UNREAD
            return (
                by_loss if by_loss.outcome == "diverged" else by_loss._replace(outcome="unsolved")
            )
        if self._way_it_was_read(snapshot) not in (None, self.job.way_of_reading):
            return _UNREAD
        judgement, rows = super().judge(snapshot), snapshot.rows
        has_all = all(any(name in row for row in rows) for name in self.job.other_metrics)
        return judgement if has_all or judgement.outcome == "diverged" else _UNREAD

    def is_trained(self, snapshot: Snapshot) -> bool:
        if _never_ran(snapshot):
            return True
        if not self.spec.is_scored:  # Whatever it logged, later stages can go on from it.
            result = snapshot.result
            return bool(result and result.has_ended and result.state in ("stopped", "diverged"))
        is_read = self._way_it_was_read(snapshot) and self.judge(snapshot).outcome != "missing"
        return bool(is_read) and super().is_trained(snapshot)

    def has_saved(self, result: Result) -> bool:
        return result.has_ended or (self.spec.folder / WORK).exists()

    def main_settings(self) -> dict[str, Any]:
        # `env` is left out, since it may hold a token.
        given = self.config.model_dump(include={*RUNNERS, "args"}, exclude_defaults=True)
        return {key: value for key, value in flatten(given).items() if "seed" not in key.lower()}

    def command(self) -> str:
        return as_typed(describe(self.config))

    def environment(self) -> Mapping[str, Any]:
        return self.config.env

    def remarks(self) -> list[str]:
        goal, is_guess = self.spec.goal, self.config.task.direction is None
        return [describe_guess(goal.metric, goal.direction, "task.direction")] * is_guess

    def last_lines(self) -> list[str]:
        return process.last_lines(self.spec.folder / OUTPUT)

    def check(self, mode: CheckMode) -> Checked:
        from ablate.training.scripts.train import require_startable

        require_startable(self.job, is_here=mode != "elsewhere")
        passed = [self.command()]
        if self.config.script:
            require_clear_switches(self.config, self._source())
            passed += turned_off(self.config, self._source())
        return Checked(digest(self.config.curve_settings() | {"args": passed}), None)

    @staticmethod
    def warm_up() -> None:
        import_module("ablate.training.scripts.train")

    def can_resume(self) -> bool:
        result = self.spec.folder.read_result()
        return self.config.resume_args is not None or bool(result and result.has_ended)

    def train(self, recorder: Recorder) -> None:
        from ablate.training.scripts.stages import EarlierStage, Evaluation
        from ablate.training.scripts.train import ScriptTraining

        kind = ScriptTraining if self.spec.is_scored else EarlierStage
        kind = Evaluation if self.spec.stage == "after" else kind
        kind(self.job, self.out_of_memory).train(recorder)

    def read_again(self, result: Result) -> bool:
        # An earlier release quoted no line.
        if not result.has_ended or result.quote or not self.spec.is_scored:
            return False
        from ablate.training.scripts.train import ScriptTraining

        training = ScriptTraining(self.job, self.out_of_memory)
        with self.spec.folder.claim() as is_ours:
            if is_read := is_ours and training.was_misread(result):
                training.train(Recorder(self.spec, result, Unwatched(), self.require_same_inputs))
        return is_read

    def memory_advice(self) -> str:
        names = [f"args.{name}" for name in self.config.args if _BATCH_SIZE.search(name)]
        return f"Lower {' or '.join(names) or 'its batch size'}."

    @cached_property
    def _is_spelt_as_stored(self) -> bool:
        """Whether config.yaml has the same `as_typed`. Parsing it would take a millisecond."""
        spelt = self.config.as_typed
        if (key := ("as_typed", repr(spelt))) not in self.spec.cache:
            text = yaml.safe_dump({"as_typed": spelt}, sort_keys=False, allow_unicode=True)
            self.spec.cache[key] = re.compile(b"\n" + re.escape(text.encode()) + b"(?! )")
        return bool(self.spec.cache[key].search(self.spec.folder.read_file("config.yaml")))

    def _source(self) -> Source:
        """Return the script's source, which says what options it declares."""
        key = Source, str(self.config.script), self.job.project.folder
        if key not in self.spec.cache:
            self.spec.cache[key] = Source(*key[1:])
        return self.spec.cache[key]  # type: ignore[no-any-return]

    def _way_it_was_read(self, snapshot: Snapshot) -> str | None:
        return snapshot.result.read_by.get(self.spec.goal.metric) if snapshot.result else None


def _never_ran(run: Snapshot) -> bool:
    """Whether the run counts as diverged because the stage before it did."""
    return bool(run.result and run.result.state == "diverged" and not run.result.has_ended)
