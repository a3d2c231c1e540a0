"""Tables of what each variant achieved, and of the published figures beside ours."""

import math
from collections.abc import Iterator

import pandas as pd

from ablate.analysis.stats import ALPHA, Estimate, Median, seeds_for_exact_test
from ablate.analysis.study import Analysis
from ablate.analysis.summary import (
    Breakdown,
    RunCurves,
    Summary,
    break_down,
    describe_measurements,
    estimate_finite,
    finished,
    first_crossing,
    part_names,
    summaries_frame,
    values_at,
)
from ablate.config.goal import Goal
from ablate.config.plan import Parts, Plan, ProbeDisplay, Published
from ablate.console import count
from ablate.report.document import LOST, NO_VALUE, Column, Table, crosstab, file_name
from ablate.report.tables.scores import (
    by_variant,
    lost_counts,
    rest_of_variants,
    score_table,
    shown_variants,
    solved,
)
from ablate.report.wording import names, phrases, protocol
from ablate.report.wording.phrases import sentences, when


def headline_tables(analysis: Analysis) -> list[Table]:
    """Return the Results section's tables: scores, hardest task solved, and sub-metrics."""
    return [score_table(analysis), *_ladder_tables(analysis), *_parts_tables(analysis)]


def _place(summary: Summary) -> tuple[str, str]:
    return summary.variant, summary.task


def _solve_rate_p_values(analysis: Analysis) -> dict[tuple[str, str], float]:
    """Return the p-value of each solve rate against the reference's, by variant and task."""
    reference, fewest = analysis.plan.reference, seeds_for_exact_test(ALPHA)
    return {
        (variant, effect.task): effect.p_solve_rate
        for effect in analysis.effects
        if len(sides := effect.contrast.weights.keys()) == 2 and reference in sides
        if effect.seeds >= fewest
        for variant in sides - {reference}
    }


def solve_rate_tables(analysis: Analysis) -> Iterator[Table]:
    summaries = [s for s in analysis.summaries if s.solved is not None and s.ended]
    if not summaries:
        return
    plan, p_values = analysis.plan, _solve_rate_p_values(analysis)

    def cells(summary: Summary) -> dict[str, str]:
        goal = plan.tasks[summary.task]
        interval = f"{summary.solved_low:.0%} to {summary.solved_high:.0%}"
        median = Median(summary.median_steps, summary.median_is_lower_bound)
        final = f"{'Selected' if goal.select else 'Final'} {names.metric(plan, goal.metric)}"
        return {
            "Solved": solved(summary),
            "95% interval": NO_VALUE if summary.is_one_run else interval,
            "p": phrases.p_value(p_values.get(_place(summary), math.nan)),
            f"Median {goal.units}": phrases.median_steps(median),
            final: phrases.number(summary.final_mean, phrases.decimals_for(goal.threshold or 0)),
        }

    note = sentences(
        protocol.solved_rule(plan),
        when(not all(each.is_one_run for each in summaries), "The interval is exact."),
        when(
            any(p >= 0 for p in p_values.values()),
            f"p compares the solve rate with that of {names.variant(plan, plan.reference)}, on the "
            "seeds where only one of the two solved the task; it is not adjusted.",
        ),
        "The median counts unsolved runs too, and is a lower bound (>) where they decide it. "
        "Other figures are means over seeds.",
        protocol.one_run_note(analysis),
        rest_of_variants(plan),
    )
    columns = ["variant", "task", "solved", "finished", "lost", "solved_low", "solved_high"]
    data = summaries_frame(summaries)[[*columns, "mean_capped_steps"]]
    data["p_solve_rate"] = [p_values.get(_place(summary), math.nan) for summary in summaries]
    layout = by_variant(analysis, {_place(summary): cells(summary) for summary in summaries})
    yield Table("solve_rates", "Solve rates", note, *layout, data)


def _ladder_tables(analysis: Analysis) -> Iterator[Table]:
    if not (ladder := analysis.plan.ladder) or not analysis.ladder_results:
        return
    rungs = [task for task in ladder.rungs if analysis.plan.tasks[task].threshold is not None]
    rungs.sort(key=lambda task: ladder.rungs[task])
    counts = {_place(s): solved(s) + when(s.lost, f" ({s.lost} lost)") for s in analysis.summaries}
    shown = shown_variants(analysis.plan)
    steps = [Column(f"{ladder.rungs[task]:g}", f"Solved, by {ladder.label}") for task in rungs]
    yield Table(
        "ladder",
        f"Highest {ladder.label} solved",
        "The last column is the highest that more than half of the planned seeds solve.",
        [Column("Variant"), *steps, Column("Highest")],
        [
            [
                names.variant(analysis.plan, each.variant),
                *(counts.get((each.variant, t), NO_VALUE) for t in rungs),
                phrases.highest_rung(each),
            ]
            for each in analysis.ladder_results
            if each.variant in shown
        ],
        pd.DataFrame(analysis.ladder_results),
    )


