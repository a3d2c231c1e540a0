"""The verdict on a comparison: its ruling, the reason if there is none yet, and the next step.

Nothing else decides why a comparison is open. To add a reason, add a member to `Reason`, a rule to
`_why_not_estimable` or `_why_untrusted`, and its wording to `report/wording/reasons.py`. A rule
reads `Evidence`, and then holds for effects, claims and `seeds: auto` alike.
"""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, StrEnum, auto
from functools import cached_property, reduce
from operator import or_
from typing import Literal

import pandas as pd

from ablate.analysis import stats
from ablate.analysis.evidence import Evidence
from ablate.config.plan import Claim

EffectRuling = Literal["helps", "hurts", "negligible", "open", "not estimable"]
ClaimRuling = Literal["supported", "contradicted", "inconclusive", "untested"]

NEARLY_ALL = 0.9
SEEDS_TO_TRUST_A_TIE = 8


class Reason(StrEnum):
    """Why a comparison is undecided. The `doubt` column of `effects.csv` holds these values."""

    # It is not estimable.
    NO_SEEDS = "no seeds"
    IDENTICAL = "identical"
    BOTH_UNSOLVED = "both unsolved"
    ONE_RUN = "one run"
    UNSEEDED = "unseeded"
    MIXED_LIBRARIES = "mixed libraries"
    MIXED_CODE = "mixed code"
    NO_AREA = "no area"
    STOPPED_RUNS = "stopped runs"
    # It is open, whatever its interval says.
    TOO_FEW_SEEDS = "too few seeds"
    IRREGULAR_RUNS = "irregular runs"
    RARE_FAILURES = "rare failures"
    NO_SPREAD = "no spread"
    LOPSIDED_NOISE = "lopsided noise"
    LOST_RUNS = "lost runs"
    SCREENED_OUT = "screened out"
    UNCONFIRMED = "unconfirmed"
    # It was tested, and the test does not decide it.
    HIDDEN_BY_BUDGET = "hidden by budget"
    NOISE = "noise"
    # A claim is untested.
    NO_RUNS = "no runs"
    VARIANT_NOT_RUN = "variant not run"
    UNKNOWN_MEASUREMENT = "unknown measurement"
    CURVE_NEEDS_X = "curve needs x"
    VARIANT_NOT_MEASURED = "variant not measured"


_OF_NOISE = (Reason.NOISE, Reason.LOPSIDED_NOISE)  # the open verdicts whose intervals are trusted


class NextStep(Flag):
    """What could settle a comparison. Several may apply, and none does once it is decided."""

    NONE = 0
    MORE_SEEDS = auto()
    LARGER_BUDGET = auto()
    SET_MARGIN = auto()  # `within`, without which no effect is negligible
    FIX_STUDY = auto()  # such as a switch that does nothing, or runs that give no value


@dataclass(frozen=True)
class Verdict:
    """The ruling on an effect or a claim, why it is undecided, and what would settle it."""

    ruling: EffectRuling | ClaimRuling
    reason: Reason | None = None  # None once it is decided
    next_step: NextStep = NextStep.NONE
    # Of a ratio or a difference. There is one only if it is trusted, and agrees with the ruling.
    interval: tuple[float, float] | None = None
    confidence: float = math.nan  # of that interval
    names: Sequence[str] = ()  # the variants or measurements that the reason is about
    # The seeds that `seeds_needed` is estimated from, and the margin of a `similar` claim.
    pilot: Evidence | None = field(default=None, repr=False)
    within: float | None = None

    @property
    def is_settled(self) -> bool:
        """Whether more seeds would be wasted on the comparison, so `seeds: auto` adds none."""
        return NextStep.MORE_SEEDS not in self.next_step

    @property
    def is_final(self) -> bool:
        """Whether it stands, even if its variants get more seeds for other comparisons' sake."""
        return self.is_settled and self.reason is not Reason.HIDDEN_BY_BUDGET

    @property
    def doubt(self) -> Reason | None:
        """Why an effect is undecided, or None if it is decided or just lacks seeds or budget."""
        is_plain = self.reason in (Reason.NOISE, Reason.HIDDEN_BY_BUDGET)
        return self.reason if self.ruling == "open" and not is_plain else None

    @cached_property
    def seeds_needed(self) -> float:
        """The number of seeds that would settle the comparison, or NaN if that is unknown."""
        if self.pilot is None:
            return math.nan
        if self.within is None:
            return self.pilot.seeds_needed
        return self.pilot.seeds_to_place(self.within)


