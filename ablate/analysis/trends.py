"""How each effect changes along a ladder of sizes: it grows, fades, reverses, holds or is open.

An effect's trend is the slope of a straight line through its value at each rung, against the
logarithm of the size. That is a weighted sum of scores, as an interaction is, so each seed gives
one number and the usual tests rule on it. Runs of one seed may then be alike across the rungs, and
each rung may have its own noise.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ablate.analysis.answers import SwitchEffect
from ablate.analysis.contrasts import Contrast, Question
from ablate.analysis.effects import Effect, measure_family
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Scores
from ablate.analysis.screening import fresh_only
from ablate.config.plan import Ladder

TrendRuling = Literal["grows", "fades", "reverses", "holds", "open"]
Doubt = Literal["", "few intervals", "other scores", "lost runs", "unsolved runs"]
HOLDING = 0.5  # of its mean size, by which an effect may change and still hold


class Trend(NamedTuple):
    """A switch's effect at each rung of a ladder, and the test of its change along them."""

    question: Question
    effects: dict[str, Effect]  # by task, the smallest rung first
    tested: list[Effect]  # those of them that the line goes through
    change: Effect | None = None  # along the line, from the first of those to the last
    doubt: Doubt = ""  # why there is no test

    @property
    def ends(self) -> tuple[Effect, Effect]:
        """The first and last tested effects, or else two whose own verdicts are opposite."""
        settled = [each for each in self.tested if each.is_significant]
        opposite = [each for each in settled if each.is_gain != settled[0].is_gain]
        return (settled[0], opposite[-1]) if opposite else (self.tested[0], self.tested[-1])

    @property
    def ruling(self) -> TrendRuling:
        if self.change is None:
            return "open"
        if {each.verdict.ruling for each in self.ends} == {"helps", "hurts"}:
            return "reverses"
        if not self.change.is_significant:
            return "holds" if self._is_level(self.change) else "open"
        first, last = (each.measured.mean for each in self.ends)
        sure = [each.measured.mean for each in self.ends if each.excludes_zero]
        # Only a settled effect has a trend, so a study without effects gets no more false alarms.
        if not (sure and any(each.is_significant for each in self.tested)):
            return "open"
        if (last - first) * self.change.measured.mean <= 0:  # A bump between them tilts the line.
            return "open"
        if sure[0] * sure[-1] < 0:
            return "reverses"
        return "grows" if sure[0] * self.change.measured.mean > 0 else "fades"

    @property
    def telling_change(self) -> Effect | None:
        """The change along the line, unless its test alone would suggest another ruling."""
        has_trend = self.ruling not in ("open", "holds")
        return self.change if self.change and self.change.is_significant == has_trend else None

    def _is_level(self, change: Effect) -> bool:
        """Whether the change is shown to be small, and no rung strays from the others."""
        means = [each.measured.mean for each in self.tested]
        margins = [HOLDING * abs(float(np.mean(means)))]
        if within := min(each.within or 0 for each in self.tested):
            margins.append(math.log(within) if change.is_ratio else within)
        margin = max(margins)
        inside = change.placement(math.exp(margin) if change.is_ratio else margin) == "inside"
        return inside and max(means) - min(means) <= margin


def positions(sizes: list[float]) -> Floats:
    """Return the sizes on the scale of the trend: logarithms, unless one is 0 or less."""
    return np.log(sizes) if min(sizes) > 0 else np.array(sizes, dtype=float)


def find_trends(
    ladder: Ladder, scores: Mapping[str, Scores], answers: Mapping[str, list[SwitchEffect]]
) -> list[Trend]:
    """Return the trend of each switch and variant that is asked about on two rungs or more."""
    # The runs that let a variant through a screen flatter it, at that size alone.
    rungs = [fresh_only(scores[task]) for task in sorted(scores.keys() & ladder.rungs.keys())]
    rungs.sort(key=lambda each: ladder.rungs[each.task])
    asked: dict[tuple[bool, str], tuple[Question, dict[str, Effect]]] = {}
    for rung in rungs:
        for question, effect in answers[rung.task]:
            key = question.factor is None, question.name
            asked.setdefault(key, (question, {}))[1][rung.task] = effect
    trends = [_untested(ladder, *each) for each in asked.values() if len(each[1]) > 1]
    if len({(r.goal.metric, r.goal.direction, r.goal.scored_by) for r in rungs}) > 1:
        return [trend._replace(doubt="other scores") for trend in trends]
    if not (slopes := [_slope(ladder, trend) for trend in trends if not trend.doubt]):
        return trends
    changes = iter(_measure(_side_by_side(rungs), slopes))
    return [trend if trend.doubt else trend._replace(change=next(changes)) for trend in trends]


def _untested(ladder: Ladder, question: Question, effects: dict[str, Effect]) -> Trend:
    """Return a trend with the rungs that can show it, or with the reason that none can."""
    # An effect that the budget has cut off would bend the line towards zero.
    measured = (e for e in effects.values() if e.has_size and not math.isnan(e.estimate.low))
    tested = [each for each in measured if not each.is_mostly_capped]
    doubt: Doubt = ""
    if any(each.losses for each in effects.values()):
        doubt = "lost runs"
    elif len({ladder.rungs[each.task] for each in tested}) < 2:
        is_capped = any(each.is_mostly_capped for each in effects.values())
        doubt = "unsolved runs" if is_capped else "few intervals"
    return Trend(question, effects, tested, doubt=doubt)


def _slope(ladder: Ladder, trend: Trend) -> Contrast:
    """Return the contrast that is the least-squares line's change over the tested rungs."""
    places = positions([ladder.rungs[each.task] for each in trend.tested])
    centred = places - places.mean()
    shares = (centred * np.ptp(places) / (centred @ centred)).round(12).tolist()
    weights = {
        _column(effect.task, variant): share * weight
        for effect, share in zip(trend.tested, shares, strict=True)
        for variant, weight in effect.contrast.weights.items()
        if share  # The middle of three even rungs says nothing of the slope.
    }
    return Contrast(trend.question.name, "interaction", trend.question.name, weights)


def _column(task: str, variant: str) -> str:
    return f"{variant} on {task}"


def _side_by_side(rungs: list[Scores]) -> Scores:
    """Return the rungs' scores as those of one task, with a column for each rung and variant."""
    first = rungs[0]
    solved = [each.solved for each in rungs if each.solved is not None]
    return Scores(
        task="",
        goal=first.goal,
        seeds=first.seeds,
        variants=[_column(each.task, variant) for each in rungs for variant in each.variants],
        values=np.hstack([each.values for each in rungs]),
        finished=np.hstack([each.finished for each in rungs]),
        irregular=np.hstack([each.irregular for each in rungs]),
        lower_is_better=first.lower_is_better,
        solved=np.hstack(solved) if solved else None,
        looks=first.looks,
        is_paired=all(each.is_paired for each in rungs),
    )


def _measure(scores: Scores, slopes: list[Contrast]) -> list[Effect]:
    """Test the slopes as one family: once, or at each look of `seeds: auto`."""
    if scores.looks is None:
        return measure_family(scores, slopes)
    changes = []
    for slope in slopes:
        for seen in scores.at_looks(slope.weights):
            (change,) = measure_family(seen, [slope], family_size=len(slopes))
            if change.is_significant:
                break
        changes.append(change)
    return changes
