"""Warnings about the runs themselves: lost, missing, unscored, stale or on mixed hardware."""

import textwrap
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from ablate.analysis.confounds import lack_area
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import Block, Code, Column, Heading, Statement, Table
from ablate.report.wording import commands, names, phrases, protocol
from ablate.report.wording.phrases import listed, sentences, some, when
from ablate.report.wording.protocol import is_open_ended, runs_with_states
from ablate.runs.hardware import JOINER

ONLY_BACKEND = "torch"  # recorded by models that have no choice, so it mixes with nothing
LONGEST_ERROR = 240
MOST_EXAMPLES = 3
MOST_ROWS = 60
REASONS = {
    "failed": "failed",
    "crashed": "crashed",
    "short": "ended short",
    "left out": "could not be used",
    "missing": "not found",
    "stopped": "stopped by hand",
    "to come": "still to come",
}
_Used = dict[tuple[str, int], set[str]]  # by variant and seed


def notices(analysis: Analysis) -> Iterator[Statement]:
    """Yield a warning for each kind of run that is unscored, missing, stale or unlike the rest."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    if len(unscored := runs[runs["state"] == "no score"]):
        scores = dict.fromkeys(names.score(plan, task) for task in unscored["task"])
        yield Statement(
            f"The {some(scores)} of {which_runs(plan, unscored)} is not a "
            f"finite number. {_treatment(plan, unscored)}",
            f"No score: {count(len(unscored), 'finished run')}.",
        )
    is_stopped = runs["state"] == "stopped"
    for _, missing in runs[runs["outcome"].eq("missing") & ~is_stopped].groupby(
        ~runs["is_cut_off"]
    ):
        yield _missing(analysis, missing)
    if len(stopped := runs[is_stopped]):
        text = (
            f"{which_runs(plan, stopped)}. A comparison that includes such a run gets no verdict."
        )
        yield Statement(text, f"Stopped by hand: {count(len(stopped), 'run')}.")
    if len(diverged := runs[runs["state"] == "diverged"]):
        value = "last loss or score was not" if is_open_ended(analysis) else "loss was no longer"
        yield Statement(
            f"The {value} finite for {which_runs(plan, diverged)}. {_treatment(plan, diverged)}",
            f"Diverged: {count(len(diverged), 'run')}.",
        )
    yield from map(Statement, _threshold_notices(analysis))
    if stale := int(runs["stale"].sum()):
        text = sentences(
            "The code has changed since they were trained.",
            when(
                any(effect.has_mixed_code for effect in analysis.effects),
                "Their comparisons with newer runs get no verdict. Sweep with stale=rerun to train "
                "them again, or with stale=keep if the change cannot affect them.",
            ),
        )
        yield Statement(text, f"Stale: {count(stale, 'run')}.")
    if (shared := int(_has_caveat(runs).sum())) and is_open_ended(analysis):
        yield Statement("Exceptions gives each note.", f"With a note: {count(shared, 'run')}.")
    elif shared:
        text = "They are shared with a longer study. Exceptions names them."
        yield Statement(text, f"Not taken at this study's stop: {count(shared, 'run')}.")
    yield from map(Statement, _hardware_notices(analysis))


def _has_caveat(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Return a mask of the finished, non-stale runs that have text in their `note` column."""
    return runs["note"].ne("") & ~runs["stale"] & runs["outcome"].ne("missing")


def which_runs(plan: Plan, runs: pd.DataFrame) -> str:
    """Name some runs, such as "wide on copy (seeds 0 to 2)"."""
    groups = runs.groupby(["task", "variant"], sort=False)["seed"]
    each = (
        f"{names.variant(plan, str(variant))}{phrases.on_task(plan, str(task))} "
        f"({phrases.named_seeds(seeds)})"
        for (task, variant), seeds in groups
    )
    return some(each, MOST_EXAMPLES)


def _treatment(plan: Plan, runs: pd.DataFrame) -> str:
    rule = protocol.without_score(plan, runs["task"])
    if any(plan.tasks[task].takes_logarithm for task in runs.loc[lack_area(runs), "task"]):
        return "A comparison that includes it gets no verdict."
    return f"Such a run is lost: it ranks below every finished run, and {rule}."