def _why_not_estimable(evidence: Evidence) -> Reason | None:
    """Return the reason that an effect cannot be estimated from the runs, if there is one."""
    if evidence.lacks_area:
        return Reason.NO_AREA
    if evidence.has_stopped_runs:
        return Reason.STOPPED_RUNS
    if not (evidence.seeds or (evidence.screen and evidence.is_screening)):
        return Reason.NO_SEEDS
    if evidence.is_identical:
        return Reason.IDENTICAL
    unsolved = (statistics.fmean(side or [0]) for side in evidence.unsolved_by_side)
    if min(unsolved) >= NEARLY_ALL - 1e-9 and not (evidence.shows_effect or evidence.is_screening):
        return Reason.BOTH_UNSOLVED
    if evidence.has_one_run:
        return Reason.ONE_RUN
    if evidence.is_unseeded:
        return Reason.UNSEEDED
    if evidence.has_mixed_code:
        return Reason.MIXED_CODE
    return Reason.MIXED_LIBRARIES if evidence.mixed_libraries else None


def _why_untrusted(evidence: Evidence) -> Reason | None:
    """Return why no test of a comparison is valid, such as too few seeds, or None if one is."""
    if evidence.seeds < stats.FEWEST_SEEDS:
        if evidence.screen and evidence.is_screening:
            return Reason.UNCONFIRMED if evidence.screen.goes_on else Reason.SCREENED_OUT
        return Reason.TOO_FEW_SEEDS
    if evidence.basis is not None:
        return None
    if evidence.has_irregular_runs:
        return Reason.IRREGULAR_RUNS
    return Reason.RARE_FAILURES if evidence.tails else Reason.NO_SPREAD


def _why_undecided(evidence: Evidence, *, is_near: bool, is_hidden: bool) -> Reason:
    """Return why a valid test reached no verdict.

    `is_near`: it would have, with equal variances. `is_hidden`: unsolved runs mask any difference.
    """
    if evidence.losses.excess:
        return Reason.LOST_RUNS
    if is_near and evidence.is_lopsided:
        return Reason.LOPSIDED_NOISE
    return Reason.HIDDEN_BY_BUDGET if is_hidden else Reason.NOISE


def _next_step(evidence: Evidence, reason: Reason) -> NextStep:
    """Return what could settle a comparison that is undecided for `reason`.

    Three unsolved, unscored or tied seeds may be chance, so they still call for more seeds: a
    variant that solves 40% of its runs fails all three one time in five.
    """
    seeds = evidence.seeds if evidence.is_screening else evidence.look or evidence.seeds
    match reason:
        case Reason.NO_SEEDS:
            step, goes_on = NextStep.FIX_STUDY, seeds <= stats.FEWEST_SEEDS
        case Reason.BOTH_UNSOLVED:
            step, goes_on = NextStep.LARGER_BUDGET, seeds <= stats.FEWEST_SEEDS
        case Reason.IDENTICAL | Reason.ONE_RUN:
            step = NextStep.FIX_STUDY
            goes_on = evidence.may_be_chance and seeds < SEEDS_TO_TRUST_A_TIE
        case Reason.HIDDEN_BY_BUDGET:
            step, goes_on = NextStep.LARGER_BUDGET, seeds < SEEDS_TO_TRUST_A_TIE
        case Reason.UNSEEDED | Reason.MIXED_LIBRARIES | Reason.MIXED_CODE | Reason.NO_AREA:
            step, goes_on = NextStep.FIX_STUDY, False
        case Reason.STOPPED_RUNS:
            step, goes_on = NextStep.FIX_STUDY, False
        case Reason.IRREGULAR_RUNS if evidence.is_hidden_by_budget:
            step, goes_on = NextStep.LARGER_BUDGET, True
        case Reason.NOISE | Reason.LOPSIDED_NOISE if evidence.within is None:
            step, goes_on = NextStep.SET_MARGIN, True
        case _:
            step, goes_on = NextStep.NONE, True
    return step | NextStep.MORE_SEEDS if goes_on and not evidence.is_closed else step


