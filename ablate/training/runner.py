"""`Runner`, the interface to a way of training: ablate's own loop, or a user's script."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from ablate.config.compose import Context, Layer
from ablate.config.goal import Judgement
from ablate.config.run import Settings
from ablate.config.secrets import redact
from ablate.errors import InputError, summarise
from ablate.runs.files import read_tail
from ablate.runs.folder import OUTPUT, Reading, Result, Snapshot
from ablate.runs.inputs import Input
from ablate.runs.recorder import Recorder
from ablate.runs.spec import RunSpec
from ablate.training.project.view import project_of
from ablate.training.stages import own_inputs

# Whether the run will be trained on this machine or on another, or is only being timed.
CheckMode = Literal["here", "elsewhere", "time"]
Overrides = dict[str, Any]

OUT_OF_MEMORY = "it ran out of GPU memory"  # how the summary of such a failure begins
# torch's allocator, then what fails outside it, then JAX and TensorFlow.
MEMORY_ERRORS = re.compile(
    r"torch\.(cuda\.)?OutOfMemoryError|(CUDA|HIP|XPU|MPS backend)( error:)? out of memory"
    r"|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
)
OWN_START = "Give it `train.fork_at: null`, so that it trains from the start."
_LAST_LINES, _TAIL_BYTES = 30, 2**13
_WANTED = re.compile(r"[Tt]ried to allocate ([\d.]+ \w+)")


class CannotResume(Exception):
    """Raised when a run's saved state is unusable, so that it must be trained from scratch."""


class EveryRunFails(InputError):
    """A failure that the sweep's other runs would only repeat."""


class Untrustworthy(EveryRunFails):
    """A run ended well, but its result is wrong, as every other run's would be."""


class Checked(NamedTuple):
    """The result of a preflight check, which builds a run without training it."""

    effective: str  # a digest of the settings, with the defaults of their targets filled in
    seconds_per_step: float | None
    warnings: tuple[str, ...] = ()  # doubts about its score, which its runs store
    data: tuple[tuple[str, str], ...] = ()  # a digest of its task's settings, and one of the data
    outdated: str = ""  # what an earlier release got wrong in such a run
    shapes: tuple[tuple[str, str], ...] = ()  # of its weights by name, if it forks


class Composer(Protocol):
    """Holds merged settings, and makes a run config from them for each seed."""

    settings: dict[str, Any]
    origins: dict[str, Path]  # the folder of the layer that set each key

    def configs(self, seeds: Sequence[int]) -> Iterator[Settings]: ...


class Loader(Protocol):
    """Imports a run's code into a template: a process from which many runs are then forked."""

    @property
    def key(self) -> Hashable:
        """A key of what gets imported. Runs with equal keys can be forked from one process."""

    def data_stamps(self) -> dict[str, str]:
        """Return a stamp per data file that changes with it, since imports may read data."""

    def watching(self) -> AbstractContextManager[object]:
        """Return a context manager that records what is used inside it."""

    def modules(self) -> set[str]:
        """Return the names of the user's modules that the run has imported, or is known to."""

    def import_code(self) -> None:
        """Import the user's modules."""

    def preload(self) -> None:
        """Load the libraries and compiled code that each run would otherwise load for itself."""


