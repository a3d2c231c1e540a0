"""Reading the curve of a script that is one stage of several."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ablate.config.goal import LOSSES, BestEvaluation, Goal, open_goal
from ablate.config.stages import RUN_FOLDER
from ablate.errors import InputError, naming
from ablate.logs import Curve, MetricNotFound, PrintedLines, Question
from ablate.logs.curves import Trace
from ablate.runs.folder import OUTPUT, Snapshot
from ablate.runs.recorder import Recorder
from ablate.runs.spec import RunSpec
from ablate.training.scripts import process
from ablate.training.scripts.metrics import find_curve
from ablate.training.scripts.train import ScriptTraining
from ablate.training.scripts.workspace import ScriptRun, Workspace
from ablate.training.stages import require_files

_BESIDE = ("select", "x", "at", "window")  # what a goal may need of other metrics than its own


class EarlierStage(ScriptTraining):
    """A script that later stages go on from. It need not log anything."""

    def read(self, workspace: Workspace, printed: PrintedLines) -> Curve:
        for goal in (self.job.goal, *map(_plain, LOSSES)):
            with suppress(InputError):
                return _logged(self.job.spec, goal)
        return Curve({}, "step", "")


class Evaluation(ScriptTraining):
    """An `after`. Its curve has its own metrics, and those of the training that it lacks."""

    def train(self, recorder: Recorder) -> None:
        try:
            super().train(recorder)
        except InputError as error:
            if not recorder.result.has_ended:  # A missing file may be why the script failed.
                with naming(str(error).removesuffix(".")):
                    require_files(self.job.spec, RUN_FOLDER)
            raise

    def read(self, workspace: Workspace, printed: PrintedLines) -> Curve:
        spec, goal = self.job.spec, self.job.goal
        require_files(spec, RUN_FOLDER)  # Only now, since it may name a file that it is to write.
        training = _stored(spec.training.folder.read())
        needed = self.job.other_metrics
        try:
            curve = _logged(spec, goal.model_copy(update=dict.fromkeys(_BESIDE)))
        except MetricNotFound as error:
            curve = self._of_training(goal, error)
        others = {k: v for k, v in training.metrics.items() if k not in curve.metrics}
        for name in (name for name in needed if name not in curve.metrics):
            try:
                others |= {name: _logged(spec, _plain(name)).metrics[name]}
            except MetricNotFound as error:
                others |= {name: self._of_training(_plain(name), error).metrics[name]}
        if all(len(each.steps) == 1 for each in curve.metrics.values()) and training.metrics:
            # It scores one model: the last, or the one that `task.select` picks.
            whole = Curve(others or training.metrics, training.unit, "")
            best = BestEvaluation(goal, whole.rows).step
            at = np.array([whole.rows[-1]["step"] if best is None else best], np.int64)
            moved = {name: Trace(at, each.values) for name, each in curve.metrics.items()}
            curve = replace(curve, metrics=moved, unit=training.unit)
        elif curve.unit != training.unit:
            others = {name: others[name] for name in needed if name in others}
        return replace(curve, metrics=curve.metrics | others)

    def _of_training(self, goal: Goal, error: MetricNotFound) -> Curve:
        """Return the training's curve of a metric that the evaluation's `error` says it lacks."""
        if isinstance(error, Question):
            raise error
        training = self.job.spec.training
        stored = _stored(training.folder.read())
        is_whole = process.whole_output(training.folder / OUTPUT) is not None
        try:
            if is_whole and not training.config.has_network:
                curve = _logged(training, goal)
            elif goal.metric in stored.metrics:
                curve = replace(stored, metrics={goal.metric: stored.metrics[goal.metric]})
            else:
                raise MetricNotFound.among(goal.metric, {"its curve": list(stored.metrics)})
        except Question:
            raise
        except MetricNotFound as other:
            raise MetricNotFound(f"{error} In training: {other}") from None
        cite, start = curve.cite, "the training's "
        return replace(
            curve, origin=start + curve.origin, cite=cite and (lambda n: start + cite(n))
        )


def _plain(metric: str) -> Goal:
    return open_goal(metric, "min")


def _logged(spec: RunSpec, goal: Goal) -> Curve:
    """Return the curve of the goal's metric in what a script that has ended wrote and printed."""
    job = ScriptRun(replace(spec, goal=goal, tuned_by=None))
    printed = PrintedLines(job.config.read.pattern)
    log = job.folder / OUTPUT
    printed.feed(process.whole_output(log) or "")
    return find_curve(job, Workspace(job), printed)


def _stored(run: Snapshot) -> Curve:
    traces = {}
    for name in dict.fromkeys(name for row in run.rows for name in row if name != "step"):
        steps, values = zip(*((r["step"], r[name]) for r in run.rows if name in r), strict=True)
        traces[name] = Trace(np.array(steps, np.int64), np.array(values))
    return Curve(traces, run.result.unit if run.result else "step", "metrics.jsonl")
