"""The report as one HTML file that needs nothing else."""

import hashlib
import math
import re
import shlex
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Quote, QuotedString
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ablate.analysis.results.tables import RunKey
from ablate.analysis.study import Analysis
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.report.document import MOST_ACROSS, Answer, Document, Ruling, Strong, run_anchor
from ablate.report.figures.axes import COLOURS
from ablate.report.prose.alerts import alerts
from ablate.report.prose.answer import in_sentences
from ablate.report.prose.caveats import caveats
from ablate.report.tables.results import headline_tables
from ablate.report.wording import names
from ablate.report.wording.phrases import number
from ablate.report.wording.protocol import progress, runs_with_states

SWEEP = "ablate sweep "
REPEAT_FOLDER = "repeat"  # In its own folder, a sweep would find a finished run done.
FAULTS = ("failed", "crashed", "short", "left out", "diverged", "no score")


def page(
    document: Document, analysis: Analysis, exports: Mapping[str, bytes], svgs: Mapping[str, str]
) -> str:
    """Return report.html.

    `exports` has the files of tables and figures by path, which the page offers for download.
    `svgs` has the figures by name.
    """
    script = (files("ablate.report") / "templates" / "report.js").read_text("utf-8")
    return render(
        "report.html",
        document=document,
        variant_name=cache(partial(names.variant, analysis.plan)),
        task_name=cache(partial(names.task, analysis.plan)),
        exports=exports,
        runs=list_runs(analysis),
        anchor=run_anchor,
        tally=tally,
        as_grid=_as_grid,
        svgs=svgs,
        palette=COLOURS,
        script=Markup(script),
        script_hash=hashlib.sha256(script.encode()).digest(),
    )


def fragment(analysis: Analysis) -> str:
    """Return a study's verdicts and main tables as HTML, for a notebook to show in its style."""
    warnings = [*(alert.headline for alert in alerts(analysis)), progress(analysis)]
    return render(
        "fragment.html",
        warnings=list(filter(None, warnings)),
        answers=in_sentences(analysis),
        caveats=caveats(analysis),
        tables=headline_tables(analysis),
    )


def _as_grid(answer: Answer) -> dict[str, Any]:
    rows, columns, cells = answer.laid_out()
    is_crowded = len(columns) > MOST_ACROSS or len(rows) > 2 * MOST_ACROSS
    return {"rows": zip(rows, cells, strict=True), "columns": columns, "is_crowded": is_crowded}


def render(template: str, **values: object) -> str:
    """Return one of the HTML templates filled in with `values`, whose text is escaped."""
    environment = Environment(
        loader=PackageLoader("ablate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: Markup(b64encode(data).decode())
    environment.filters["kind"] = lambda block: type(block).__name__
    # This lets a narrow column break `repeat_copy` between its words.
    environment.filters["breakable"] = lambda name: Markup("_<wbr>").join(name.split("_"))
    environment.tests["strong"] = lambda cell: isinstance(cell, Strong)
    environment.tests["ruling"] = lambda cell: isinstance(cell, Ruling)
    return environment.get_template(template).render(values)


class RunEntry(NamedTuple):
    """One run as the page's list of runs shows it."""

    key: RunKey
    run_id: str
    state: str
    result: str
    source: str  # the line that its score was read from
    error: str
    commands: list[tuple[str, str]]  # what each is for, and the command


class RunList(NamedTuple):
    """Every run of a study, for the last section of the page."""

    runs: list[RunEntry]

    @property
    def faulty(self) -> list[RunEntry]:
        return [run for run in self.runs if run.state in FAULTS]

    @property
    def by_task(self) -> dict[str, dict[str, list[RunEntry]]]:
        """The runs, grouped by task and then by variant."""
        grouped: dict[str, dict[str, list[RunEntry]]] = {}
        for run in self.runs:
            variant, task, _ = run.key
            grouped.setdefault(task, {}).setdefault(variant, []).append(run)
        return grouped


def list_runs(analysis: Analysis) -> RunList:
    """Return each run with its state, its result and the commands that repeat or inspect it."""
    rows = runs_with_states(analysis).to_dict("records")
    return RunList([_run(analysis.plan, row) for row in rows])


def tally(runs: list[RunEntry]) -> str:
    """Count runs by state, as in "7 solved, 3 unsolved"."""
    counts = Counter(run.state for run in runs)
    return ", ".join(f"{count:,} {state}" for state, count in counts.most_common())


def _run(plan: Plan, row: dict[Any, Any]) -> RunEntry:
    key, goal = (row["variant"], row["task"], row["seed"]), plan.tasks[row["task"]]
    commands = list(_commands(plan, key, row))
    error = "; ".join(filter(None, [row["error"], row["note"], *row["warnings"].splitlines()]))
    result = _result(row, goal, names.metric(plan, goal.metric))
    return RunEntry(key, row["run_id"], _state(row, goal), result, row["source"], error, commands)


def _state(row: dict[Any, Any], goal: Goal) -> str:
    if row["state"] == "to come":
        return "unfinished" if row["steps"] else "not started"
    is_judged = row["state"] == "finished" and goal.threshold is not None
    return str(row["outcome" if is_judged else "state"])


def _result(row: dict[Any, Any], goal: Goal, metric: str) -> str:
    facts = []
    if row["outcome"] == "solved":
        facts.append(f"solved at {goal.place(row['solved_at' if goal.x else 'solved_step'])}")
    if row["steps"]:
        facts.append(f"last evaluated at {goal.unit} {row['steps']:,}")
    if not math.isnan(row["final"]):
        kind = "selected " if goal.select else "scored " * bool(goal.at or goal.window)
        facts.append(f"{kind}{metric} {number(row['final'])}")
    if not math.isnan(row["score"]):
        facts.append(f"{goal.scored_by} {number(row['score'])}")
    return "; ".join(facts)


def _commands(plan: Plan, key: RunKey, row: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    """Yield the purpose and text of each command that repeats or inspects a run.

    A merged report cannot tell which of its sweeps had the run, so each sweep gets a command.
    """
    variant, task, seed = key
    lines = re.split(f"\n(?={SWEEP})", plan.command)
    studies = [line.removeprefix(SWEEP) for line in lines if line.startswith(SWEEP)]
    only = {"variants": _quoted(variant), "tasks": _quoted(task), "seeds": seed}
    chosen = shlex.join(f"only.{kind}=[{name}]" for kind, name in only.items())
    is_done = row["outcome"] != "missing"
    for place, study in enumerate(studies):
        purpose = "Or, from another sweep" if place else "Repeat" if is_done else "Run"
        yield purpose, f"{SWEEP}{study} {chosen}" + f" results_dir={REPEAT_FOLDER}" * is_done
    if row["checkout"]:
        yield "Check out its code", row["checkout"]
    # Only our own loop keeps weights that can be inspected.
    if row["run_id"] and row["steps"] and plan.command and not plan.tasks[task].open_ended:
        run = shlex.quote(f"run={row['run_id']}")
        for place, study in enumerate(studies or [""]):
            purpose = "Or, from another sweep" if place else "Inspect"
            yield purpose, " ".join(filter(None, ["ablate inspect", study, run]))


def _quoted(name: str) -> str:
    """Quote a name for Hydra's override grammar, if it needs that."""
    if re.fullmatch(r"[A-Za-z_][\w.+-]*", name, re.ASCII):
        return name
    return QuotedString(name, Quote.double).with_quotes()
