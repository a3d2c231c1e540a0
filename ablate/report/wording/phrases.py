"""Numbers, lists and effects as the report words them."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple, TypeVar

from ablate.analysis.answers import Overall
from ablate.analysis.effects import Effect
from ablate.analysis.sensitivity import SIZE_MARGIN, SizeChange, TimeChange
from ablate.analysis.stats import Median
from ablate.analysis.summary import LadderResult
from ablate.analysis.verdict import Reason, Verdict
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import NO_VALUE
from ablate.report.wording import names, reasons

T = TypeVar("T")
NOT_ESTIMABLE = "not estimable"
ONE_RUN_MARK = "\N{DOUBLE DAGGER}"
BOUND_NOTE = "A ratio with > or < is only a bound, as one side never solves."
LOST_NOTE = (
    "A run is lost if it diverged, crashed, was cut short or has no finite score. In a test it "
    "ranks below every finished run."
)
MOST_NAMES = 6  # in a list that only gives examples
MOST_EXTRA_DECIMALS = 3  # to show a spread or a difference that is small beside its means


class Scale(NamedTuple):
    """How the values of one metric are printed."""

    decimals: int | None = None  # three significant digits by default
    is_percent: bool = False
    factor: int = 1  # 100 for a share that is printed as a percentage

    def show(self, mean: float, sd: float = math.nan) -> str:
        return mean_and_sd(self.factor * mean, self.factor * sd, self.decimals)

    def signed(self, difference: float) -> str:
        text = number(self.factor * difference, self.decimals)
        return when(difference > 0 and text.strip("0."), "+") + text

    def fitting(self, *differences: float) -> "Scale":
        """Return this scale with enough decimals that none of `differences` rounds to zero."""
        sizes = [abs(self.factor * each) for each in differences if 0 < abs(each) < math.inf]
        if self.decimals is None or not sizes:
            return self
        needed = min(-math.floor(math.log10(min(sizes))), self.decimals + MOST_EXTRA_DECIMALS)
        return self._replace(decimals=max(self.decimals, needed))


AS_LOGGED = Scale()


def task_label(plan: Plan, task: str) -> str:
    """Return a task's label, or "" if it is the only task and is named after its metric."""
    is_named = len(plan.tasks) > 1 or task != plan.tasks[task].metric or task in plan.labels.tasks
    return when(is_named, names.task(plan, task))


def on_task(plan: Plan, task: str) -> str:
    return when(len(plan.tasks) > 1, f" on {names.task(plan, task)}")


def places(plan: Plan, named: Iterable[tuple[str, Effect]], most: int = 4) -> str:
    """List effects with their tasks, such as "dropout on copy and sort, and norm on 12 tasks"."""
    tasks: dict[str, list[str]] = {}
    for name, effect in named:
        tasks.setdefault(name, []).append(names.task(plan, effect.task))
    if len(plan.tasks) == 1:
        return some(tasks, most + 2)
    each = [f"{name} on {listed_tasks(own, 2)}" for name, own in tasks.items()]
    if len(each) > most + 1:
        each[most:] = [f"{sum(map(len, [*tasks.values()][most:])):,} more"]
    return listed(each, ", and ")


def unit(goals: Iterable[Goal]) -> str:
    units = {f"unit of {goal.x}" if goal.x else goal.unit for goal in goals}
    return units.pop() if len(units) == 1 else "step"


def units(goals: Iterable[Goal]) -> str:
    plurals = {goal.units for goal in goals}
    return plurals.pop() if len(plurals) == 1 else "steps"


def number(value: float, decimals: int | None = None) -> str:
    """Format a number with `decimals` decimals, or else with three significant digits."""
    if math.isnan(value):
        return NO_VALUE
    if decimals is not None and abs(value) < 1e9:
        return f"{value:z,.{decimals}f}"
    if 99.95 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def decimals_for(scale: float) -> int | None:
    """Return the decimals that show `scale` to three digits, or None if it needs an exponent."""
    return max(0, 2 - math.floor(math.log10(abs(scale)))) if 1e-4 <= abs(scale) < 1e7 else None


def mean_and_sd(mean: float, sd: float, decimals: int | None = None) -> str:
    if math.isnan(sd):
        return number(mean, decimals)
    decimals = decimals_for(max(abs(mean), sd)) if decimals is None else decimals
    return f"{number(mean, decimals)} ± {number(sd, decimals)}"


def median_steps(median: Median) -> str:
    """Format a median number of steps, with ">" before it if it is only a lower bound."""
    decimals = None if median.value < 1 else int(median.value < 100)
    steps = number(median.value, decimals).removesuffix(".0")
    return when(median.is_lower_bound, "> ") + steps


