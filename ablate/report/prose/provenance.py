"""Warnings about the runs themselves: identical, missing, unscored, stale or on mixed hardware."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

import pandas as pd

from ablate.analysis.repeats import Duplicates, IdleLevel, idle_settings
from ablate.analysis.study import Analysis
from ablate.config.goal import EVALUATIONS_TO_SOLVE
from ablate.config.plan import SWITCH_LEVELS, Plan
from ablate.console import count
from ablate.report.document import Column, Statement, Table
from ablate.report.wording import names, phrases, protocol
from ablate.report.wording.phrases import listed, sentences, shortened, some, when
from ablate.report.wording.protocol import is_open_ended, runs_with_states
from ablate.runs.hardware import JOINER

MOST_ALERTS = 12  # about switches and variants
MAY_BE_CHANCE = "So few distinct values can also agree by chance, as perfect scores do."
ONLY_BACKEND = "torch"  # recorded by models that have no choice, so it mixes with nothing
LONGEST_ERROR = 240
MOST_EXAMPLES = 3
MOST_ROWS = 60
REASONS = {
    "failed": "failed",
    "short": "ended short",
    "left out": "could not be used",
    "missing": "not found",
    "to come": "still to come",
}
_Used = dict[tuple[str, int], set[str]]  # by variant and seed


def alerts(analysis: Analysis) -> list[Statement]:
    """Return the warnings that open a report: switches and seeds that do nothing."""
    see = "effects.csv marks their comparisons."
    idle = shortened(
        _idle(analysis), MOST_ALERTS, lambda n: Statement(see, f"{n:,} more sets are identical.")
    )
    return [*idle, *_seeds(analysis)]


def _idle(analysis: Analysis) -> Iterator[Statement]:
    plan = analysis.plan
    tasks: dict[IdleLevel | Duplicates, list[str]] = defaultdict(list)
    for task, repeats in analysis.repeats.items():
        for finding in idle_settings(plan, task, repeats):
            tasks[finding].append(task)
    for finding in sorted(tasks, key=lambda finding: not finding.is_certain):
        where = _on(plan, tasks[finding])
        if isinstance(finding, IdleLevel):
            yield _idle_level(plan, finding, where)
        else:
            yield _duplicates(plan, finding, where)


def _on(plan: Plan, tasks: list[str]) -> str:
    return when(
        len(tasks) < len(plan.tasks), f" on {some(names.task(plan, task) for task in tasks)}"
    )


def _does_nothing(is_certain: bool) -> str:
    return "does nothing" if is_certain else "may do nothing"


def _idle_level(plan: Plan, idle: IdleLevel, where: str) -> Statement:
    switch = names.switch(plan, idle.factor)
    subject = f"The switch {switch}"
    if plan.factors[idle.factor] != SWITCH_LEVELS:
        subject = f"Changing {switch} from {idle.same_as} to {idle.level}"
    if idle.given is None:
        where = f" at some settings of the others{where}"
    elif idle.given:
        given = (f"{names.switch(plan, factor)} {level}" for factor, level in idle.given)
        where = f" with {listed(given)}{where}"
    (variant, twin), *others = ([names.variant(plan, v) for v in pair] for pair in idle.pairs)
    rest = some(f"{one} those of {other}" for one, other in others) if others else ""
    text = sentences(
        f"On every seed, {variant} has exactly the results of {twin}{when(rest, f'; {rest}')}.",
        when(not idle.is_certain, MAY_BE_CHANCE),
        "These comparisons get no verdict.",
        when(others and idle.given == (), "Any other that includes it repeats one without it."),
        when(
            idle.given == () or not idle.is_certain,
            "Check that the setting reaches the code that should use it.",
        ),
        when(
            idle.given != () and idle.is_certain,
            "That is as it should be only if it needs another switch in order to act.",
        ),
    )
    return Statement(text, f"{subject} {_does_nothing(idle.is_certain)}{where}.")


def _duplicates(plan: Plan, duplicates: Duplicates, where: str) -> Statement:
    verb = "are" if duplicates.is_certain else "may be"
    text = sentences(
        "On every seed that they share, they have exactly the same results.",
        when(not duplicates.is_certain, MAY_BE_CHANCE),
        "A comparison between them gets no verdict. Check that what sets them apart reaches the "
        "code that should use it.",
    )
    variants = some(names.variant(plan, variant) for variant in duplicates.variants)
    return Statement(text, f"{variants} {verb} the same variant{where}.")


def _seeds(analysis: Analysis) -> Iterator[Statement]:
    plan = analysis.plan
    tasks: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    for task, repeats in analysis.repeats.items():
        for is_certain in (True, False):
            if alike := [name for name, sure in repeats.one_run.items() if sure == is_certain]:
                tasks[tuple(names.variant(plan, name) for name in alike), is_certain].append(task)
    for (variants, is_certain), where in tasks.items():
        is_all = len(variants) == len(plan.variants)
        text = sentences(
            f"All seeds of {'each variant' if len(variants) > 1 else variants[0]} have exactly "
            "the same results, so they count as one run: no spread, interval, p-value or verdict "
            "is drawn from them.",
            when(not is_certain, MAY_BE_CHANCE),
            when(
                not is_certain and not is_all and len(plan.factors) > 1,
                "An effect that averages them with other variants is still ruled on.",
            ),
            "Pass the seed to the training code: for a script, put seed: ${seed} in args.",
            when(not is_all, "A method with no randomness needs no fix, but is still one run."),
        )
        which = when(not is_all, f" for {some(variants)}")
        yield Statement(text, f"The seed {_does_nothing(is_certain)}{which}{_on(plan, where)}.")


def notices(analysis: Analysis) -> Iterator[Statement]:
    """Yield a warning for each kind of run that is unscored, missing, stale or unlike the rest."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    if len(unscored := runs[runs["state"] == "no score"]):
        scores = dict.fromkeys(names.score(plan, task) for task in unscored["task"])
        yield Statement(
            f"The {some(scores)} of {_which(plan, unscored)} is not a "
            f"finite number. {_treatment(plan, unscored)}",
            f"No score: {count(len(unscored), 'finished run')}.",
        )
    if len(missing := runs[runs["outcome"] == "missing"]):
        yield _missing(plan, missing)
    if len(diverged := runs[runs["state"] == "diverged"]):
        value = "last loss or score was not" if is_open_ended(analysis) else "loss was no longer"
        yield Statement(
            f"The {value} finite for {_which(plan, diverged)}. {_treatment(plan, diverged)}",
            f"Diverged: {count(len(diverged), 'run')}.",
        )
    yield from map(Statement, _threshold_notices(analysis))
    if stale := int(runs["stale"].sum()):
        text = "The code has changed since they were trained."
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


