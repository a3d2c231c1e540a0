"""The words for each reason that a comparison is undecided. `analysis/verdict.py` picks it."""

from typing import NamedTuple

from ablate.analysis.effects import Effect
from ablate.analysis.stats import FEWEST_SEEDS
from ablate.analysis.verdict import NextStep, Reason, Verdict
from ablate.config.goal import Goal
from ablate.report.wording import names

MOST_SEEDS_TO_NAME = 50  # Beyond this, the number is more noise than advice.


class Wording(NamedTuple):
    """The texts that explain one `Reason` in each part of a report. An empty one is not shown."""

    clause: str  # for a sentence; `clause` fills in its fields
    in_grid: str = ""  # under the ruling, in the answer's grid
    in_effects: str = ""  # in the table of effects, whose caption explains it; `clause` fills it in
    in_caption: str = ""  # a sentence under the table of results


WORDINGS = {
    Reason.NO_SEEDS: Wording("no seed has {value} for every variant compared", "no complete seed"),
    Reason.IDENTICAL: Wording("the variants compared have identical curves", "identical curves"),
    Reason.BOTH_UNSOLVED: Wording("both sides are unsolved in nearly every seed", "both unsolved"),
    Reason.ONE_RUN: Wording("it includes a variant whose seeds are all one run", "one run"),
    Reason.UNSEEDED: Wording("the seed does not reach the script", "unseeded", "unseeded"),
    Reason.MIXED_LIBRARIES: Wording(
        "its sides were trained with different versions of a library",
        in_grid="mixed libraries",
        in_effects="mixed libraries",
        in_caption="Sides that differ in a library's version are not tested.",
    ),
    Reason.MIXED_CODE: Wording(
        "one side was trained before the code or data changed, and the other after",
        in_grid="one side is stale",
        in_effects="one side is stale",
        in_caption="Sides of which only one is stale are not tested.",
    ),
    Reason.NO_AREA: Wording(
        "a curve is below 0 or not a number somewhere, so it has no mean logarithm; set task.score "
        "to last or best",
        in_grid="no area",
    ),
    Reason.STOPPED_RUNS: Wording(
        "a run was stopped by hand, and can fairly be neither left out nor counted",
        in_grid="a run was stopped",
        in_effects="stopped run",
        in_caption="Sides with a run that was stopped by hand are not tested.",
    ),
    Reason.TOO_FEW_SEEDS: Wording(
        f"a verdict takes at least {FEWEST_SEEDS} seeds", "no test yet", "too few seeds"
    ),
    Reason.IRREGULAR_RUNS: Wording(
        "the t-test is not trusted with {irregular}, and the exact test needs more seeds",
        in_grid="no test yet",
        in_effects="{irregular}",
    ),
    Reason.RARE_FAILURES: Wording(
        "some runs end far from their variant's others, so the t-test is not trusted, and the "
        "exact test needs more seeds",
        in_grid="no test yet",
        in_effects="rare failures",
    ),
    Reason.NO_SPREAD: Wording(
        "the t-test needs some spread, and the exact test more seeds",
        in_grid="no test yet",
        in_effects="no spread",
    ),
    Reason.LOPSIDED_NOISE: Wording(
        "one side is far noisier than the other, which calls for stronger evidence",
        in_effects="unequal noise",
        in_caption="Sides that differ much in noise need stronger evidence.",
    ),
    Reason.LOST_RUNS: Wording(
        "one side lost more runs, so it cannot be called better, nor the difference negligible",
        in_effects="unequal losses",
    ),
    Reason.SCREENED_OUT: Wording(
        "its one run did not stand out, so the screen gave it no more",
        in_grid="screened out",
        in_effects="screened out",
    ),
    Reason.UNCONFIRMED: Wording(
        "the screen gives no verdict, and the fresh seeds are still to come",
        in_grid="not yet confirmed",
        in_effects="not yet confirmed",
    ),
    Reason.HIDDEN_BY_BUDGET: Wording(
        "most runs are unsolved, so {cap} hides how far they differ",
        in_grid="mostly unsolved",
        in_effects="mostly unsolved",
    ),
    Reason.NOISE: Wording("the seeds cannot tell"),
    Reason.NO_RUNS: Wording("no run on {task} has finished"),
    Reason.VARIANT_NOT_RUN: Wording("{task} has no finished run of {variants}"),
    Reason.UNKNOWN_MEASUREMENT: Wording("{probe} measured {names}, not {measurement}"),
    Reason.CURVE_NEEDS_X: Wording("{measurement} is a curve, so the claim needs an x"),
    Reason.VARIANT_NOT_MEASURED: Wording("{probe} has no value ({measurement}) for {variants}"),
}


def told_reason(verdict: Verdict) -> Reason | None:
    """Return the reason to tell. Where the budget hides an effect, that matters most."""
    is_hidden = (
        verdict.reason is Reason.IRREGULAR_RUNS and NextStep.LARGER_BUDGET in verdict.next_step
    )
    return Reason.HIDDEN_BY_BUDGET if is_hidden else verdict.reason


def wording(verdict: Verdict) -> Wording:
    """Return the words for a verdict's reason, which are all empty if it has none."""
    return WORDINGS[reason] if (reason := told_reason(verdict)) else Wording("")


def why(effect: Effect) -> str:
    """Return the clause that says why an effect is undecided, or "" if it is decided."""
    return _filled(wording(effect.verdict).clause, effect.goal)


def label(effect: Effect) -> str:
    """Return the same in a word or two, or "" if it goes without saying."""
    return _filled(wording(effect.verdict).in_effects, effect.goal)


def why_no_size(effect: Effect) -> str:
    """Return the clause that says why an effect has no size."""
    is_told = effect.verdict.ruling == "not estimable" or effect.is_screening
    return why(effect) if is_told else "lost runs leave none to give"


def clause(reason: Reason, goal: Goal, measurement: str | None = None, **fields: str) -> str:
    """Return the clause that explains why a comparison is undecided, from `reason`'s template.

    `measurement` names the probe value that a claim is about, and `fields` fill other placeholders.
    """
    return _filled(WORDINGS[reason].clause, goal, measurement, **fields)


def _filled(template: str, goal: Goal, measurement: str | None = None, **fields: str) -> str:
    irregular = "unsolved runs" if goal.by_steps else "lost runs"
    return template.format(
        value=f"a value ({measurement})" if measurement else "a score",
        irregular="runs that have no value" if measurement else irregular,
        cap=names.cap([goal]),
        measurement=measurement,
        **fields,
    )
