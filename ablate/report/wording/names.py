"""Display names of variants, switches, tasks and effects, using the study's `labels`."""

from collections.abc import Iterable, Mapping

from ablate.analysis.contrasts import Contrast, Question
from ablate.config.goal import Goal
from ablate.config.metrics import Direction
from ablate.config.plan import Plan, Variant

TIMES = "\N{MULTIPLICATION SIGN}"


def variant(plan: Plan, name: str) -> str:
    return _shown(name, plan.labels.variants, (each.name for each in plan.variants))


def switch(plan: Plan, name: str) -> str:
    return _shown(name, plan.labels.switches, plan.factors)


def task(plan: Plan, name: str) -> str:
    """Return a task's display name. A task named after its metric takes the metric's label."""
    if not name:  # That of an effect over all of them.
        return "all tasks together"
    if name not in plan.labels.tasks and name in plan.tasks and name == plan.tasks[name].metric:
        return metric(plan, name)
    return _shown(name, plan.labels.tasks, plan.tasks)


def metric(plan: Plan, name: str) -> str:
    return _shown(name, plan.labels.metrics, plan.also)


def _shown(name: str, labels: Mapping[str, str], peers: Iterable[str]) -> str:
    """Return the display label for `name`, as "label (name)" if one of `peers` has the same."""
    if not (label := labels.get(name)):
        return name
    is_shared = any(labels.get(peer, peer) == label for peer in peers if peer != name)
    return f"{label} ({name})" if is_shared else label


def score(plan: Plan, task: str) -> str:
    """Name the number that a task's runs are compared by."""
    goal = plan.tasks[task]
    if goal.by_steps:
        return f"{goal.units} to solve"
    return reading(plan, goal.metric, goal.scored_by, goal.direction)


def reading(plan: Plan, name: str, read_by: str, direction: Direction) -> str:
    """Name a metric as `read_by` summarises it (last, best or area), such as "best accuracy"."""
    area = "mean log " if direction == "min" else "mean "
    return {"area": area, "best": "best "}.get(read_by, "") + metric(plan, name)


def cap(goals: Iterable[Goal]) -> str:
    """Name the step count given to unsolved runs: "the budget" or "the longest run's length"."""
    caps = {
        goal.place(goal.at) if goal.at else "the longest run's length"
        if goal.open_ended or goal.x else "the budget"
        for goal in goals
    }  # fmt: skip
    return caps.pop() if len(caps) == 1 else "the budget"


def effect(plan: Plan, contrast: Contrast) -> str:
    """Return a comparison's name with the study's labels, such as "wide vs base"."""
    if contrast.family == "interaction":
        return interaction(plan, contrast.name)
    if contrast.family in ("pair", "step"):
        if len(contrast.weights) == 1:  # against a stated number
            return variant(plan, contrast.subject) + contrast.name.removeprefix(contrast.subject)
        return " vs ".join(variant(plan, name) for name in contrast.weights)
    name = contrast.name.removeprefix(contrast.subject)
    if contrast.family == "conditional" and plan.labels.switches:
        levels, _, given = name.partition(" with ")
        shown = {
            f"{factor} {level}": f"{switch(plan, factor)} {level}"
            for factor, every in plan.factors.items()
            for level in every
        }
        name = f"{levels} with {', '.join(shown.get(each, each) for each in given.split(', '))}"
    return switch(plan, contrast.subject) + name


def interaction(plan: Plan, name: str) -> str:
    return f" {TIMES} ".join(switch(plan, each) for each in name.split(" x "))


def question(plan: Plan, asked: Question) -> str:
    if asked.factor is None:
        return effect(plan, asked.contrast)
    return switch(plan, asked.factor) + asked.name.removeprefix(asked.factor)


def featured(plan: Plan, names: Iterable[str], most: int) -> list[str]:
    """Choose up to `most` of the variants `names` to show, and return them in the plan's order.

    Results play no part. First come the reference and the variants that change every switch, then
    those outside the design, then those that change the fewest switches.
    """
    wanted = set(names)
    variants = [each for each in plan.variants if each.name in wanted]
    origin = next((each.levels for each in plan.variants if each.name == plan.reference), {})

    def distance(variant: Variant) -> int:
        if variant.name == plan.reference:
            return -2
        changes = sum(level != origin.get(factor) for factor, level in variant.levels.items())
        return -1 if changes == len(plan.factors) > 0 else changes

    chosen = {each.name for each in sorted(variants, key=distance)[:most]}
    return [each.name for each in variants if each.name in chosen]