def _parts_tables(analysis: Analysis) -> Iterator[Table]:
    for task in analysis.plan.tasks:
        ours = _our_parts(analysis, task)
        # A lone part that is the whole would only repeat the results.
        if any([part.mean for part in b.parts.values()] != [b.overall.mean] for b in ours.values()):
            yield _parts_table(analysis, task, ours)


def _our_parts(analysis: Analysis, task: str) -> dict[str, Breakdown]:
    goal = analysis.plan.tasks[task]
    if goal.open_ended and task not in analysis.plan.parts:
        return {}  # In others' logs, `loss/aux` need be no part of `loss`.
    runs = {variant: each for variant, each in analysis.runs[task].items() if finished(each)}
    if not (parts := part_names(runs, goal)):
        return {}
    pass_mark = analysis.plan.parts.get(task, Parts()).pass_mark
    return {variant: break_down(runs[variant], goal, parts, pass_mark) for variant in runs}


def _parts_table(analysis: Analysis, task: str, ours: dict[str, Breakdown]) -> Table:
    plan = analysis.plan
    display, goal = plan.parts.get(task, Parts()), plan.tasks[task]
    first = next(iter(ours.values()))
    lines = {_part_label(p, display): [b.parts[p] for b in ours.values()] for p in first.parts}
    lines["Mean"] = [breakdown.overall for breakdown in ours.values()]
    if display.pass_mark is not None:
        side = ">" if goal.direction == "min" else "<"
        failed = f"Failed ({side} {display.pass_mark:g}{display.unit})"
        lines[failed] = [breakdown.failed for breakdown in ours.values() if breakdown.failed]
    records = [
        (label, variant, value.seeds, value.mean, value.sd)
        for label, values in lines.items()
        for variant, value in zip(ours, values, strict=True)
    ]
    rows = [[label, *(_part_cell(v, display) for v in values)] for label, values in lines.items()]
    if display.pass_mark is not None:
        rows[-1][1:] = map(_count_cell, lines[failed])
    rows.append(["Seeds", *(str(breakdown.overall.seeds) for breakdown in ours.values())])
    if all((variant, task) in lost_counts(analysis) for variant in ours):
        rows.append([LOST, *(lost_counts(analysis)[variant, task] for variant in ours)])
    metric = names.metric(plan, goal.metric) + when(display.unit, f" ({display.unit})")
    return Table(
        file_name("parts", task),
        f"{names.task(plan, task)}: {sentences(metric, protocol.scored_at(analysis, task))}",
        "The mean over seeds, ± the standard deviation where there are several.",
        [Column(display.label), *(Column(names.variant(plan, variant)) for variant in ours)],
        rows,
        pd.DataFrame(records, columns=["part", "variant", "seeds", "mean", "sd"]),
        breaks=(len(first.parts),),
    )


def _part_label(part: str, display: Parts) -> str:
    return f"{part}: {display.names[part]}" if part in display.names else part


def _part_cell(value: Estimate, display: Parts) -> str:
    return phrases.mean_and_sd(value.mean, value.sd, display.decimals)


def _count_cell(failed: Estimate) -> str:
    """Format the mean and sd of how many parts of a metric, such as bAbI's tasks, a run fails."""
    return phrases.mean_and_sd(failed.mean, failed.sd, 1 if failed.sd > 0 else 0)


def published_parts_tables(analysis: Analysis) -> Iterator[Table]:
    for place, entry in enumerate(analysis.plan.published, start=1):
        if not entry.parts:
            continue
        display = analysis.plan.parts.get(entry.task, Parts())
        ours = _our_parts(analysis, entry.task)
        where = protocol.scored_at(analysis, entry.task)
        records, entries = [], []
        for variant, parts in entry.parts.items():
            own = ours[variant].parts if variant in ours else {}
            for part, theirs in parts.items():
                label, cells = _part_label(part, display), {"Published": theirs}
                if part in own:
                    cells["Ours"] = _part_cell(own[part], display)
                lost = lost_counts(analysis).get((variant, entry.task), NO_VALUE)
                entries.append((label, names.variant(analysis.plan, variant), cells | {LOST: lost}))
                records.append((label, variant, theirs, cells.get("Ours", "")))
        task = names.task(analysis.plan, entry.task)
        yield Table(
            f"published_{place}_parts",
            f"{task}: published and ours, by {display.label.lower()}",
            sentences(f"Source: {entry.source}.", entry.protocol, when(where, f"Ours is {where}.")),
            *crosstab(display.label, entries),
            pd.DataFrame(records, columns=["part", "variant", "published", "ours"]),
        )


