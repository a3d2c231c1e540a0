"""The comparison that stands for each switch, whatever the design."""

from collections.abc import Iterable
from typing import NamedTuple

from ablate.analysis.contrasts import Contrast, factor_name
from ablate.analysis.effects import Effect
from ablate.config.plan import Plan


class Question(NamedTuple):
    """What a study asks on one task, and the planned comparison that answers it."""

    name: str  # such as "M" or "norm (layer vs batch)"; outside the design, the variant's
    factor: str | None  # None for a variant outside the design, against the reference
    contrast: Contrast
    is_reversed: bool = False  # The comparison takes the switch away.


class Answer(NamedTuple):
    question: Question
    effect: Effect  # of the switch on against off, or of the variant against the reference


def questions(plan: Plan, contrasts: list[Contrast]) -> list[Question]:
    """Pick them from one task's planned contrasts: the switches first, then the other variants."""
    levels = {variant.name: variant.levels for variant in plan.variants}
    switches = [Question(c.name, c.subject, c) for c in contrasts if c.family == "main"]
    has_own_family = bool(switches) or plan.design == "cumulative"
    outside = []
    for contrast in contrasts:
        if contrast.family not in ("step", "pair"):
            continue
        own, rival = (levels[name] for name in contrast.weights)
        changed = [factor for factor in own if own[factor] != rival[factor]]
        if not own:
            outside.append(Question(contrast.subject, None, contrast))
        elif len(changed) == 1 and (contrast.family == "step" or not has_own_family):
            (factor,) = changed
            base, level = sorted([own[factor], rival[factor]], key=plan.factors[factor].index)
            name = factor_name(plan, factor, level, base)
            switches.append(Question(name, factor, contrast, is_reversed=own[factor] == base))
    return switches + outside


def answers(plan: Plan, effects: Iterable[Effect]) -> list[Answer]:
    """`effects` are those of one task."""
    by_name = {effect.contrast.name: effect for effect in effects}
    asked = questions(plan, [effect.contrast for effect in by_name.values()])
    found = ((question, by_name[question.contrast.name]) for question in asked)
    return [Answer(q, effect.reversed() if q.is_reversed else effect) for q, effect in found]
