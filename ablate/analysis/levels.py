"""How one task's comparisons share a single error rate.

The answer's own comparisons take most of it, and those that show an effect to depend on something
else take most of the rest. What is left describes those two, and so is tested at the full level
only once one of them has a verdict.
"""

from collections import defaultdict

from ablate.analysis.contrasts import Contrast, questions
from ablate.config.plan import Plan

# With these parts, the exact test can still settle the four interactions of a 2^3 at 10 seeds.
ANSWER, DEPENDENCE = 0.8, 0.16
DETAIL = (1 - ANSWER - DEPENDENCE) / 3  # for each of pairs, conditional effects and `where`
# Pocock's level is that of one test. Its small parts add up to more, by up to a quarter.
_AT_LOOKS = 0.8

Family = list[Contrast]


def families(
    plan: Plan, contrasts: list[Contrast]
) -> tuple[list[tuple[Family, float]], list[Family]]:
    """Return the families that lead, each with its part of the level, and those of the details."""
    asked = {question.contrast.name for question in questions(plan, contrasts)}
    answer, dependence, details = [], [], defaultdict(list)
    for contrast in contrasts:
        if contrast.name in asked:
            answer.append(contrast)
        elif contrast.switches or contrast.at:
            dependence.append(contrast)
        else:
            details[contrast.family].append(contrast)
    part = ANSWER if dependence else 1 - DETAIL * len(details)
    is_auto = plan.looks and not plan.looks.is_screen and len(plan.looks.at) > 1
    scale = _AT_LOOKS if is_auto and dependence else 1
    leading = [(answer, scale * part), (dependence, scale * DEPENDENCE)]
    return [each for each in leading if each[0]], list(details.values())