def measurement_table(analysis: Analysis, probe: str, title: str, rows: pd.DataFrame) -> Table:
    described = describe_measurements(rows).drop(columns="x")
    most_seeds = int(described["seeds"].max())
    is_log = analysis.plan.probes.get(probe, ProbeDisplay()).log_y
    largest = described["mean"].abs().groupby([described["task"], described["name"]]).max()
    decimals = {
        column: None if is_log else phrases.decimals_for(x) for column, x in largest.items()
    }
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for record in described.to_dict("records"):
        task, name, seeds = record["task"], record["name"], record["seeds"]
        text = phrases.mean_and_sd(record["mean"], record["sd"], decimals[task, name])
        own = cells.setdefault((record["variant"], task), {})
        own[name] = text + when(seeds < most_seeds, f" ({seeds})")
    layout = by_variant(analysis, cells)
    can_solve = any(analysis.plan.tasks[task].threshold is not None for _, task in cells)
    note = sentences(
        f"The mean ± standard deviation over {count(most_seeds, 'seed')}"
        f"{when(can_solve, ', solved or not')}.",
        when(
            any(described["seeds"] < most_seeds), "Brackets give the number where there are fewer."
        ),
        rest_of_variants(analysis.plan),
    )
    return Table(file_name("measurements", probe), title, note, *layout, described)


def published_tables(analysis: Analysis) -> Iterator[Table]:
    plan = analysis.plan
    for place, entry in enumerate(plan.published, start=1):
        if not entry.values and not entry.parts:  # Its curves are drawn.
            continue
        goal, runs = plan.tasks[entry.task], analysis.runs[entry.task]
        records = [
            (variant, theirs, *_our_figure(runs.get(variant, []), entry, goal))
            for variant, theirs in entry.values.items()
        ]
        lost = {s.variant: s.lost for s in analysis.summaries if s.task == entry.task and s.lost}
        rows = [
            [
                names.variant(plan, name),
                theirs,
                figure,
                seeds + when(name in lost, f", {lost.get(name)} lost"),
            ]
            for name, theirs, figure, seeds, *_ in records
        ]
        is_final = not (entry.step or entry.is_crossing)
        has_one_end = (goal.at or not (goal.open_ended or goal.x)) and not goal.watched
        ours = f"Ours at {goal.place(goal.cap)}" if is_final and has_one_end else "Ours"
        task, quantity = phrases.task_label(plan, entry.task), _quantity(plan, entry)
        yield Table(
            f"published_{place}",
            f"{task}: {quantity}" if task else f"Published: {quantity}",
            sentences(f"Source: {entry.source}.", entry.protocol, _our_protocol(entry, goal)),
            [Column("Variant"), Column("Published"), Column(ours), Column("Our runs")],
            rows,
            pd.DataFrame(
                records, columns=["variant", "published", "ours", "runs", "our_value", "our_sd"]
            ),
        )


def _quantity(plan: Plan, entry: Published) -> str:
    goal = plan.tasks[entry.task]
    metric = names.metric(plan, entry.metric or goal.metric)
    if entry.is_crossing:
        level = f"above {entry.above:g}" if entry.below is None else f"below {entry.below:g}"
        return f"first {goal.x or goal.unit} with {metric} {level}"
    if entry.step:
        return f"{metric} at {goal.place(entry.step)}"
    return f"{'selected' if goal.select else 'final'} {metric}"


def _our_protocol(entry: Published, goal: Goal) -> str:
    if entry.is_crossing:
        if goal.open_ended or goal.x:
            return f"Our longest run ends at {goal.place(goal.extent)}."
        return f"Our budget is {goal.budget:,} {goal.unit}s."
    return "Ours is the mean over seeds, ± the standard deviation where there are several."


def _our_figure(
    runs: list[RunCurves], entry: Published, goal: Goal
) -> tuple[str, str, float, float]:
    """Compute our counterpart of a paper's result, as (cell text, seed count text, value, sd)."""
    metric = entry.metric or goal.metric
    if entry.is_crossing:
        median, reached, finished = first_crossing(runs, metric, entry)
        support = f"{reached} of {finished} got there" if finished else NO_VALUE
        return phrases.median_steps(median), support, median.value, math.nan
    worst = goal.worst if metric == goal.metric else None
    ours = estimate_finite(values_at(runs, metric, entry.step, worst))
    support = count(ours.seeds, "seed") if ours.seeds else NO_VALUE
    return phrases.mean_and_sd(ours.mean, ours.sd), support, ours.mean, ours.sd