def highest_rung(result: LadderResult) -> str:
    top = "none" if result.highest is None else f"{result.highest:g}"
    return (
        top + when(result.is_open, " so far") + when(result.has_gaps, " (but not every lower one)")
    )


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p, 3)


def p_equals(p: float) -> str:
    return f"p {when(p >= 0.001, '= ')}{p_value(p)}"


def adjusted_p(effect: Effect) -> str:
    """Format the p-value that decides an effect, unless it passes and the effect is open."""
    if not effect.is_tested or effect.rejects != effect.is_significant:
        return NO_VALUE
    is_borderline = (round(effect.p_adjusted, 3) <= effect.level) != effect.rejects
    return number(effect.p_adjusted, 5) if is_borderline else p_value(effect.p_adjusted)


def confidence(effects: Iterable[Effect]) -> str:
    """Word the usual confidence level of the effects' intervals: "95%", or "99% to 99.7%"."""
    levels = sorted(effect.confidence for effect in effects)
    return " to ".join(dict.fromkeys(map(_level, levels[:1] + levels[-1:])))


def _level(confidence: float) -> str:
    decimals = max(1, -math.floor(math.log10(100 * (1 - confidence))))
    return f"{round(100 * confidence, decimals):.9g}%"


def is_widened(effect: Effect) -> bool:
    """Whether an effect's interval is wider than usual, so as to agree with its open verdict."""
    return effect.verdict.confidence > effect.confidence


def size(effect: Effect, scale: Scale = AS_LOGGED, value: float | None = None) -> str:
    """Format an effect's size, or another `value` on its scale, as a ratio or a difference."""
    if value is None and not effect.has_size:
        return NOT_ESTIMABLE
    value = effect.size if value is None else value
    # A settled effect and its interval must not seem to touch no effect.
    low, high = effect.interval
    sure = (effect.size, *(effect.verdict.interval or ())) if effect.is_significant else ()
    if effect.is_ratio:
        decimals = Scale(2 + (value < 0.1)).fitting(*(2 * (each - 1) for each in sure)).decimals
        return number(value, decimals) if 0.01 <= value < 10 else number(value)
    return scale.fitting(*sure or [(high - low) / 2]).signed(value)


def bound(effect: Effect) -> str:
    """Return the prefix "> " or "< " if an effect's ratio is only a bound, or else ""."""
    return {"lower": "> ", "upper": "< ", None: ""}[effect.bound]


def extent(effect: Effect, scale: Scale) -> str:
    """Word the interval of an effect that has one, as in "between 0.80 and 1.04"."""
    return f"between {interval(effect, scale).replace(' to ', ' and ')}"


def short_size(effect: Effect, scale: Scale) -> str:
    """Word an effect's size briefly, such as "+2.3 points", or a ratio with a times sign."""
    if not effect.has_size:
        return ""
    return bound(effect) + size(effect, scale) + (names.TIMES if effect.is_ratio else points(scale))


def points(scale: Scale) -> str:
    return when(scale.is_percent, " points")


def interval(effect: Effect, scale: Scale = AS_LOGGED) -> str:
    """Format an effect's interval, such as "0.41 to 0.73", with its level if that is unusual."""
    return (_ends(effect, scale, effect.verdict) or NO_VALUE) + level_mark(effect)


def level_mark(effect: Effect) -> str:
    return f" at {_level(effect.verdict.confidence)}" if is_widened(effect) else ""


def _ends(effect: Effect, scale: Scale, verdict: Verdict) -> str:
    return " to ".join(size(effect, scale, end) for end in verdict.interval or ())


def intervals_note(effects: list[Effect], opening: str = "Intervals are at") -> str:
    """Return sentences on the level of these effects' intervals, and on why some have none."""
    shown = [effect for effect in effects if effect.verdict.interval]
    bare = [effect for effect in effects if effect.has_size and not effect.verdict.interval]
    causes = dict.fromkeys(map(_why_no_interval, bare))
    widened = when(
        any(map(is_widened, shown)),
        ", or wider where the corrected test asks for more",
    )
    return sentences(
        when(shown, f"{opening} {confidence(shown)}{widened}."),
        when(causes, f"There is no interval where {listed(causes, ', or ')}."),
    )