def _which(plan: Plan, runs: pd.DataFrame) -> str:
    """Name some runs, such as "wide on copy (seeds 0 to 2)"."""
    groups = runs.groupby(["task", "variant"], sort=False)["seed"]
    each = (
        f"{names.variant(plan, str(variant))}{phrases.on_task(plan, str(task))} "
        f"({phrases.named_seeds(seeds)})"
        for (task, variant), seeds in groups
    )
    return some(each, MOST_EXAMPLES)


def _treatment(plan: Plan, runs: pd.DataFrame) -> str:
    goals = (plan.tasks[task] for task in runs["task"].unique())
    return sentences(
        f"Such a run {protocol.without_score(plan, runs['task'])}.",
        when(
            any(goal.worst is None and not goal.by_steps for goal in goals),
            "Leaving it out can flatter its variant; task.worst would give it a score.",
        ),
    )


def _missing(plan: Plan, missing: pd.DataFrame) -> Statement:
    states = Counter(missing["state"])
    reasons = [
        f"{states[state]:,} {wording}"
        + when(state != "to come", f": {_which(plan, missing[missing['state'] == state])}")
        + "."
        for state, wording in REASONS.items()
        if state in states
    ]
    headline = "Missing"
    if len(states) == 1:
        (state,) = states
        headline = phrases.capitalised(REASONS[state])
        reasons = [when(state != "to come", f"{_which(plan, missing)}.")]
    goals = (plan.tasks[task] for task in missing["task"].unique())
    can_stop_early = any(goal.threshold is not None and goal.stop_when_solved for goal in goals)
    text = sentences(
        *reasons,
        "Such a run has no score, so a comparison that includes it loses that seed.",
        when(
            can_stop_early and "to come" in states,
            "Runs that solve early also finish first, which can flatter a partial sweep.",
        ),
    )
    return Statement(text, f"{headline}: {count(len(missing), 'run')}.")


def _threshold_notices(analysis: Analysis) -> Iterator[str]:
    told = {}
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended or not goal.by_steps:
            continue
        metric = names.metric(analysis.plan, goal.metric)
        if 0 < analysis.most_evaluations(task) < EVALUATIONS_TO_SOLVE:
            told[metric] = (
                f"The threshold on {metric} must be met at {EVALUATIONS_TO_SOLVE} evaluations "
                "in a row, and no run has that many. Leave it out to compare the final values."
            )
        elif goal.unit == "epoch" and analysis.starts_at_zero(task):
            told[metric] = (
                f"The curves of {metric} start at epoch 0, and ratios compare the epochs as "
                "logged. If epoch 0 is the first that trains, they overstate a difference."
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
            present & {"to come", "failed"} and plan.command,
            "Running the sweep again trains the runs that failed or are still to come.",
        ),
        when("short" in present, "A short run ended too early, and is not scored."),
        when("diverged" in present, "A diverged run is a result."),
        phrases.rows_shown(MOST_ROWS, len(rows)),
    )
    data = noted[["variant", "task", "seed", "state", "steps", "error"]]
    data = data.replace({"state": {"to come": "missing"}})
    shown = [row[first:] for row in rows[:MOST_ROWS]]
    yield Table("exceptions", "Exceptions", note, columns[first:], shown, data)


def _plain_reasons(plan: Plan, runs: pd.DataFrame) -> "pd.Series[str]":
    """Return a stock sentence explaining each run's state, such as diverged, missing or stale."""
    reasons = []
    for task, state, steps in zip(runs["task"], runs["state"], runs["steps"], strict=True):
        where = f"{plan.tasks[task].unit} {steps:,}"
        plain = {
            "to come": f"It has reached {where}." if steps else "It has no evaluation yet.",
            "missing": f"Its curve ends at {where}." if steps else "The source has no curve of it.",
            "diverged": f"A value was not finite by {where}.",
            "no score": f"Its {names.score(plan, task)} is not a finite number.",
            "stale": "The code has changed.",
        }
        reasons.append(plain.get(state, ""))
    return pd.Series(reasons, index=runs.index)
