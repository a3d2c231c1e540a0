"""What a report says before anything else: a switch or a seed that does nothing."""

from collections import defaultdict
from collections.abc import Iterator

from ablate.analysis.repeats import Duplicates, IdleLevel, idle_settings
from ablate.analysis.study import Analysis
from ablate.config.plan import SWITCH_LEVELS, Plan
from ablate.report.document import Statement
from ablate.report.wording import names
from ablate.report.wording.phrases import listed, sentences, shortened, some, when

MOST_ALERTS = 12  # about switches and variants
MAY_BE_CHANCE = "So few distinct values can also agree by chance, as perfect scores do."


def alerts(analysis: Analysis) -> list[Statement]:
    """Return the warnings that open a report: switches and seeds that do nothing."""

    def more(rest: int) -> Statement:
        return Statement(
            "effects.csv marks their comparisons.", f"{rest:,} more sets are identical."
        )

    return [*shortened(_idle(analysis), MOST_ALERTS, more), *_seeds(analysis)]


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
