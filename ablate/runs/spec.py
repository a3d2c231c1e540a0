"""`RunSpec`: all that is needed to train one run, as a plain value that JSON can hold."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from ablate.config.goal import Goal
from ablate.config.options import Stale
from ablate.config.run import ParseSettings, Settings
from ablate.runs.files import FORMAT_VERSION, refuse_newer
from ablate.runs.fingerprint import Fingerprint, Fingerprinter
from ablate.runs.folder import RunFolder

# These keys mark what JSON cannot hold: a mapping with keys that are not text, and bytes.
_PAIRS, _BYTES = "<pairs>", "<bytes>"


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
        return f"{self.variant} on {self.task}"

    @property
    def label(self) -> str:
        return f"{self.pair}, seed {self.seed}"

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.results_dir, self.run_id, self.aside)

    @property
    def code(self) -> Fingerprinter:
        """The cached `Fingerprinter` that hashes the user's modules in `code_dir`."""
        if self.code_dir not in self.cache:
            self.cache[self.code_dir] = Fingerprinter(self.code_dir)
        return self.cache[self.code_dir]  # type: ignore[no-any-return]

    def to_json(self) -> str:
        """Return the spec as one line of JSON, with a format version. It holds its secrets."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        values |= {"config": self.config.model_dump(), "goal": self.goal.model_dump()}
        values["secrets"] = self.config.carried()
        return json.dumps({"format_version": FORMAT_VERSION} | _for_json(values))

    @classmethod
    def from_json(cls, text: str, parse: ParseSettings) -> Self:
        """Read what `to_json` wrote. `parse` is `training.runners.parse_settings`."""
        values = json.loads(text, object_hook=_from_json)
        refuse_newer(Path(values["run_id"]), values.pop("format_version"))
        for name in ("results_dir", "code_dir", "origin", "code_copy", "study_file"):
            values[name] = values[name] and Path(values[name])
        values["config"] = parse(values["config"]).carrying(*values.pop("secrets", ([], [])))
        values["goal"] = Goal.model_validate(values["goal"])
        values["probes"] = {name: ProbeCall(*call) for name, call in values["probes"].items()}
        return cls(**values)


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