class Runner(ABC):
    """Base class that plans, checks and trains the one run that a `RunSpec` describes.

    A subclass's module must import quickly and without torch, since every command asks runners for
    their runs' status. Only `check`, `train`, `measure` and `loader` may run the user's code.
    """

    # What the study's planner needs to know before there is a spec.
    option_section: ClassVar[str]  # where a factor with a bare name, such as `width`, belongs
    sections: ClassVar[Collection[str]]  # what a factor may name outright
    measures_on_test: ClassVar[bool]  # whether a metric without `val_` or `train_` is a test's
    seeds_fail_alike: ClassVar[bool] = False  # If so, one failure holds back the other seeds.

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec

    # Planning

    @staticmethod
    @abstractmethod
    def compose(layers: Sequence[Layer], context: Context) -> Composer:
        """Merge layers of overrides, later ones winning."""

    @staticmethod
    @abstractmethod
    def tasks(
        entries: dict[str, Overrides] | None, base: Overrides, typed: Overrides, context: Context
    ) -> dict[str, Overrides]:
        """Return the setting overrides of each of a study's tasks, by the task's name.

        `entries` and `base` are the study file's `tasks` and `base`; `typed` is the command line.
        """

    @staticmethod
    @abstractmethod
    def names(config: Any) -> tuple[str, str]:
        """Return default (variant, task) names for a run that belongs to no study."""

    @staticmethod
    @abstractmethod
    def run_id(config: Any, cache: dict[object, Any]) -> str:
        """Return the id of the run with these settings. It must never change for them."""

    @abstractmethod
    def planned(self) -> RunSpec:
        """Return the spec with its code fingerprint and its probes' cache keys filled in.

        The planner calls it once for each variant and task, before the spec has its `run_id`.
        """

    def earlier_settings(self) -> Settings | None:
        """Return the settings without those that are added as an answer, if it has any."""
        return None

    def is_repeated_by(self, earlier: Result | None) -> bool:
        """Whether this run would only repeat the `earlier` one, which had `earlier_settings`."""
        return False

    def prepared(self) -> RunSpec:
        """Return the spec to submit, and copy any code that later edits must not change."""
        return self.spec

    # What the run depends on

    @abstractmethod
    def changes(self, result: Result) -> list[Input]:
        """Return the inputs that differ since `result` was trained, each with its present mark."""

    def changed(self, inputs: list[Input]) -> list[Input]:
        """Return those of `inputs`, such as a probe's, that differ now."""
        return project_of(self.spec).changes(own_inputs(self.spec, inputs))

    def release_fault(self, result: Result) -> str:
        """Describe the bug in an older ablate version that invalidates `result`, or return ''."""
        return result.outdated

    def corrections(self, result: Result) -> list[Input]:
        """Return any `release_fault` as a changed input, which makes the run stale."""
        fault = self.release_fault(result)
        return [Input(kind="module", name=fault, mark="corrected")] if fault else []

    def require_same_inputs(self) -> None:  # noqa: B027 - Most runners work on a copy.
        """Raise `InputError` if code or data have changed since the spec was planned."""

    # Reading its folder

    def judge(self, snapshot: Snapshot) -> Judgement:
        """Return the run's outcome, such as solved or diverged, from its stored learning curve."""
        return snapshot.judge(self.spec.goal)

    def is_trained(self, snapshot: Snapshot) -> bool:
        """Whether training has reached an outcome, and the run has been saved up to that step."""
        judgement, result = snapshot.judge(self.spec.goal), snapshot.result
        return judgement.outcome != "missing" and bool(result and result.steps >= judgement.steps)

    @abstractmethod
    def has_saved(self, result: Result) -> bool:
        """Whether an earlier attempt left a checkpoint or other output in the run's folder."""

    # Previewing

    @abstractmethod
    def main_settings(self) -> dict[str, Any]:
        """Return the main hyperparameters by dotted key, for the report's setup section."""

    def telling_settings(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Return the (variant, task) settings that tell this run from others in the `adhoc` report.

        That report covers the runs trained outside any study. None leaves this run out of it.
        """
        return None

    def command(self) -> str:
        """Return the run as its user would type it, or nothing if there is no such command."""
        return ""

    def environment(self) -> Mapping[str, Any]:
        """Return the environment variables that the run's settings give."""
        return {}

    def remarks(self) -> list[str]:
        """Return notes for the report on how the run's settings were interpreted."""
        return []

    def can_check(self) -> bool:
        """Whether `check` has all that it needs, which an earlier stage may have yet to write."""
        return True

    def needs_download(self) -> bool:
        """Whether `check` may download something, which a dry run must not."""
        return False

    def last_lines(self) -> list[str]:
        """Return the last lines that the run printed to its log file."""
        return read_tail(self.spec.folder / OUTPUT, _TAIL_BYTES).splitlines()[-_LAST_LINES:]

    @abstractmethod
    def check(self, mode: CheckMode) -> Checked:
        """Raise `InputError` if the run could not start. Record nothing."""

    # Training

    @staticmethod
    @abstractmethod
    def warm_up() -> None:
        """Import the libraries that all runs of this kind need, before any of them is forked."""

    def loader(self, *, with_probes: bool) -> Loader | None:
        """Return what imports the user's code, or None if that runs in a process of its own."""
        return None

    def take_over(self) -> None:  # noqa: B027 - Our own loop leaves nothing.
        """Tidy up after an attempt that was killed. The caller holds the run's lock."""

    @abstractmethod
    def can_resume(self) -> bool:
        """Whether a run that was broken off can go on. If not, it starts again."""

    @abstractmethod
    def train(self, recorder: Recorder) -> None:
        """Train the run, from its last save if `recorder.is_resuming`, or raise `CannotResume`.

        Call the recorder's `begin`, then `stepped` until `should_stop`, and `save` when due and at
        the end. A runner that learns its curve only at the end calls `recorder.conclude` instead.
        """

    def read_again(self, result: Result) -> bool:
        """Read a finished run's output anew if an earlier release guessed at it. Say if it did."""
        return False

    def measure(self, probes: Iterable[str], result: Result) -> list[Reading]:
        """Run the named probes on what the run last saved."""
        raise InputError(f"Probes cannot load the network of {self.spec.label}. Remove `probes`.")

    def tidy(self, result: Result) -> None:  # noqa: B027 - By default all is kept.
        """Delete files that are no longer needed once the run is trained and probed."""

    @abstractmethod
    def memory_advice(self) -> str:
        """Name the settings to lower when a GPU's memory runs out, as in "Lower ..."."""

    def summarise(self, error: BaseException) -> str:
        """Return a one-line description of `error`, with advice if a GPU ran out of memory."""
        if is_out_of_memory(error):
            return self.out_of_memory(str(error))
        return summarise(error, partial(redact, values=self.spec.config.secret_values()))

    def out_of_memory(self, message: str) -> str:
        """Return the summary of a run whose GPU ran out of memory with this `message`."""
        fix, sharing = self.memory_advice(), self.spec.runs_per_device
        if sharing > 1:
            fix = f"Lower runs_per_device from {sharing}. Or l{fix[1:]}"
        wanted = _WANTED.search(message)
        return f"{OUT_OF_MEMORY}{f', asking for {wanted[1]} more' if wanted else ''}. {fix}"


def require_fit(shapes: Mapping[str, str], base: Mapping[str, str]) -> None:
    """Raise unless a variant has the same weights, by name and shape, as the base it forks from."""
    for name in (name for name in (*shapes, *base) if shapes.get(name) != base.get(name)):
        ours, theirs = (each.get(name, "missing") for each in (shapes, base))
        raise InputError(
            f"its weights do not fit the fork: {name} is {ours}, and {theirs} in the base. "
            + OWN_START
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says that a GPU ran out of memory."""
    printed = f"{type(error).__module__}.{type(error).__name__}: {error}"
    return isinstance(error, RuntimeError) and bool(MEMORY_ERRORS.search(printed))