def rule_on_effect(evidence: Evidence) -> Verdict:
    """Return the verdict on an effect: it helps, hurts, is negligible, open or not estimable."""
    if reason := _why_not_estimable(evidence):
        return Verdict("not estimable", reason, _next_step(evidence, reason))
    if not (reason := _why_untrusted(evidence)):
        if evidence.shows_effect:
            ruling: EffectRuling = "helps" if evidence.is_gain else "hurts"
            sign = math.copysign(1, evidence.t_test.mean)
            return _with_interval(Verdict(ruling), evidence, lambda *ends: _side(*ends) == sign)
        if evidence.is_narrow and not evidence.is_mostly_unsolved:
            return _with_interval(Verdict("negligible"), evidence)
        is_near = evidence.rejects or evidence.placement(evidence.within, firm=False) == "inside"
        reason = _why_undecided(evidence, is_near=is_near, is_hidden=evidence.is_hidden_by_budget)
    # Two seeds say too little of the noise to give a number of seeds.
    is_blind = evidence.seeds < stats.FEWEST_SEEDS or reason is Reason.LOST_RUNS
    pilot = None if is_blind else evidence
    verdict = Verdict("open", reason, _next_step(evidence, reason), pilot=pilot)
    margin = evidence.margin(evidence.within) if evidence.within else 0

    def is_open(low: float, high: float) -> bool:
        return not _side(low, high) and max(-low, high) > margin

    return _with_interval(verdict, evidence, is_open) if reason in _OF_NOISE else verdict


def _side(low: float, high: float) -> int:
    """Return 1 if an interval lies above zero, -1 if it lies below, and otherwise 0."""
    return (low > 0) - (high < 0)


def _with_interval(
    verdict: Verdict, evidence: Evidence, agrees: Callable[[float, float], bool] = lambda *_: True
) -> Verdict:
    """Give a verdict the narrowest of the t intervals whose ends agree with it, if any does.

    The usual one leaves out the correction for other comparisons, so an open verdict may need a
    wider one. None may agree with an exact test, and a bound has none.
    """
    if not (evidence.is_bound or math.isnan(evidence.estimate.low)):
        for confidence in evidence.confidences:
            if agrees(*evidence.measured.interval(1 - confidence)):
                interval = evidence.interval_at(confidence)
                return replace(verdict, interval=interval, confidence=confidence)
    return replace(verdict, interval=None, confidence=math.nan)


def rule_on_claim(claim: Claim, evidence: Evidence) -> Verdict:
    """Return whether a comparison supports or contradicts a claim, or leaves it undecided."""
    verdict = rule_on_effect(evidence)
    if verdict.ruling == "not estimable":
        return replace(verdict, ruling="inconclusive" if evidence.seeds else "untested")
    if claim.within is not None:
        return _rule_on_similar(evidence, claim.within)
    if verdict.ruling not in ("helps", "hurts"):
        if verdict.ruling == "negligible":
            verdict = _with_interval(verdict, evidence, lambda *ends: not _side(*ends))
        return _inconclusive(verdict, evidence, verdict.reason or Reason.NOISE)
    if claim.expect in ("higher", "lower"):
        agrees = (evidence.t_test.mean > 0) == (claim.expect == "higher")
    else:
        agrees = evidence.is_gain == (claim.expect in ("faster", "better"))
    return replace(verdict, ruling="supported" if agrees else "contradicted")


