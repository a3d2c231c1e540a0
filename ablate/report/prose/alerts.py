"""The alerts that open a report: signs that the study does not test what it was meant to."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ablate.analysis.repeats import Duplicates, IdleLevel, idle_settings
from ablate.analysis.study import Analysis
from ablate.config.metrics import split_of
from ablate.config.plan import SWITCH_LEVELS, Plan
from ablate.report.document import Statement
from ablate.report.prose.costs import cost_alerts
from ablate.report.prose.provenance import which_runs
from ablate.report.wording import names
from ablate.report.wording.phrases import listed, sentences, shortened, some, when

MOST_ALERTS = 12  # of one kind
PASS_THE_SEED = (
    "Pass the seed to the training code: for a script, put seed: ${seed} in args. If the code sets "
    "its own, put reseed: true in the base, which also moves a data split that it seeds."
)
MAY_BE_CHANCE = "So few distinct values can also agree by chance, as perfect scores do."


def alerts(analysis: Analysis) -> list[Statement]:
    """Return the warnings that open a report, the gravest first."""
    kinds = {
        "warnings, which runs.csv has": _warnings(analysis),
        "libraries differ": _mixed_libraries(analysis),
        "sets are identical, which effects.csv marks": _idle(analysis),
        "tasks are scored at unequal points": cost_alerts(analysis),
    }
    told = [alert for rest, every in kinds.items() for alert in _few(every, rest)]
    return [*told, *_seeds(analysis), *_unseeded(analysis), *_chosen_on_the_score(analysis.plan)]


def _few(every: Iterator[Statement], rest: str) -> list[Statement]:
    return shortened(every, MOST_ALERTS, lambda number: Statement("", f"{number:,} more {rest}."))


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
            PASS_THE_SEED,
            when(not is_all, "A method with no randomness needs no fix, but is still one run."),
        )
        which = when(not is_all, f" for {some(variants)}")
        yield Statement(text, f"The seed {_does_nothing(is_certain)}{which}{_on(plan, where)}.")


def _warnings(analysis: Analysis) -> Iterator[Statement]:
    """Yield each doubt that was stored with a run. Those that differ only in numbers come once."""
    runs, rows = analysis.results.runs, defaultdict(list)
    texts: dict[str, str] = {}
    for row, warnings in runs.loc[runs["warnings"] != "", "warnings"].items():
        for text in warnings.splitlines():
            texts.setdefault(kind := re.sub(r"\d+", "", text), text)
            rows[kind].append(row)
    for kind, text in texts.items():
        own = runs[runs.index.isin(rows[kind])]
        which = "every run" if len(own) == len(runs) else which_runs(analysis.plan, own)
        yield Statement(f"This concerns {which}.", text)


def _unseeded(analysis: Analysis) -> Iterator[Statement]:
    plan, variants = analysis.plan, defaultdict[str, dict[str, None]](dict)
    for task, scores in analysis.scores.items():
        for variant, fault in scores.confounds.unseeded.items():
            if variant not in analysis.repeats[task].one_run:
                variants[fault][names.variant(plan, variant)] = None
    for fault, alike in variants.items():
        which = when(len(alike) < len(plan.variants), f" of {some(alike)}")
        yield Statement(
            "Its runs may then be one draw that differs only by rounding, so they get no verdict. "
            f"{PASS_THE_SEED} If its runs are independent draws as they are, add "
            "study.independent_runs=true.",
            f"The script{which} {fault}.",
        )


def _mixed_libraries(analysis: Analysis) -> Iterator[Statement]:
    mixed = {(e.task, library) for e in analysis.effects for library in e.mixed_libraries}
    mixed |= {
        (effect.task, library)
        for claim in analysis.claims
        for effect in claim.evidence
        for library in effect.mixed_libraries
    }
    runs = analysis.results.runs
    for task, library in sorted(mixed):
        used = analysis.scores[task].confounds.libraries[library]
        own = runs[runs["task"] == task]
        keys = zip(own["variant"], own["seed"], strict=True)
        versions = [used.get(variant, {}).get(seed, "") for variant, seed in keys]
        groups = own.assign(version=versions).groupby("version")
        each = [
            f"{version!s} for {which_runs(analysis.plan, group)}"
            for version, group in groups
            if version
        ]
        yield Statement(
            f"It is {'; '.join(each)}. Such comparisons get no verdict. To even them out, delete "
            "from results/runs the runs of the version that you no longer have, and sweep again: "
            "runs.csv gives each run's id and libraries. If the versions are what you compare, add "
            f"'study.libraries_may_differ=[{library}]'.",
            f"The sides differ in their version of {library}{_on(analysis.plan, [task])}.",
        )


def _chosen_on_the_score(plan: Plan) -> Iterator[Statement]:
    """Warn where a checkpoint or a setting was chosen on the data that give the score."""
    tasks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task, goal in plan.tasks.items():
        tuned_by = plan.tuning.tasks[task].by if plan.tuning else None
        for choice, by in (("checkpoint", goal.select), ("tuned setting", tuned_by)):
            split = split_of(by or "")
            is_same_data = split == split_of(goal.metric) and (split or by == goal.metric)
            if by and is_same_data and split != "training":
                tasks[choice, by].append(task)
    for (choice, by), where in tasks.items():
        yield Statement(
            f"It is chosen by {names.metric(plan, by)}, so noise flatters the scores, and those of "
            "a noisy variant most. Score a metric of other data.",
            f"Each {choice} is chosen on the data that score it{_on(plan, where)}.",
        )