def _missing(analysis: Analysis, missing: pd.DataFrame) -> Statement:
    plan, states = analysis.plan, Counter(missing["state"])
    reasons = [
        f"{states[state]:,} {wording}"
        + when(state != "to come", f": {which_runs(plan, missing[missing['state'] == state])}")
        + "."
        for state, wording in REASONS.items()
        if state in states
    ]
    headline = "Missing"
    if len(states) == 1:
        (state,) = states
        headline = phrases.capitalised(REASONS[state])
        reasons = [when(state != "to come", f"{which_runs(plan, missing)}.")]
    unbegun = int(missing["note"].eq("stopped before it began").sum())
    goals = (plan.tasks[task] for task in missing["task"].unique())
    can_stop_early = any(goal.threshold is not None and goal.stop_when_solved for goal in goals)
    text = sentences(
        *reasons,
        when(unbegun, f"You stopped {unbegun:,} before training began."),
        _treatment(plan, missing)
        if missing["is_cut_off"].all()
        else "Such a run has no score, so a comparison that includes it loses that seed.",
        when(
            can_stop_early and "to come" in states,
            "Runs that solve early also finish first, which can flatter a partial sweep.",
        ),
    )
    command = commands.log(analysis, "", next(filter(None, missing["log"]), ""))
    return Statement(text, f"{headline}: {count(len(missing), 'run')}.", command)


def _threshold_notices(analysis: Analysis) -> Iterator[str]:
    told = {}
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended or not goal.by_steps:
            continue
        metric = names.metric(analysis.plan, goal.metric)
        if analysis.most_evaluations(task) == 1:
            told[metric] = (
                f"No run has more than one value of {metric}, so none shows when it met the "
                "threshold. Leave that out to compare the final values."
            )
        elif goal.counts_own_epochs and analysis.starts_at_zero(task):
            told[metric] = (
                f"The curves of {metric} start at epoch 0, which counts as the first that is done. "
                "So a run that solves at epoch 1 has taken 2 epochs."
            )
    yield from told.values()


def _hardware_notices(analysis: Analysis) -> list[str]:
    told = []
    for task, backends in analysis.results.runs.groupby("task", sort=False)["backend"]:
        used = {name for joined in backends for name in joined.split("+")} - {"", ONLY_BACKEND}
        if len(used) > 1:
            told.append(
                f"Mixed backends on {names.task(analysis.plan, str(task))}: {listed(sorted(used))}."
                " They round differently, and their times per step cannot be compared."
            )
    told += _device_notices(analysis)
    more = "There are {} more such mixtures, which runs.csv shows."
    return phrases.shortened(told, MOST_EXAMPLES, more.format)


def _device_notices(analysis: Analysis) -> Iterator[str]:
    runs = analysis.results.runs
    for task, scored in runs[runs["outcome"] != "missing"].groupby("task", sort=False):
        label = phrases.task_label(analysis.plan, str(task))
        where = when(label, f" on {label}")
        for column, heading, consequence in (
            ("device", "devices", ", and their times per step cannot be compared"),
            ("tf32", "TF32 settings", ""),
            ("processor", "processors", ", and their times per step cannot be compared"),
        ):
            used = _used(scored, column)
            if len(values := set().union(*used.values())) < 2:
                continue
            if column == "processor" and _are_devices(values, scored):
                continue
            mixed = _mixed_comparisons(analysis, str(task), used)
            yield sentences(
                f"Mixed {heading}{where}: {'; '.join(sorted(values))}.",
                f"They round differently{consequence}.",
                f"Comparisons that mix them: {some(mixed) if mixed else 'none'}.",
                when(_agrees_by_seed(used), "Within each seed, all variants had the same."),
            )


def _used(runs: pd.DataFrame, column: str) -> _Used:
    known = runs[runs[column] != ""]
    rows = zip(known["variant"], known["seed"], known[column], strict=True)
    return {(variant, seed): set(value.split(JOINER)) for variant, seed, value in rows}


def _are_devices(processors: set[str], runs: pd.DataFrame) -> bool:
    """Whether these CPUs were all training devices, so that the warning on devices covers them."""
    return {f"cpu: {each}" for each in processors} <= set().union(*_used(runs, "device").values())


