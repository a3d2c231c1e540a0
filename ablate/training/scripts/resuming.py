"""Telling that a run carried on from what an earlier run had left, and asking what was meant."""

import json
import os
import re
from collections import defaultdict
from fnmatch import fnmatchcase

from ablate.runs.git import git
from ablate.runs.inputs import is_code, suffix
from ablate.training.project.named import Named, series
from ablate.training.project.view import folders_above, is_above
from ablate.training.scripts.usage import Usage

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".keras", ".joblib")
_OUTPUT_NAME = re.compile(
    r"(out|outputs?|runs|results?|checkpoints?|ckpts?|logs?|saved_models|work_dirs)([-_]\w+)?/.*"
    r"|(.*[/_-])?(model|weights|best|last|latest|final|checkpoint|ckpt|results?|predictions)"
    r"([-_.][\w.]+)?\.(pkl|pickle|npz|json|jsonl|csv|bin|tar|"
    + "|".join(e[1:] for e in _CHECKPOINTS)
    + ")",
    re.IGNORECASE,
)
_MOST_SHOWN = 3


def question(usage: Usage) -> str:
    """Ask about any file from which the run seems to have carried on, or return ''."""
    config, project, uses = usage.workspace.job.config, usage.project, usage.uses
    meant = project.patterns(config.inputs)
    read = [
        name
        for name, changed in uses.read.items()
        if not is_code(name)
        and changed <= usage.since
        and not project.is_output(path := project.path_of(name))
        and not any(fnmatchcase(path, each) for each in meant)
    ]
    signs = _Signs(usage)
    for sign, shows in {
        "then wrote to it": signs.is_rewritten,
        "wrote another of its kind": signs.has_successor,
        "its optimiser never took a step": signs.spared_training,
        "would have done without it": signs.is_earlier_result,
    }.items():
        if names := sorted(filter(shows, read)):
            places = _places(names, usage)
            away = ", and move it away" * any(name[0] == "/" for name in names)
            return (
                f"it read {listed(names)}, which was there before the run, and {sign}, as a script "
                "that resumes does. If that is an earlier run's output, add to the base "
                f"`outputs: {_yaml([*config.outputs, *places])}`{away}. If every run should start "
                f"from it, add `inputs: {_yaml([*config.inputs, *places])}`."
            )
    return ""


class _Signs:
    """What gives away that a file which the run read is an earlier run's output."""

    def __init__(self, usage: Usage) -> None:
        self._usage, uses = usage, usage.uses
        self._written = defaultdict(list)
        for name in uses.wrote.keys() - uses.read.keys():
            self._written[series(name)].append(name)
        self._listed = {name for name, _ in uses.listed}

    def is_rewritten(self, name: str) -> bool:
        return name[0] != "/" and self._usage.is_changed(self._usage.path_of(name))

    def has_successor(self, name: str) -> bool:
        """Whether it wrote `step_200.pt` beside `step_100.pt`, which no setting spells out."""
        others = self._written.get(series(name), ()) if self._written else ()
        if not others or Named(name) in self._usage.named:
            return False
        is_found = self._was_listed(name) and suffix(name) in _CHECKPOINTS
        return is_found or any(_numbers(other) > _numbers(name) for other in others)

    def spared_training(self, name: str) -> bool:
        journal = self._usage.journal
        is_idle = journal.trainable_parameters and not journal.device and not journal.has_compiled
        return bool(is_idle) and suffix(name) in _CHECKPOINTS and self._was_sought(name)

    def is_earlier_result(self, name: str) -> bool:
        """Whether it is named as a result is, and neither the study nor git vouches for it."""
        usage = self._usage
        if name[0] == "/" or not (_OUTPUT_NAME.fullmatch(name) and self._was_sought(name)):
            return False
        is_argument = any(word.endswith(name) for word in usage.words)
        return not is_argument and not git(usage.project.folder, "ls-files", "--", f"./{name}")

    def _was_sought(self, name: str) -> bool:
        """Whether the run would have done without a file: it looked before it read."""
        is_listed = self._was_listed(name) and suffix(name) in _CHECKPOINTS
        tested = self._usage.uses.tested
        return (
            is_listed
            or name in tested
            or (os.path.dirname(name) in tested and suffix(name) in _CHECKPOINTS)
        )

    def _was_listed(self, name: str) -> bool:
        return not self._listed.isdisjoint(folders_above([name]) or ["."])


def _numbers(name: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", name)]


def _places(suspects: list[str], usage: Usage) -> list[str]:
    """Return for each file the widest folder that holds nothing else that the run read."""
    beside = {os.path.dirname(series(name)) for name in suspects}
    numbered = {folder for folder in beside if "*" in folder}
    others = (
        name
        for name in usage.uses.read.keys() - set(suspects)
        if os.path.dirname(series(name)) not in numbered
    )
    needed, places = folders_above(others), set()
    for name in suspects:
        above = sorted(folders_above([name]) - needed) if name[0] != "/" else []
        free = (each for each in above if not is_above(each))
        is_alone = name in usage.uses.wrote or Named(name) in usage.named
        places.add(next(free, name if is_alone and len(suspects) <= _MOST_SHOWN else series(name)))
    return sorted(places)


def listed(names: list[str]) -> str:
    """Return the first few of some names, and how many more there are."""
    more = len(names) - _MOST_SHOWN
    return ", ".join(names[:_MOST_SHOWN]) + f" and {more:,} more" * (more > 0)


def _yaml(names: list[str]) -> str:
    quoted = (name if re.fullmatch(r"[\w./-]+", name) else json.dumps(name) for name in names)
    return f"[{', '.join(quoted)}]"
