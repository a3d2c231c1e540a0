"""`RunSpec`: all that is needed to train one run, as a plain value that JSON can hold."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from ablate.config.goal import Goal
from ablate.config.options import Stale
from ablate.config.run import ParseSettings, Settings
from ablate.config.stages import BEFORE_FOLDER, RUN_FOLDER
from ablate.runs.files import FORMAT_VERSION, digest, refuse_newer
from ablate.runs.fingerprint import Fingerprint, Fingerprinter
from ablate.runs.folder import WORK, RunFolder, curve_digest

# These keys mark what JSON cannot hold: a mapping with keys that are not text, and bytes.
_PAIRS, _BYTES = "<pairs>", "<bytes>"
STAND_INS = "stand-ins"  # in a spec's cache: by a stage's id, that of the run which stands for it


class ProbeCall(NamedTuple):
    """One probe to run on the trained model."""

    key: str  # a digest of its settings and code, under which its readings are stored
    target: str
    options: dict[str, Any]
    last_key: str = ""  # that of its readings of the last weights, if it takes those in a pinch


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """What to train, how to score it, and where to record it.

    A spec is the same for every kind of run. `training.runners.runner_for` finds the code that
    trains it, and `training.status.status` says how far it has come.
    """

    variant: str
    task: str
    run_id: str
    config: Settings
    goal: Goal
    results_dir: Path
    code_dir: Path  # where the user's modules lie, and relative paths start
    origin: Path | None = None  # the user's folder, if `code_dir` is a variant's own copy of it
    code_copy: Path | None = None  # the copy of that code to run, if the runner has made one
    study_file: Path | None = None
    generated: dict[str, str] = field(default_factory=dict)  # a notebook's functions, by file name
    # The files in which its code differs from the user's working tree, by their path in the
    # repository: where each one's content lies, or None if this code lacks the file.
    overlay: dict[str, str | None] = field(default_factory=dict)
    revision: dict[str, Any] = field(default_factory=dict)  # the commits that give the overlay
    aside: str = ""  # the folder in `set-aside/` that holds it as its present inputs gave it
    fingerprint: Fingerprint = field(default_factory=dict)  # of the code when it was planned
    probes: dict[str, ProbeCall] = field(default_factory=dict)
    tuned_by: str | None = None  # the metric that judges it, if it is a trial
    warnings: list[str] = field(default_factory=list)  # of the check before training
    data: dict[str, str] = field(default_factory=dict)  # the digests that that check took
    follows: "RunSpec | None" = None  # the stage that it goes on from, as it was planned
    stage: str = ""  # such as `before`, `fork` or `after`; empty for a run's own training
    is_scored: bool = True  # False if a later stage gives the study's score
    stale: Stale = "ask"
    timeout: float | None = None  # in seconds
    runs_per_device: int = 1
    sweep_id: str = ""  # differs from one command to the next
    # No part of the value: what this process has read of the user's files, for a whole command.
    cache: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def seed(self) -> int:
        return self.config.seed

    @property
    def key(self) -> tuple[str, str, int]:
        """The (variant, task, seed) that identifies this run within its study."""
        return self.variant, self.task, self.config.seed

    @property
    def pair(self) -> str:
        return f"{self.variant} on {self.task}" + f" ({self.stage})" * bool(self.stage)

    @property
    def label(self) -> str:
        return f"{self.pair}, seed {self.seed}"

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.results_dir, self.run_id, self.aside)

    @property
    def before(self) -> "RunSpec | None":
        """The run that must be done first: `follows`, or one of other code that did the same."""
        found = self.follows and self.cache.get(STAND_INS, {}).get(self.follows.run_id)
        return (
            replace(self.follows, run_id=found, aside="")
            if self.follows and found
            else self.follows
        )

    @property
    def chain(self) -> list["RunSpec"]:
        """The run's stages in their order, ending with itself."""
        return [*before.chain, self] if (before := self.before) else [self]

    @property
    def training(self) -> "RunSpec":
        """The run that trains the scored model: this one, unless it is an `after`."""
        return (self.stage == "after" and self.before) or self

    @property
    def output(self) -> Path:
        """The folder in which later stages find what this run wrote."""
        return (self.folder.path if self.config.has_network else self.folder / WORK).resolve()

    @property
    def given(self) -> dict[str, "RunSpec"]:
        """The stages whose output it may read, by their folders in a script's working folder."""
        given = {RUN_FOLDER: self.training} if self.stage == "after" else {}
        before = self.training.before
        before = before.before if before and before.stage == "fork" else before
        return given | ({BEFORE_FOLDER: before} if before else {})

    def mark(self) -> str:
        """Return what tells this run's stored training from another, or "" if it has none."""
        run = self.folder.read()
        if not self.config.has_network:  # Its curve changes when it is read another way.
            has_ended = run.result and (run.result.has_ended or run.result.state == "diverged")
            return digest(run.result.seconds) if run.result and has_ended else ""
        # A longer study may train it on. A fork is used as it is, however it is scored.
        rows = run.rows if self.stage == "fork" else run.until(run.judge(self.goal).steps)
        return curve_digest(rows) if rows else ""

    @property
    def code(self) -> Fingerprinter:
        """The cached `Fingerprinter` that hashes the user's modules in `code_dir`."""
        if self.code_dir not in self.cache:
            self.cache[self.code_dir] = Fingerprinter(self.code_dir)
        return self.cache[self.code_dir]  # type: ignore[no-any-return]

    def to_json(self) -> str:
        """Return the spec as one line of JSON, with a format version. It holds its secrets."""
        return json.dumps({"format_version": FORMAT_VERSION} | _for_json(self._values()))

    def _values(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        values |= {"config": self.config.model_dump(), "goal": self.goal.model_dump()}
        values["secrets"] = self.config.carried()
        return values | {"follows": (before := self.before) and before._values()}

    @classmethod
    def from_json(cls, text: str, parse: ParseSettings) -> Self:
        """Read what `to_json` wrote. `parse` is `training.runners.parse_settings`."""
        values = json.loads(text, object_hook=_from_json)
        refuse_newer(Path(values["run_id"]), values.pop("format_version"))
        return cls._of(values, parse, {})

    @classmethod
    def _of(cls, values: dict[str, Any], parse: ParseSettings, cache: dict[object, Any]) -> Self:
        values["follows"] = values.get("follows") and cls._of(values["follows"], parse, cache)
        for name in ("results_dir", "code_dir", "origin", "code_copy", "study_file"):
            values[name] = values[name] and Path(values[name])
        values["config"] = parse(values["config"]).carrying(*values.pop("secrets", ([], [])))
        values["goal"] = Goal.model_validate(values["goal"])
        values["probes"] = {name: ProbeCall(*call) for name, call in values["probes"].items()}
        return cls(**values, cache=cache)


def _for_json(value: Any) -> Any:
    """Make `value` fit for JSON: paths as text, bytes as hex, non-string-keyed dicts as pairs."""
    if isinstance(value, dict):
        items = {key: _for_json(item) for key, item in value.items()}
        is_plain = all(isinstance(key, str) and key not in (_PAIRS, _BYTES) for key in items)
        return items if is_plain else {_PAIRS: list(items.items())}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, bytes):
        return {_BYTES: value.hex()}
    return str(value) if isinstance(value, Path) else value


def _from_json(mapping: dict[str, Any]) -> Any:
    return (
        bytes.fromhex(mapping[_BYTES]) if _BYTES in mapping else dict(mapping.get(_PAIRS, mapping))
    )
