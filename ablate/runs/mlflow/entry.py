"""What MLflow should show of one run: its tags, metrics, files and Markdown description."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple

from ablate.config.goal import BestEvaluation, Goal, Judgement
from ablate.config.run import ParseSettings, flatten
from ablate.runs.files import Damaged, digest
from ablate.runs.folder import BEST, LAST, OUTPUT, Result, Row, RunFolder
from ablate.runs.manifest import Member
from ablate.runs.mlflow.location import AS_TRAINING
from ablate.runs.scores import score_of
from ablate.runs.scrub import holds
from ablate.runs.thinning import kept_places

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
Curves = dict[str, list[tuple[int, float]]]  # steps and values, by MLflow's name for the metric
SCORE, SOLVED_STEP = SUMMARIES = ("result/score", "result/solved_step")
UNSTORED = "ablate.unstored"  # the files that could not be attached
RECORDS = "ablate.records"  # tag -> the artifact with its whole text, and that text's digest
RECORDS_FOLDER = "records"
STARTED = "ablate.started"  # absent if the run's times are only those of its files
PARTIAL = "ablate.partial"  # Its points are what an unfinished script has logged so far.
THINNED = "ablate.thinned"  # The whole curve is only in the artifact metrics.jsonl.
ARTIFACTS = "\0"  # in a description, stands for the address of the run's artifacts
# Tags that a run may have had, and no longer has.
OPTIONAL_TAGS = (
    *("solved_step", "selected_step", "budget", "backend", "error"),
    *("device", "tf32", "processor", STARTED, RECORDS, UNSTORED, PARTIAL, THINNED),
)
_SWEEP = "ablate sweep "
_LONGEST_COMMAND = 3_000  # bytes, which leaves a description room for notes
_FILES = (
    "config.yaml",
    "result.json",
    "metrics.jsonl",
    "measurements.json",
    LAST,
    BEST,
    "inspect.html",
    OUTPUT,
)
DESCRIPTION = "mlflow.note.content"
LONGEST_TAG = 5_000  # bytes. MLflow cuts a tag at 8,000 characters and a parameter at 6,000.
_END = "\n\n<!-- ablate rewrites what is above, so write below. {length}:{digest} -->"
_ANY_END = re.compile(r"\s*<!-- ablate rewrites what is above[^>]* (\d+):(\w+) -->")
# MLflow's Markdown also makes links of addresses and @names, and pictures of :names:.
_MEANINGFUL = re.compile(r"[\\`*\[\]<>&#|~@]|:(?! )|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.I)


class Entry(NamedTuple):
    """All that MLflow should show of one run."""

    run_id: str
    name: str
    status: Status
    params: dict[str, str]  # only what the run id fixes, since MLflow refuses a changed one
    tags: dict[str, str]
    records: dict[str, str]  # artifact -> the whole text of a tag that was too long
    rows: list[Row]  # all that its score rests on
    curves: Curves  # the points to show
    keys: dict[str, str]  # metric -> a name that MLflow accepts
    summaries: dict[str, float]  # metrics of the whole run
    files: list[Path]
    times: tuple[int, int]  # its start and end, in milliseconds
    description: str
    version: str  # changes with any of the above


def entry_of(
    folder: RunFolder, member: Member, parse: ParseSettings, command: str = ""
) -> Entry | None:
    """Return what MLflow should show of a run, which `command` made.

    Return None if it has not begun, or its settings cannot be read.
    """
    signature = folder.signature()
    run = folder.read()
    try:
        config = folder.read_config(parse)
    except Damaged:
        return None
    if run.result is None:
        return None
    judgement = run.judge(member.goal)
    rows = run.until(judgement.steps)
    whole = by_metric(rows) or folder.read_live().curves
    keys = _safe_keys(list(whole), SUMMARIES)
    if not member.is_scored and run.result.has_ended and judgement.outcome == "missing":
        judgement = judgement._replace(outcome="unsolved")  # An earlier stage need log nothing.
    status = _status(folder, run.result, judgement.outcome != "missing")
    if status in ("FAILED", "KILLED") and folder.signature() != signature:
        status = "RUNNING"  # It began or ended while it was read, so the rows may be cut short.
    places = kept_places(whole, with_last=status != "RUNNING") if rows else {}
    curves = {
        keys[name]: [points[place] for place in places[name]] if rows else points
        for name, points in whole.items()
    }

    params = {key: _shorten(text) for key, text in _safe(flatten(config.curve_settings())).items()}
    start, end = (round(1000 * moment) for moment in folder.times(run.result))
    tags = {
        "run_id": member.run_id,
        "variant": member.variant,
        "task": member.task,
        "seed": member.seed,
        "stage": member.stage,
        "before": run.result.before_id,
        **{f"switch.{name}": level for name, level in member.levels.items()},
        "outcome": _outcome(folder, judgement, member, status),
        PARTIAL: "true" * bool(whole and not rows),
        THINNED: "true" * any(len(places[name]) < len(whole[name]) for name in places),
        "solved_step": "" if judgement.solved_step is None else judgement.solved_step,
        "budget": "" if member.goal.open_ended else member.goal.budget,
        **(
            {"selected_step": BestEvaluation(member.goal, rows).step or ""}
            if member.goal.select
            else {}
        ),
        "backend": run.result.backend,
        **run.result.model_dump(include={"device", "tf32", "processor"}),
        "error": run.result.error or run.damage,
        STARTED: start if run.result.started_at else "",
        "ablate.goal": member.goal.model_dump_json(),
        "ablate.result": run.result.model_dump_json(),
        "ablate.metrics": json.dumps({key: name for name, key in keys.items() if key != name}),
    }
    name = f"{member.variant} s{member.seed} {member.task} {member.stage}".rstrip()
    shown: tuple[str, ...] = _FILES[:1] if status == "RUNNING" else _FILES
    if run.result.keep and "last" not in run.result.keep:  # It is about to be removed.
        shown = tuple(file for file in shown if file != LAST)
    files = [folder / file for file in shown if (folder / file).exists()]
    if config.withheld:  # An earlier release stored its secrets, which must go no further.
        files = [file for file in files if not holds(file, config.carried()[1])]
    fitted, records = _fit({key: text for key, text in _safe(tags).items() if text})
    description = _inspection(folder, files, command, config.has_network, status)
    return Entry(
        member.run_id,
        name,
        status,
        params,
        fitted,
        records,
        rows,
        curves,
        keys,
        _summaries(judgement, member.goal) if member.is_scored else {},
        files,
        (start, end),
        description,
        version=digest([name, status, fitted, description, signature]),
    )


def by_metric(rows: list[Row]) -> Curves:
    """Return the steps and values of each metric in `rows`."""
    curves: Curves = defaultdict(list)
    for row in rows:
        step = int(row["step"])
        for name, value in row.items():
            if name != "step":
                curves[name].append((step, value))
    return dict(curves)


def _outcome(folder: RunFolder, judgement: Judgement, member: Member, status: Status) -> str:
    """Return the word for how a run has ended, or `missing` if it has yet to."""
    if judgement.outcome == "missing":
        is_stopped = status == "KILLED" and folder.is_stopped
        return "failed" if status == "FAILED" else "stopped" if is_stopped else "missing"
    has_no_threshold = member.goal.threshold is None or not member.is_scored
    return "finished" if has_no_threshold and judgement.outcome != "diverged" else judgement.outcome


def is_same_point(one: float, other: float) -> bool:
    return one == other or (math.isnan(one) and math.isnan(other))


def _summaries(judgement: Judgement, goal: Goal) -> dict[str, float]:
    """Return a run's score and the step at which it solved its task, as MLflow metrics."""
    values = {SCORE: score_of(judgement, goal), SOLVED_STEP: judgement.solved_step}
    return {key: float(value) for key, value in values.items() if value is not None}