def _rule_on_similar(evidence: Evidence, within: float) -> Verdict:
    is_hidden = evidence.is_mostly_unsolved  # The cap makes any two variants look alike.
    if not (reason := _why_untrusted(evidence)):
        if (placement := evidence.placement(within)) == "outside":
            return _with_interval(Verdict("contradicted"), evidence)
        if placement == "inside" and not is_hidden:
            return _with_interval(Verdict("supported"), evidence)
        is_near = not is_hidden and evidence.placement(within, firm=False) is not None
        reason = _why_undecided(evidence, is_near=is_near, is_hidden=is_hidden)
    pilot = None if is_hidden or reason in (Reason.TOO_FEW_SEEDS, Reason.LOST_RUNS) else evidence
    verdict, margin = Verdict("open", pilot=pilot, within=within), evidence.margin(within)
    if reason in _OF_NOISE:
        verdict = _with_interval(
            verdict, evidence, lambda a, b: a <= margin < b or a < -margin <= b
        )
    return _inconclusive(verdict, evidence, reason)


def _inconclusive(verdict: Verdict, evidence: Evidence, reason: Reason) -> Verdict:
    next_step = _next_step(evidence, reason) & ~NextStep.SET_MARGIN  # It decides no claim.
    return replace(verdict, ruling="inconclusive", reason=reason, next_step=next_step)


def rule_on_best(together: Sequence[Verdict], alone: Sequence[Verdict]) -> Verdict:
    """Return the verdict on a claim that a variant is best, from its verdict against each rival.

    `together` are corrected for multiple comparisons, and one loss there contradicts the claim.
    `alone` are uncorrected, and all must be wins to support it.
    """
    next_step = reduce(or_, (each.next_step for each in together), NextStep.NONE)
    if not (measured := [each for each in together if each.reason is not Reason.NO_SEEDS]):
        return Verdict("untested", Reason.NO_SEEDS, next_step)
    if any(each.ruling == "hurts" for each in together):
        return Verdict("contradicted")
    if all(each.ruling == "helps" for each in alone):
        return Verdict("supported")
    if all(each.ruling == "not estimable" for each in together):
        return Verdict("inconclusive", measured[0].reason, next_step)
    for each in measured:  # No number of seeds would beat such a rival.
        if each.ruling == "not estimable" and each.is_settled:
            return Verdict("inconclusive", each.reason, each.next_step)
    reason = next((each.doubt for each in together if each.doubt), Reason.NOISE)
    return Verdict("inconclusive", reason, NextStep.MORE_SEEDS)


def why_untested(
    claim: Claim, variants: Sequence[str], finished: Collection[str], measured: pd.DataFrame
) -> tuple[Reason, Sequence[str]]:
    """Return why a study's claim, such as "A beats B", has no data, and the names involved.

    The claim compares `variants`. `finished` are those with a finished run on its task, and
    `measured` has the rows of measurements.csv that the claim is about.
    """
    if not finished:
        return Reason.NO_RUNS, ()
    if waiting := [name for name in variants if name not in finished]:
        return Reason.VARIANT_NOT_RUN, waiting
    if claim.probe is None:
        return Reason.NO_SEEDS, ()
    named = measured[measured["name"] == claim.measurement]
    if len(measured) and named.empty:
        return Reason.UNKNOWN_MEASUREMENT, measured["name"].unique().tolist()
    if len(named) and claim.x is None and named["x"].notna().all():
        return Reason.CURVE_NEEDS_X, ()
    if lacking := [name for name in variants if name not in set(named["variant"])]:
        return Reason.VARIANT_NOT_MEASURED, lacking
    return Reason.NO_SEEDS, ()
