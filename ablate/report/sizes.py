"""What a report says of a ladder: each effect at every size, its figure, and its trend."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ablate.analysis.effects import Effect, effects_frame
from ablate.analysis.study import Analysis
from ablate.analysis.trends import HOLDING, Doubt, Trend, positions
from ablate.config.axis import shown
from ablate.config.plan import Ladder
from ablate.report.document import (
    NO_VALUE,
    Block,
    Bullets,
    Column,
    Picture,
    Ruling,
    Statement,
    Table,
)
from ablate.report.figures.axes import INK, MUTED, Appearance, tooltip, value_axis
from ablate.report.figures.facets import Facet, Facets, columns_for
from ablate.report.figures.results import effect_axis, interval_ends
from ablate.report.wording import names, phrases, reasons
from ablate.report.wording.phrases import Scale, sentences, some, when
from ablate.report.wording.scales import score_scales

MOST_STATEMENTS, MOST_PANELS, MOST_ROWS = 6, 12, 40
HEIGHT = 120  # of a panel, in points
DOUBTS: dict[Doubt, str] = {
    "few intervals": "under two sizes have an interval",
    "other scores": "the sizes are not scored alike",
    "lost runs": "runs were lost",
    "unsolved runs": "unsolved runs leave under two sizes to compare",
}


def trend_bullets(analysis: Analysis) -> Bullets:
    """Return the list under the verdicts that says how each effect changes along the ladder."""
    if not (ladder := analysis.plan.ladder) or not (trends := analysis.trends):
        return Bullets("", [])
    ruled = sorted((t for t in trends if t.ruling != "open"), key=lambda t: t.ruling == "holds")
    statements = phrases.shortened(
        (_statement(analysis, ladder, trend) for trend in ruled),
        MOST_STATEMENTS,
        lambda rest: Statement(f"{rest:,} more have a trend or hold: see Sizes."),
    )
    if undecided := [_name(analysis, trend) for trend in trends if trend.ruling == "open"]:
        statements.append(Statement(f"The trend is open for {some(undecided)}."))
    largest = max(ladder.rungs[task] for trend in trends for task in trend.effects)
    if ruled:
        statements.append(Statement(f"None of this is known past {ladder.label} {shown(largest)}."))
    return Bullets(f"With {ladder.label}", statements)


def _name(analysis: Analysis, trend: Trend) -> str:
    return names.question(analysis.plan, trend.question)


def _scale(analysis: Analysis, trend: Trend) -> Scale:
    return score_scales(analysis)[next(iter(trend.effects))]


def _statement(analysis: Analysis, ladder: Ladder, trend: Trend) -> Statement:
    scale, ends = _scale(analysis, trend), trend.ends
    first, last = (
        f"{phrases.short_size(each, scale)} at {shown(ladder.rungs[each.task])}" for each in ends
    )
    verb = "holds across" if trend.ruling == "holds" else f"{trend.ruling} with"
    text = f"from {first} to {last}."
    if trend.ruling == "reverses":
        ways = ["better" if each.is_gain else "worse" for each in ends]
        text = f"from {ways[0]} ({first}) to {ways[1]} ({last})."
    return Statement(text, f"The effect of {_name(analysis, trend)} {verb} {ladder.label}:")


def size_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the figure and the table of each effect against size."""
    if not (ladder := analysis.plan.ladder) or not analysis.trends:
        return
    drawn = [trend for trend in analysis.trends if len(_sized(trend)) > 1]
    if drawn and drawn[0].doubt != "other scores":
        yield _picture(analysis, ladder, drawn)
    yield _table(analysis, ladder)


def _sized(trend: Trend) -> list[Effect]:
    return [effect for effect in trend.effects.values() if effect.has_size]


def _picture(analysis: Analysis, ladder: Ladder, every: list[Trend]) -> Picture:
    trends = sorted(every, key=lambda trend: trend.ruling == "open")[:MOST_PANELS]
    trends = [trend for trend in every if any(trend is each for each in trends)]
    sizes = [*ladder.rungs.values()]
    places = dict(zip(ladder.rungs, positions(sizes).tolist(), strict=True))
    ticks = {places[task]: shown(size) for task, size in ladder.rungs.items()}
    across = value_axis(min(ticks), max(ticks), ladder.label)._replace(ticks=ticks)
    effects, scale = [e for trend in trends for e in _sized(trend)], _scale(analysis, trends[0])
    up = effect_axis(analysis.plan, effects, scale)
    panels = [
        Facet(
            [f"{_name(analysis, trend)}: {trend.ruling}"],
            across,
            up,
            partial(_draw, _sized(trend), places, scale),
        )
        for trend in trends
    ]
    note = sentences(
        f"Each effect against {ladder.label}{when(min(sizes) > 0, ', on a log scale')}.",
        phrases.intervals_note(
            [e for e in effects if not (e.verdict.interval and e.is_mostly_capped)]
        ),
        when(any(e.is_significant for e in effects), "A filled dot is a settled effect."),
        when(
            any(e.is_mostly_capped for e in effects),
            "At a triangle most runs of one side are unsolved, so the budget limits the effect.",
        ),
        when(len(trends) < len(every), f"Of {len(every):,} effects, {len(trends)} are drawn."),
    )
    figure = Facets(panels, columns_for(len(panels)), HEIGHT)
    return Picture("sizes", f"Effects by {ladder.label}", note, figure)