def _why_no_interval(effect: Effect) -> str:
    if effect.bound:
        return "the ratio is a bound"
    if effect.estimate.sd == 0:
        return "every seed gives the same difference"
    if (reason := reasons.told_reason(effect.verdict)) is Reason.HIDDEN_BY_BUDGET:
        return "most runs are unsolved"
    if not effect.is_tested:
        return "no test is valid"
    return "runs were lost" if reason is Reason.LOST_RUNS or effect.survivors else _AT_ODDS


_AT_ODDS = "the test that decides and a t interval differ"


def chances(overall: Overall) -> tuple[str, str]:
    """Format an effect over all tasks, such as "62%", and its interval if it has one."""
    effect = overall.effect
    sure = (effect.size, *(effect.verdict.interval or ())) if effect.is_significant else ()
    scale = Scale(0, factor=100).fitting(*(2 * each for each in sure))
    ends = " to ".join(f"{scale.show(end)}%" for end in overall.shown_interval)
    return when(effect.has_size, f"{scale.show(overall.probability)}%"), ends + level_mark(effect)


def in_units(effect: Effect, scale: Scale, quantity: str) -> str:
    """Return the units of an effect's size, such as " times the steps" or " points of accuracy"."""
    if effect.is_ratio:
        return f" times the {effect.goal.units}"
    return points(scale) + when(quantity, f" {'of' if scale.is_percent else 'in'} {quantity}")


def amount(
    effect: Effect, scale: Scale, quantity: str, *details: str, claim: Verdict | None = None
) -> str:
    """Word an effect in full, such as "0.55 times the steps (95% interval 0.41 to 0.73)".

    As the evidence for a `claim`, it has the interval that agrees with the verdict on that.
    """
    if not effect.has_size:
        lost = when(effect.losses, f" ({losses(effect)})")
        if effect.verdict.ruling != NOT_ESTIMABLE:
            return f"no size, as {reasons.why_no_size(effect)}{lost}"
        return f"{NOT_ESTIMABLE}, as {reasons.why(effect)}{lost}"
    sized = bound(effect) + size(effect, scale) + in_units(effect, scale, quantity)
    if effect.verdict.ruling == NOT_ESTIMABLE:
        return f"{sized} (no interval or verdict, as {reasons.why(effect)})"
    verdict = claim or effect.verdict
    ends = _ends(effect, scale, verdict)
    remarks = [
        ends and f"{_level(verdict.confidence)} interval {ends}",
        when(effect.estimate.sd == 0, "the same in every seed"),
        when(effect.seeds_left_out or effect.seeds == 1, count(effect.seeds, "seed")),
        when(effect.lacks_shared_seeds, "unpaired"),
        losses(effect),
    ]
    aside = ", ".join(filter(None, [*remarks, *details]))
    return sized + when(aside, f" ({aside})")


def losses(effect: Effect) -> str:
    """Word the lost runs of an effect's sides, such as "lost 5 of 12 runs, against 0"."""
    own, own_runs, rival, rival_runs = effect.losses
    against = when(rival_runs, f", against {rival:,}") + when(
        0 < rival_runs != own_runs, f" of {rival_runs:,}"
    )
    return when(effect.losses, f"lost {own:,} of {count(own_runs, 'run')}{against}")


def lost_cell(effect: Effect) -> str:
    """Word the same for a table, such as "5/12 vs 0/12"."""
    own, own_runs, rival, rival_runs = effect.losses
    return f"{own}/{own_runs} vs {rival}/{rival_runs}" if effect.losses else NO_VALUE


def size_change(size: SizeChange) -> str:
    """Word a change in the number of parameters, such as "+14%"."""
    if not size.rival:
        return f"+{size.own:,.0f}"
    change = size.own / size.rival - 1
    is_borderline = round(abs(change), 2) == SIZE_MARGIN
    return f"{change:+.1%}" if is_borderline else f"{change:+,.0%}"


def time_change(plan: Plan, effect: Effect, time: TimeChange, scale: Scale) -> str:
    """Say how an effect's two sides compare in time per step, and in score at equal time."""
    cost = f"each {unit([effect.goal])} takes {number(time.ratio, 2)} times as long."
    if time.has_start_up:
        return f"{cost} That includes the script's start-up."
    if (equal := time.at_equal_time) is None:
        return f"{cost} The curves do not show its effect at equal time."
    units = in_units(equal, scale, names.score(plan, effect.task))
    gain = size(equal, scale) + (" times the time to solve" if equal.is_ratio else units)
    ends = when(effect.verdict.interval, _ends(equal, scale, equal.verdict))
    aside = ends and f" ({_level(equal.verdict.confidence)} interval {ends})"
    return f"{cost} At equal time it gives {bound(equal)}{gain}{aside}."