def _status(folder: RunFolder, result: Result, has_outcome: bool) -> Status:
    if result.state == "running" and folder.is_claimed():
        return "RUNNING"
    if has_outcome:
        return "FINISHED"
    return "FAILED" if result.state == "failed" else "KILLED"


def _safe(values: Mapping[str, object]) -> dict[str, str]:
    keys = _safe_keys(list(values))
    return {keys[name]: str(value) for name, value in values.items()}


def _safe_keys(names: list[str], taken: tuple[str, ...] = ()) -> dict[str, str]:
    """Return a key that MLflow accepts for each name. One such as `acc@1` would fail its batch."""
    keys: dict[str, str] = {}
    for name in dict.fromkeys(names):
        key = re.sub(r"[^\w./ -]|^[./]|[./]$|(?<=[./])[./]", "_", name)[:240]
        while key in taken or (key != name and (key in names or key in keys.values())):
            key += "_"
        keys[name] = key
    return keys


def _fit(tags: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the tags cut to MLflow's length limit, and the cut ones' full text by file name."""
    long = {key: text for key, text in tags.items() if not fits(text)}
    if not long:
        return dict(tags), {}
    names = {key: f"{key.replace('/', '_')}.txt" for key in long}
    index = {key: [names[key], digest(text)] for key, text in long.items()}
    brief = {key: _abridge(text) for key, text in long.items()}
    return {**tags, **brief, RECORDS: json.dumps(index)}, {names[k]: long[k] for k in long}


def fits(text: str) -> bool:
    return len(text.encode(errors="replace")) <= LONGEST_TAG


def _shorten(text: str) -> str:
    return text if fits(text) else text.encode()[: LONGEST_TAG - 3].decode(errors="ignore") + "..."


def _abridge(text: str) -> str:
    """Shorten `text` to MLflow's limit for a tag. A JSON object loses its longest fields."""
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            by_length = sorted(fields, key=lambda key: len(json.dumps(fields[key])))
            while not fits(text := json.dumps(fields)):
                del fields[by_length.pop()]
    return _shorten(text)


def _inspection(
    folder: RunFolder, files: list[Path], command: str, has_network: bool, status: Status
) -> str:
    """Return text for MLflow on where a run's `ablate inspect` page is, or how to make it."""
    names = {path.name for path in files}
    if "inspect.html" in names:
        return f"[Open its inspection page]({ARTIFACTS}/inspect.html{AS_TRAINING})"
    if not has_network:
        if OUTPUT in names:
            return f"[Open what it printed]({ARTIFACTS}/{OUTPUT}{AS_TRAINING})"
        return f"To see what it prints:\n\n{as_code(f'ablate log {folder.run_id} follow=true')}"
    if status != "RUNNING" and not names & {LAST, BEST}:
        return "It has no inspection page, since it kept no weights."
    study = f"{command.removeprefix(_SWEEP)} " if command.startswith(_SWEEP) else ""
    if len(as_code(study).encode(errors="replace")) > _LONGEST_COMMAND:
        study = "<the sweep's arguments> "
    where = "" if folder.results_dir.name == "results" else ", with its results_dir="
    line = as_code(f"ablate inspect {study}run={folder.run_id}")
    return f"To add its inspection page, run this where it was trained{where}:\n\n{line}"


def has_ours(description: str) -> bool:
    """Return whether an MLflow description contains a section generated by ablate."""
    return bool(_ANY_END.search(description))


def rewritten(description: str, ours: str) -> str:
    """Replace the part of a description that ablate wrote by `ours`, and keep people's notes.

    What someone has edited counts as a note.
    """
    notes = description
    if end := _ANY_END.search(description):
        above, below = description[: end.start()], description[end.end() :]
        start = max(0, len(above) - int(end[1]))
        notes = (above[:start] if digest(above[start:]) == end[2] else above) + below
    marked = ours + _END.format(length=len(ours), digest=digest(ours))
    both = f"{marked}\n\n{notes.strip()}".strip()
    return both if fits(both) else notes.strip()  # MLflow would cut the notes.


def as_text(text: str) -> str:
    """Return Markdown that shows `text` as it is, on one line."""
    line = _MEANINGFUL.sub(_reference, " ".join(text.split()))
    return re.sub(r"^[-+=]|^\d(?=\d*[.)] )", _reference, line)


def as_code(command: str) -> str:
    """Return HTML that shows a command as code, even one with backticks that would end a fence."""
    return "<pre>" + re.sub(r"[\r\n]", _reference, escape(command, quote=False)) + "</pre>"


def _reference(found: re.Match[str]) -> str:
    return f"&#{ord(found[0])};"