def _draw(effects: list[Effect], places: dict[str, float], scale: Scale, ax: Axes) -> None:
    ax.axhline(0, color=MUTED, linewidth=0.9)
    heights = [math.nan if each.is_mostly_capped else each.estimate.mean for each in effects]
    ax.plot([places[each.task] for each in effects], heights, color=MUTED, linewidth=0.8)
    for effect in effects:
        x, mean, bounds = places[effect.task], effect.estimate.mean, ""
        if effect.verdict.interval and not effect.is_mostly_capped:
            bounds = f" ({phrases.interval(effect, scale)})"
            ends = np.clip(interval_ends(effect), *ax.get_ylim())
            ax.plot([x, x], ends, color=INK, linewidth=1.8)
        marker = ("^" if mean > 0 else "v") if effect.is_mostly_capped else "o"
        dot = Appearance(INK, marker, is_hollow=not effect.is_significant)
        name = tooltip(f"{phrases.short_size(effect, scale)}{bounds}: {effect.verdict.ruling}")
        ax.plot(x, mean, markersize=6, gid=name, **dot.dots)


def _table(analysis: Analysis, ladder: Ladder) -> Table:
    trends, scales = analysis.trends, score_scales(analysis)
    asked = {task for trend in trends for task in trend.effects}
    tasks = sorted(asked, key=lambda task: (ladder.rungs[task], task))

    def cell(effect: Effect | None) -> str:
        size = phrases.short_size(effect, scales[effect.task]) if effect else ""
        return size + when(effect and effect.is_significant, "*") or NO_VALUE

    def row(trend: Trend) -> list[str]:
        change, scale, test = trend.change, _scale(analysis, trend), [NO_VALUE] * 3
        if change:
            test[0] = phrases.short_size(change, scale) or NO_VALUE
        if change := trend.telling_change:
            test[1:] = phrases.interval(change, scale), phrases.adjusted_p(change)
        sizes = (cell(trend.effects.get(task)) for task in tasks)
        return [_name(analysis, trend), *sizes, *test, Ruling(trend.ruling)]

    columns = [
        Column("Effect"),
        *(Column(shown(ladder.rungs[task]), phrases.capitalised(ladder.label)) for task in tasks),
        *(Column(label, "Trend") for label in ("Change", "Interval", "p", "Verdict")),
    ]
    rows, data = [*map(row, trends[:MOST_ROWS])], _frame(ladder, trends)
    title = f"Each effect at every {ladder.label}"
    return Table("sizes", title, _note(analysis, ladder), columns, rows, data)


def _note(analysis: Analysis, ladder: Ladder) -> str:
    trends, doubts = analysis.trends, dict[str, list[str]]()
    for trend in trends:
        change = trend.change
        why = reasons.why(change) if change and change.verdict.doubt else DOUBTS.get(trend.doubt)
        if change and change.is_significant and trend.ruling == "open":
            why = "its line is tilted, but the effects at the sizes do not bear that out"
        if why and trend.ruling == "open":
            doubts.setdefault(why, []).append(_name(analysis, trend))
    changes = [trend.change for trend in trends if trend.change]
    is_partial = any(trend.change and len(trend.tested) < len(trend.effects) for trend in trends)
    return sentences(
        when(any(e.is_significant for t in trends for e in t.effects.values()), "* Settled."),
        when(
            changes,
            f"Change is that of a line through the effects, from the least {ladder.label} to the "
            "greatest; p is corrected for the number of trends. Only an effect that is settled at "
            "some size grows, fades or "
            f"reverses. One holds if it is shown to change by under {HOLDING:.0%} of its mean "
            "size, or by a negligible amount.",
        ),
        phrases.intervals_note([each for trend in trends if (each := trend.telling_change)]),
        when(is_partial, "A line leaves out effects that have no spread or are mostly unsolved."),
        *(f"The trend of {some(which)} is open, as {why}." for why, which in doubts.items()),
        phrases.rows_shown(MOST_ROWS, len(trends)),
    )


def _frame(ladder: Ladder, trends: list[Trend]) -> pd.DataFrame:
    """Return a row for each effect at each rung, with the columns of its trend beside it."""
    pairs = [(trend, effect) for trend in trends for effect in trend.effects.values()]
    kept = ["task", "ratio", "difference", "low", "high", "seeds", "verdict"]
    about = [
        {"effect": trend.question.name, "size": ladder.rungs[effect.task]}
        for trend, effect in pairs
    ]
    tests = [
        (t.ruling, *((t.change.size, *t.change.interval, t.change.p_adjusted) if t.change else ()))
        for t, _ in pairs
    ]
    labels = ["trend", "change", "change_low", "change_high", "change_p_adjusted"]
    changes = pd.DataFrame(
        [dict(zip(labels, each, strict=False)) for each in tests], columns=labels
    )
    return pd.DataFrame(about).join(effects_frame(e for _, e in pairs)[kept]).join(changes)
