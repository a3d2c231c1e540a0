"""What is said beside an effect whose two sides differ in size or in speed."""

from ablate.analysis.costs import SIZE_MARGIN, Size, Time
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import Scale, sentences, when


def cost_notes(analysis: Analysis, effect: Effect, scale: Scale) -> str:
    size, time = analysis.size_of(effect), analysis.time_of(effect)
    speed = phrases.capitalised(time_note(analysis.plan, effect, time, scale)) if time else ""
    return sentences(_size_note(size) if size else "", speed)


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


def time_note(plan: Plan, effect: Effect, time: Time, scale: Scale) -> str:
    cost = f"each {effect.goal.unit} takes {phrases.number(time.ratio, 2)} times as long."
    if (equal := time.at_equal_time) is None:
        return f"{cost} The curves do not show its effect at equal time."
    units = phrases.in_units(equal, scale, names.score(plan, effect.task))
    gain = phrases.size(equal, scale) + (" times the time to solve" if equal.is_ratio else units)
    interval = f" ({phrases.confidence([equal])} interval {phrases.interval(equal, scale)})"
    return f"{cost} At equal time it gives {gain}{when(phrases.has_interval(equal), interval)}."
