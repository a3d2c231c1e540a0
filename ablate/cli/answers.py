"""What `ablate compare` and `ablate explain` share: seeding, a verdict as plain values, JSON."""

import ast
import math
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal
from warnings import catch_warnings

from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import Reason
from ablate.cli.output import json_answer
from ablate.cli.scaffold.seeding import seed_setting
from ablate.code.build import Builder, Code
from ablate.code.git import Repository
from ablate.console import say
from ablate.report.wording import phrases
from ablate.report.wording.scales import score_scales
from ablate.runs.files import write_atomically
from ablate.study.revisions.outline import Outline, Settings

Status = Literal["tested", "dropped", "crashed", "diverged", "same code", "needed"]


@dataclass(frozen=True)
class Comparison:
    """The verdict on one version of the code against another. See docs/reference/compare.md."""

    variant: str
    task: str
    verdict: str
    difference: float | None
    low: float | None = None
    high: float | None = None
    seeds: int = 0
    ratio: float | None = None
    confidence: float | None = None
    reason: str | None = None
    status: Status = "tested"
    error: str | None = None
    no_worse: bool = False
    text: str = ""

    @classmethod
    def of(
        cls, analysis: Analysis, effect: Effect, name: str, *, error: str | None = None
    ) -> "Comparison":
        """Describe an effect. `error` is that of the variant's lost run, or "" if it diverged."""
        size = _number(effect.size) if effect.has_size else None
        low, high = map(_number, effect.verdict.interval or (math.nan, math.nan))
        return cls(
            variant=name,
            task=effect.task,
            verdict=effect.verdict.ruling,
            difference=None if effect.is_ratio else size,
            ratio=size if effect.is_ratio else None,
            low=low,
            high=high,
            seeds=effect.seeds,
            confidence=None if low is None else effect.verdict.confidence,
            reason=effect.verdict.reason and str(effect.verdict.reason),
            status="tested" if error is None else "crashed" if error else "diverged",
            error=error or None,
            no_worse=error is None and _is_no_worse(effect),
            text=phrases.ruling(analysis.plan, effect, score_scales(analysis)[effect.task], name),
        )

    @classmethod
    def of_same_code(cls, name: str, task: str, text: str) -> "Comparison":
        """Describe a variant that needs no run, since it would repeat the other side's."""
        reason = str(Reason.IDENTICAL)
        same: Settings = {"reason": reason, "status": "same code", "no_worse": True, "text": text}
        return cls(name, task, "not estimable", 0.0, **same)


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _is_no_worse(effect: Effect) -> bool:
    """Whether a variant is shown to be better, the same, or worse by less than the margin."""
    verdict = effect.verdict
    if verdict.ruling in ("helps", "negligible"):
        return True
    if verdict.reason is Reason.IDENTICAL:
        return not effect.may_be_chance
    if verdict.reason not in (None, Reason.NOISE) or not effect.within:
        return False
    low, high = effect.estimate.low, effect.estimate.high  # NaN if there is no interval
    margin = effect.margin(effect.within)
    return (high if effect.lower_is_better else -low) <= margin and not effect.is_mostly_unsolved


def builder_for(outline: Outline, command: str) -> Builder:
    """Return the builder of the repository in which the study runs."""
    repository = Repository(
        outline.folder / Path(str(outline.settings.get("folder") or ".")).expanduser()
    )
    repository.require(command)
    return Builder(repository)


def choose_seeding(outline: Outline, builder: Builder, versions: Iterable[Code]) -> str:
    """Make sure that each run gets its seed, in all `versions` of the code. Say and return how."""
    settings, script = outline.settings, outline.settings.get("script")
    is_given = all("reseed" in each or "${seed}" in repr(each) for each in outline.task_settings)
    if is_given or not (script or settings.get("function")):
        say("Each run gets its seed as your settings say.")
        return "as given"
    passing = _seed_option(str(script), builder, versions) if script else {}
    option = next((key for key, value in passing.items() if value == "${seed}"), None)
    if option and option not in settings:
        outline.add({key: value for key, value in passing.items() if key not in settings})
        say(f"Each run gets its seed as {(flag := _flag(option, outline.settings))}.")
        return flag
    outline.add({"reseed": True})
    say(
        f"No seed option was found for {shlex.quote(str(script or settings['function']))}, so "
        "reseed=true moves the seeds that it sets. That moves a random data split too."
    )
    return "reseed"


def _seed_option(script: str, builder: Builder, versions: Iterable[Code]) -> Settings:
    """Return the settings that pass a seed to the script, if they are the same in each version."""
    repository, (first, *others) = builder.repository, versions

    def setting(code: Code) -> Settings:
        overlay = {repository.root / path: file for path, file in code.overlay.items()}
        return seed_setting(script, repository.folder, overlay)

    def is_broken(code: Code) -> bool:
        """Whether it has a new syntax error. It then fails anyway, and so does not count."""
        ours, theirs = (set(builder.sources(each.tree).values()) for each in (code, first))
        return not all(map(_parses, ours - theirs))

    found = setting(first)
    return found if all(setting(each) == found or is_broken(each) for each in others) else {}


def _parses(source: bytes) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError), catch_warnings(action="ignore"):
        return bool(ast.parse(source))
    return False


def _flag(option: str, settings: Settings) -> str:
    name = option.removeprefix("args.")
    return name if name.startswith("-") or settings.get("args_style") == "hydra" else f"--{name}"


def keep_out_of_git(outline: Outline) -> None:
    """Have git ignore a new results folder. A loop's `git add -A` or `git clean` would take it."""
    if not (folder := outline.options.results).exists():
        write_atomically(folder / ".gitignore", "*\n")


@contextmanager
def answering(arguments: Iterable[str]) -> Iterator[Callable[[Any], None]]:
    """Give a function that takes a command's answer, and print that if `format=json` asks for it.

    The standard output then holds one object and nothing else, even after an error.
    """
    with json_answer(arguments) as fields:
        fields["comparisons"] = []
        yield lambda value: fields.update(asdict(value))