def conditions(plan: Plan, effect: Effect) -> str:
    """Say at which levels of other switches a switch acts, such as "helps where norm is off"."""
    return ", and ".join(
        f"{each.effect.verdict.ruling} where {names.switch(plan, each.factor)} is {each.level}"
        for each in effect.where
    )


def ruling(plan: Plan, effect: Effect, scale: Scale = AS_LOGGED, name: str = "") -> str:
    """Return one sentence with the effect's verdict and size."""
    name, where = name or names.effect(plan, effect.contrast), on_task(plan, effect.task)
    quantity, verdict = names.score(plan, effect.task), effect.verdict.ruling
    if verdict == NOT_ESTIMABLE:
        return f"{name} is {verdict}{where}, as {reasons.why(effect)}."
    known = amount(effect, scale, quantity)
    if verdict == "open" and effect.verdict.interval:
        ends = _ends(effect, scale, effect.verdict).replace(" to ", " and ")
        known = f"between {ends}{in_units(effect, scale, quantity)}{level_mark(effect)}"
        known += when(effect.losses, f" ({losses(effect)})")
    if verdict == "open" and effect.verdict.reason is not Reason.NOISE:
        known = when(effect.has_size, f"{known}, but ") + reasons.why(effect)
    verb = verdict if effect.is_significant else f"is {verdict}"
    hidden = when(effect.where, f"; it {conditions(plan, effect)}")
    return f"{name} {verb}{where}: {known}{hidden}."


def sizes_by_level(effects: Mapping[str, Effect], scale: Scale, other: str) -> list[str]:
    """Word a switch's effect at each level of `other`, such as "+2.3 points with S off"."""
    return [
        f"{short_size(effect, scale) or NOT_ESTIMABLE} with {other} {level}"
        for level, effect in effects.items()
    ]


def by_task(plan: Plan, values: Mapping[str, str]) -> str:
    """Word a value for each task: "500 on copy, and 900 on recall", or "500" if they agree."""
    tasks: dict[str, list[str]] = {}
    for task, value in values.items():
        tasks.setdefault(value, []).append(names.task(plan, task))
    each = [f"{value} on {some(where)}" for value, where in tasks.items()]
    if len(each) > MOST_NAMES:
        each[MOST_NAMES // 2 :] = ["others elsewhere"]
    return listed(each, ", and ") if len(each) > 1 else next(iter(tasks), "")


def where_known(plan: Plan, values: Mapping[str, str]) -> str:
    """Word a value for each task, such as "500", or "500 on copy" if other tasks have none."""
    text = by_task(plan, values)
    if len(values) < len(plan.tasks) and len(set(values.values())) == 1:
        return f"{text} on {some(names.task(plan, task) for task in values)}"
    return text


def listed(items: Iterable[str], conjunction: str = " and ") -> str:
    """Join items as "a, b and c"."""
    *others, last = list(items) or [""]
    return ", ".join(others) + conjunction + last if others else last


def listed_tasks(tasks: list[str], most: int) -> str:
    """Join the names of tasks, or only count them if there are more than `most`."""
    return listed(tasks) if len(tasks) <= most else count(len(tasks), "task")


def some(items: Iterable[str], most: int = MOST_NAMES) -> str:
    """Join the first `most` items and count the rest, such as "a, b and 5 more"."""
    return listed(shortened(items, most, lambda rest: f"{rest:,} more"))


def shortened(items: Iterable[T], most: int, more: Callable[[int], T]) -> list[T]:
    """Cut a list to `most` items, ending with `more(n)` in place of the n cut, if n is over 1."""
    every = list(items)
    rest = len(every) - most
    return [*every[:most], more(rest)] if rest > 1 else every


def rows_shown(most: int, rows: int, noun: str = "rows") -> str:
    """Return the sentence for a table that is cut to `most` rows, or "" if all of them fit."""
    return when(rows > most, f"{most} of {rows:,} {noun} are shown; the CSV has all.")


def when(condition: object, text: str) -> str:
    return text if condition else ""


def sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def seed_list(seeds: Iterable[int]) -> str:
    """Word seeds with their ranges collapsed, such as "0, 4 to 9"."""
    spans = []
    for _, run in groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]):
        span = [str(seed) for _, seed in run]
        spans += span if len(span) < 3 else [f"{span[0]} to {span[-1]}"]
    return ", ".join(spans)


def named_seeds(seeds: Iterable[int]) -> str:
    """Word seeds with their noun, such as "seed 3" or "seeds 0 to 2"."""
    every = list(seeds)
    return f"seed{when(len(every) > 1, 's')} {seed_list(every)}"
