"""What the checks before training find: faults that refuse a run, and doubts that it carries."""

from collections.abc import Collection

from ablate.config.components import BUILTINS, traits
from ablate.config.edits import canonical
from ablate.config.goal import Goal
from ablate.config.run import Fault, RunConfig
from ablate.errors import InputError
from ablate.runs.folder import Result
from ablate.runs.spec import RunSpec

_UNCHECKED = (
    "An earlier ablate turned x + branch(x) into x + x where it removed a branch. Sweep the study "
    "to check for that, which trains nothing again."
)


class Doubts:
    """Collects a run's warnings, and refuses each fault that `train.allow` does not name."""

    def __init__(self, allowed: Collection[Fault] = ()) -> None:
        self.warnings: list[str] = []
        self._allowed = allowed

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def refuse(self, fault: Fault, cause: str, fix: str) -> None:
        """Raise `InputError` for `cause`, or keep it as a warning if the study allows `fault`."""
        if fault not in self._allowed:
            consent = f"If it is meant, set train.allow=[{','.join([*self._allowed, fault])}]."
            raise InputError(f"{cause} {fix} {consent}")
        self.warn(f"{cause} The study allows that.")


def counts_loss(goal: Goal) -> bool:
    """Return whether a run's score, or where it stops, depends on the loss of an evaluation."""
    return not {"loss", "val_loss"}.isdisjoint(goal.metrics)


def needs_check(spec: RunSpec, result: Result | None) -> bool:
    """Return whether an earlier release trained the run, and only a check can tell if rightly.

    It may have doubled the input of a removed branch, or weighted the batches of a loss wrongly.
    """
    config = spec.config
    if not (isinstance(config, RunConfig) and result and result.steps) or result.is_checked:
        return False
    named = (config.task.get(option) for option in traits(config.task).loss_options)
    is_known = config.task["_target_"] in BUILTINS or any(
        isinstance(loss, str) and loss != "model" for loss in named
    )
    weighs = counts_loss(spec.goal) or config.train.accumulate > 1
    return "remove" in canonical(config.edits) or (weighs and not is_known)


def warnings_of(spec: RunSpec, result: Result) -> list[str]:
    """Return a run's warnings for the report, with one more if its removals were never checked."""
    removes = isinstance(spec.config, RunConfig) and "remove" in canonical(spec.config.edits)
    return [*result.warnings, *[_UNCHECKED] * (removes and needs_check(spec, result))]