def _mixed_comparisons(analysis: Analysis, task: str, used: _Used) -> list[str]:
    mixed = []
    for effect in analysis.effects:
        if effect.task == task and effect.contrast.family != "conditional":
            values = {
                value
                for (variant, seed), values in used.items()
                if variant in effect.contrast.weights and seed not in effect.seeds_left_out
                for value in values
            }
            mixed += [names.effect(analysis.plan, effect.contrast)] * (len(values) > 1)
    return mixed


def _agrees_by_seed(used: _Used) -> bool:
    pairs = {(seed, each) for (_, seed), values in used.items() for each in values}
    return len(pairs) == len({seed for _, seed in used})


def exception_tables(analysis: Analysis) -> Iterator[Table]:
    """Yield the table of runs that failed, diverged, are missing or stale, or carry a note."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    caveat = "noted" if is_open_ended(analysis) else "shared"
    noted = pd.concat(
        [
            runs[runs["state"] != "finished"],
            runs[runs["stale"]].assign(state="stale"),
            runs[_has_caveat(runs)].assign(state=caveat),
        ],
        ignore_index=True,
    )
    if noted.empty:
        return
    is_explained = noted["state"].isin(["stale", "missing", caveat]) & noted["note"].ne("")
    noted["error"] = noted["error"].mask(is_explained, noted["note"])
    noted["reason"] = noted["error"].where(noted["error"].ne(""), _plain_reasons(plan, noted))
    seeds = noted.groupby(["task", "state", "reason", "variant"], sort=False)["seed"]
    alike: dict[tuple[str, ...], list[str]] = {}
    for (task, state, reason, variant), group in seeds:
        shortened = textwrap.shorten(str(reason), LONGEST_ERROR, placeholder=" ...")
        key = names.task(plan, str(task)), str(state), phrases.seed_list(group), shortened
        alike.setdefault(key, []).append(names.variant(plan, str(variant)))
    columns = [Column("Task"), Column("State")]
    columns += [Column(label, wraps=True) for label in ("Variants", "Seeds", "Reason")]
    rows = [
        [task, state, some(variants), seed_list, reason]
        for (task, state, seed_list, reason), variants in alike.items()
    ]
    rows.sort(key=lambda row: row[1] == "to come")
    first = 0 if any(phrases.task_label(plan, task) for task in plan.tasks) else 1
    present = set(noted["state"])
    note = sentences(
        when(
            present & {"to come", "failed", "stopped"} and plan.command,
            "Running the sweep again trains the runs that have not finished.",
        ),
        when("short" in present, "A short run ended too early, and counts as lost."),
        when("diverged" in present, "A diverged run is a result."),
        phrases.rows_shown(MOST_ROWS, len(rows)),
    )
    data = noted[["variant", "task", "seed", "state", "steps", "error"]]
    data = data.replace({"state": {"to come": "missing"}})
    shown = [row[first:] for row in rows[:MOST_ROWS]]
    yield Table("exceptions", "Exceptions", note, columns[first:], shown, data)


def last_lines(analysis: Analysis) -> Iterator[Block]:
    """Yield the end and the path of a log for each of the first few errors."""
    runs = runs_with_states(analysis)
    logged = runs[runs["last_lines"] != ""].drop_duplicates("error")[:MOST_EXAMPLES]
    for place, row in enumerate(logged.to_dict("records")):
        yield Heading(which_runs(analysis.plan, logged.iloc[[place]]))
        yield f"The last lines of {commands.log_path(analysis, row) or 'its log'}:"
        yield Code(row["last_lines"])


def _plain_reasons(plan: Plan, runs: pd.DataFrame) -> "pd.Series[str]":
    """Return a stock sentence explaining each run's state, such as diverged, missing or stale."""
    reasons = []
    for task, state, steps, ending in runs[["task", "state", "steps", "ending"]].to_numpy():
        begun = "It is running." if ending == "running" else "It has no evaluation yet."
        where = f"{plan.tasks[task].unit} {steps:,}"
        plain = {
            "to come": f"It has reached {where}." if steps else begun,
            "stopped": "It was stopped by hand.",
            "missing": f"Its curve ends at {where}." if steps else "The source has no curve of it.",
            "diverged": f"A value was not finite by {where}.",
            "no score": f"Its {names.score(plan, task)} is not a finite number.",
            "stale": "The code has changed.",
        }
        reasons.append(plain.get(state, ""))
    return pd.Series(reasons, index=runs.index)
