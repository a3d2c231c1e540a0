"""The two layouts that tables share: a row for each comparison, or variants by tasks."""

from collections.abc import Callable, Mapping
from typing import get_args

import pandas as pd

from ablate.analysis.contrasts import Family
from ablate.analysis.effects import Effect
from ablate.analysis.summary import Summary
from ablate.config.plan import Plan
from ablate.report.document import NO_VALUE, Column, Table, crosstab
from ablate.report.drawing.style import featured
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import ONE_RUN_MARK, sentences, when

MOST_ROWS = 100
OF_SWITCHES = ("main", "step")
MOST_VARIANTS = 40


def comparison_table(
    plan: Plan,
    name: str,
    title: str,
    note: str,
    effects: list[Effect],
    cells: Callable[[Effect], dict[str, str]],
    data: pd.DataFrame,
) -> Table:
    tasks, families = list(plan.tasks), get_args(Family)
    shown = sorted(
        sorted(effects, key=_rank)[:MOST_ROWS] if len(effects) > MOST_ROWS else effects,
        key=lambda effect: (tasks.index(effect.task), families.index(effect.contrast.family)),
    )

    def place(effect: Effect) -> tuple[str, str]:
        return phrases.led_by_task(plan, effect.task, names.effect(plan, effect.contrast)), ""

    columns, rows = crosstab("Effect", shown, place, cells)
    kinds = [effect.task if len(tasks) > 1 else effect.contrast.family for effect in shown]
    breaks = tuple(n for n in range(1, len(kinds)) if kinds[n] != kinds[n - 1])
    rest = f"{len(shown)} of {len(effects):,} rows are shown; the CSV has all."
    note = sentences(note, when(len(shown) < len(effects), rest))
    return Table(name, title, note, columns, rows, data, breaks)


def _rank(effect: Effect) -> tuple[bool, bool, bool, int]:
    """Switches come first, then interactions that are settled, then the pairs and the rest."""
    family, is_open = effect.contrast.family, not effect.is_significant
    is_settled_interaction = family == "interaction" and not is_open
    order = len(effect.contrast.switches)
    return family not in OF_SWITCHES, not is_settled_interaction, is_open, order


def shown_variants(plan: Plan) -> list[str]:
    return featured(plan, [variant.name for variant in plan.variants], MOST_VARIANTS)


def rest_of_variants(plan: Plan) -> str:
    every = len(plan.variants)
    return when(
        every > MOST_VARIANTS, f"{MOST_VARIANTS} of {every:,} variants are shown; the CSV has all."
    )


def by_variant(
    plan: Plan, cells: Mapping[tuple[str, str], dict[str, str]]
) -> tuple[list[Column], list[list[str]]]:
    """Lay out labelled cells, which are given by variant and task."""
    shown = {variant: names.variant(plan, variant) for variant in shown_variants(plan)}
    return crosstab(
        "Variant",
        (key for key in cells if key[0] in shown),
        lambda key: (shown[key[0]], when(len(plan.tasks) > 1, names.task(plan, key[1]))),
        cells.__getitem__,
        list(shown.values()),
    )


def solved(summary: Summary) -> str:
    if summary.is_one_run:
        return f"{min(1, summary.solved or 0)}/1{ONE_RUN_MARK}"
    return f"{summary.solved}/{summary.finished}" if summary.finished else NO_VALUE
