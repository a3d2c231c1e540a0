"""What is said beside an effect whose two sides differ in size or in speed."""

import math
from collections.abc import Iterator
from functools import partial

from ablate.analysis.costs import SIZE_MARGIN, TIME_FACTOR, Size, Time
from ablate.analysis.effects import Effect, effects_frame
from ablate.analysis.study import Analysis
from ablate.report import phrases
from ablate.report.document import NO_VALUE, Table, crosstab
from ablate.report.phrases import sentences, when


def cost_notes(analysis: Analysis, effect: Effect) -> str:
    size, time = analysis.size_of(effect), analysis.time_of(effect)
    return sentences(_size_note(size) if size else "", _time_note(effect, time) if time else "")


def size_change(size: Size) -> str:
    """Such as "+14%"."""
    if not size.rival:
        return f"+{size.own:,.0f}"
    change = size.own / size.rival - 1
    is_borderline = round(abs(change), 2) == SIZE_MARGIN
    return f"{change:+.1%}" if is_borderline else f"{change:+,.0%}"


def _size_note(size: Size) -> str:
    return (
        f"It also changes the size: {size.own:,.0f} {when(size.is_trainable, 'trainable ')}"
        f"parameters against {size.rival:,.0f} ({size_change(size)})."
    )


def _time_note(effect: Effect, time: Time) -> str:
    cost = (
        f"It costs {'more' if time.ratio > 1 else 'less'}: each {effect.goal.unit} takes "
        f"{phrases.number(time.ratio, 2)} times as long."
    )
    if (equal := time.at_equal_time) is None:
        return f"{cost} The curves do not show its effect at equal time."
    gain = phrases.size_in(equal, effect.goal.metric)
    if equal.is_ratio:
        gain = f"{phrases.size(equal)} times the time to solve"
    interval = phrases.interval(equal)
    aside = when(interval != NO_VALUE, f" (95% interval {interval})")
    return f"{cost} At equal time it gives {gain}{aside}."


def equal_time_tables(analysis: Analysis) -> Iterator[Table]:
    times = {
        (effect.task, effect.contrast.name): (effect, time)
        for effect in analysis.effects
        if effect.contrast.family != "conditional" and (time := analysis.time_of(effect))
    }
    if not times:
        return
    effects = [effect for effect, _ in times.values()]

    def cells(effect: Effect) -> dict[str, str]:
        ratio, equal = times[effect.task, effect.contrast.name][1]
        return {
            f"Time per {effect.goal.unit}": phrases.number(ratio, 2),
            "As run": phrases.size(effect),
            "At equal time": phrases.size(equal) if equal else NO_VALUE,
            "95% interval": phrases.interval(equal) if equal else NO_VALUE,
        }

    unit = phrases.unit(effect.goal for effect in effects)
    note = sentences(
        f"Comparisons whose time per {unit} differs by a factor of over {TIME_FACTOR} across the "
        "seeds, with the ratio of those times.",
        when(
            not all(effect.is_ratio for effect in effects),
            "At equal time, a difference is read from the curves when the quickest variant ends, "
            "between evaluations if need be.",
        ),
        when(
            any(effect.is_ratio for effect in effects),
            "At equal time, a ratio compares times to solve, up to the quickest variant's limit.",
        ),
        "The verdicts do not use these figures.",
    )
    data = effects_frame(effects)[["task", "effect", "ratio", "difference"]]
    data["time_ratio"] = [time.ratio for _, time in times.values()]
    data[["at_equal_time", "low", "high"]] = [
        [equal.size, *equal.interval] if equal else [math.nan] * 3
        for _, (_, equal) in times.values()
    ]
    layout = crosstab("Effect", effects, partial(phrases.place, analysis.plan), cells)
    yield Table("equal_time", "Effects at equal time", note, *layout, data)
