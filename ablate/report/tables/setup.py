"""How the study was run: tables of its settings and costs, and a paragraph on its method."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ablate.analysis.effects import Effect, effects_frame
from ablate.analysis.sensitivity import TIME_FACTOR
from ablate.analysis.study import Analysis
from ablate.config.plan import SWITCH_LEVELS, Plan
from ablate.console import count
from ablate.report.document import NO_VALUE, Column, Passage, Table
from ablate.report.tables.effects import comparison_table
from ablate.report.tables.scores import by_variant, rest_of_variants
from ablate.report.wording import names, phrases, protocol
from ablate.report.wording.phrases import listed, sentences, some, when
from ablate.report.wording.protocol import runs_with_states, seed_span, what_it_sets
from ablate.report.wording.scales import score_scales

MOST_ROWS = 24
TUNED = "tuned for each variant"
TRAINING_SETTINGS = {
    **dict.fromkeys(["optimizer", "args.optimizer"], "Optimiser"),
    **dict.fromkeys(["optimizer.lr", "args.lr", "args.learning_rate"], "Learning rate"),
    **dict.fromkeys(["optimizer.weight_decay", "args.weight_decay"], "Weight decay"),
    **dict.fromkeys(["train.batch_size", "args.batch_size"], "Batch size"),
    "optimizer.momentum": "Momentum",
    "schedule": "Schedule",
}
IN_THE_BUDGET = ("train.steps", "train.epochs")
OTHER_SETTINGS = {
    "model": "Model",
    "script": "Script",
    "function": "Function",
    "optimizer.betas": "Betas",
    "optimizer.eps": "Epsilon",
    "schedule.warmup": "Warm-up",
    "train.clip_norm": "Gradient clipping",
}
ORIGINS = {
    "versions": "Trained with",
    "device": "Trained on",
    "tf32": "With TF32:",
    "git_commit": "At git commit",
}
MOST_SWITCHES_NAMED = 10
DESIGNS = {
    "factorial": "every combination of {}",
    "fractional": "a fractional factorial design over {}",
    "cumulative": "adding {} one after another",
    "leave_one_out": "leaving out each of {} in turn",
    "add_one": "adding each of {} alone",
}
BEFELL = {
    "diverged": "diverged",
    "no score": "has no finite score",
    "failed": "failed",
    "crashed": "crashed",
    "short": "ended early",
    "left out": "could not be read",
    "missing": "is missing",
    "stopped": "was stopped by hand",
    "to come": "had not finished",
}


def setup_tables(analysis: Analysis) -> Iterator[Table]:
    plan = analysis.plan
    plain = TRAINING_SETTINGS | OTHER_SETTINGS
    lines = [(plain.get(key, key), values) for key, values in _settings(plan).items()]
    lines.append(("Training", _budgets(analysis)))
    lines.append(("Score", {task: protocol.score(analysis, task) for task in plan.tasks}))
    shown = lines[:-2][:MOST_ROWS] + lines[-2:]
    rows = [[name, phrases.where_known(plan, values)] for name, values in shown if values]
    records = [(name, task, value) for name, values in lines for task, value in values.items()]
    reference = names.variant(plan, plan.reference)
    note = sentences(
        when(plan.setup.tasks and len(plan.variants) > 1, f"Settings are those of {reference}."),
        when(len(shown) < len(lines), "setup.csv has the rest."),
    )
    columns = [Column("Setting"), Column("Value", wraps=True)]
    data = pd.DataFrame(records, columns=["setting", "task", "value"])
    yield Table("setup", "Setup", note, columns, rows, data)
    yield from _switch_tables(plan)


def _settings(plan: Plan) -> dict[str, dict[str, str]]:
    """Return the reference variant's config values, by dotted key and then by task."""
    found: dict[str, dict[str, str]] = {}
    for task, own in plan.setup.tasks.items():
        for key, value in own.items():
            if key not in IN_THE_BUDGET:
                found.setdefault(key, {})[task] = value
    if plan.tuning:
        found |= {key: dict.fromkeys(plan.tuning.tasks, TUNED) for key in plan.tuning.trials[0]}
    return found


def _budgets(analysis: Analysis) -> dict[str, str]:
    """Word each task's length of training, such as "up to 500 steps", where it is known."""
    found = {}
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended:
            can_stop = goal.patience or (goal.threshold is not None and goal.stop_when_solved)
            found[task] = when(can_stop, "up to ") + count(goal.budget, goal.unit)
        elif any(ends := analysis.ends(task)):
            last = ends[-1] + (goal.counts_own_epochs and analysis.starts_at_zero(task))
            length = goal.place(last) if goal.x else count(int(last), goal.unit)
            found[task] = when(len(ends) > 1, "up to ") + length
    return found


def _switch_tables(plan: Plan) -> Iterator[Table]:
    rows, records = [], []
    for factor, levels in plan.setup.levels.items():
        for level, own in levels.items():
            is_plain = plan.factors[factor] == SWITCH_LEVELS and not levels.get("off")
            name = names.switch(plan, factor) + when(not is_plain, f": {level}")
            rows += [[name, what_it_sets(own)]] * bool(own)
            records += [(factor, level, key, value) for key, value in own.items()]
    for variant, own in plan.setup.variants.items():
        rows += [[names.variant(plan, variant), what_it_sets(own)]] * bool(own)
        records += [(variant, "", key, value) for key, value in own.items()]
    if rows:
        title = f"What each {'switch' if plan.factors else 'variant'} sets"
        columns = [Column("Name"), Column("Sets", wraps=True)]
        data = pd.DataFrame(records, columns=["name", "level", "setting", "value"])
        note = when(len(rows) > MOST_ROWS, "switches.csv has the rest.")
        yield Table("switches", title, note, columns, rows[:MOST_ROWS], data)


def cost_tables(analysis: Analysis) -> Iterator[Table]:
    runs = analysis.results.runs
    measured = ["parameters", "trainable_parameters", "seconds_per_step"]
    known = runs.dropna(subset=measured, how="all")
    if known.empty:
        return
    costs = known.groupby(["variant", "task"], sort=False, as_index=False).agg(
        parameters=("parameters", "median"),
        seconds_per_step=("seconds_per_step", "median"),
        processor_seconds_per_step=("processor_seconds_per_step", "median"),
        backend=("backend", lambda names: ", ".join(sorted(set(names) - {""}))),
        trainable_parameters=("trainable_parameters", "median"),
    )
    trainable = known["trainable_parameters"]
    has_frozen = (trainable.notna() & trainable.ne(known["parameters"])).any()

    def cells(cost: dict[Any, Any]) -> dict[str, str]:
        unit = analysis.plan.tasks[cost["task"]].unit
        scale, label = (1000, "ms per step") if unit == "step" else (1, f"Seconds per {unit}")
        time = phrases.number(scale * cost["seconds_per_step"])
        if pd.notna(processor := cost["processor_seconds_per_step"]):
            time += f" ({phrases.number(scale * processor)})"
        return {
            "Parameters": phrases.number(cost["parameters"], 0),
            "Trainable": phrases.number(
                cost["trainable_parameters"] if has_frozen else math.nan, 0
            ),
            label: time,
            "Backend": cost["backend"] or NO_VALUE,
        }

    entries = {(cost["variant"], cost["task"]): cells(cost) for cost in costs.to_dict("records")}
    optional = ("trainable_parameters", "processor_seconds_per_step")
    data = costs.drop(columns=[name for name in optional if costs[name].isna().all()])
    note = sentences(
        when(costs["seconds_per_step"].notna().any(), "Times are medians over runs."),
        when(
            "processor_seconds_per_step" in data,
            "They are by the clock, with the processor's time in brackets.",
        ),
        when(
            known["startup_seconds"].notna().any(),
            "The clock's leaves out a script's start-up, where the script printed its steps.",
        ),
        rest_of_variants(analysis.plan),
    )
    yield Table("cost", "Size and speed", note, *by_variant(analysis, entries), data)


def equal_time_tables(analysis: Analysis) -> Iterator[Table]:
    times = {
        (effect.task, effect.contrast.name): (effect, time)
        for effect in analysis.effects
        if effect.contrast.family != "conditional" and (time := analysis.time_of(effect))
    }
    if not times:
        return
    effects, scales = [effect for effect, _ in times.values()], score_scales(analysis)

    def cells(effect: Effect) -> dict[str, str]:
        ratio, equal, _ = times[effect.task, effect.contrast.name][1]
        scale, is_trusted = scales[effect.task], effect.verdict.interval
        return {
            f"Time per {phrases.unit([effect.goal])}": phrases.number(ratio, 2),
            "As run": phrases.short_size(effect, scale),
            "At equal time": phrases.short_size(equal, scale) if equal else NO_VALUE,
            "Its interval": phrases.interval(equal, scale) if equal and is_trusted else NO_VALUE,
        }

    unit = phrases.unit(effect.goal for effect in effects)
    trusted = (time.at_equal_time for effect, time in times.values() if effect.verdict.interval)
    compared = [equal for _, (_, equal, _) in times.values() if equal]
    note = sentences(
        f"Comparisons whose time per {unit} differs by a factor of over {TIME_FACTOR} across the "
        "seeds, with the ratio of those times.",
        when(
            not all(effect.is_ratio for effect in compared),
            "At equal time, a difference is read from the curves when the quickest variant ends, "
            "between evaluations if need be.",
        ),
        when(
            any(effect.is_ratio for effect in compared),
            "At equal time, a ratio compares times to solve, up to the quickest variant's limit.",
        ),
        when(
            any(time.has_start_up for _, time in times.values()),
            "There is no effect at equal time where the times include a script's start-up.",
        ),
        phrases.intervals_note([*filter(None, trusted)]),
        "The verdicts do not use these figures.",
    )
    data = effects_frame(effects)[["task", "effect", "ratio", "difference", "lost", "rival_lost"]]
    data["time_ratio"] = [time.ratio for _, time in times.values()]
    data[["at_equal_time", "low", "high"]] = [
        [equal.size, *equal.interval] if equal else [math.nan] * 3
        for _, (_, equal, _) in times.values()
    ]
    yield comparison_table(
        analysis.plan, "equal_time", "Effects at equal time", note, effects, cells, data
    )


def versions(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence each on the library versions, devices and commits that trained the runs."""
    runs = analysis.results.runs.query("outcome != 'missing'")
    finished = count(len(runs), "finished run")
    for column, opening in ORIGINS.items():
        tally = runs.loc[runs[column] != "", column].value_counts()
        if len(tally):
            each = (
                f"{value} ({'' if times == len(runs) else f'{times:,} of '}{finished})"
                for value, times in tally.items()
            )
            yield f"{opening} {'; '.join(each)}."


def method(analysis: Analysis) -> Passage:
    """Return a paragraph on the study's design, training and tests, to paste into a paper."""
    plan = analysis.plan
    text = sentences(
        protocol.unfinished(analysis),
        _design(plan),
        _training(analysis),
        _tuning(plan),
        protocol.screen(plan) or _looks(plan),
        f"The score is {protocol.scores(analysis)}.",
        protocol.solved_rule(plan),
        protocol.unsolved_rule(plan),
        _gaps(analysis),
        _testing(analysis),
    )
    return Passage("method", "The method, for your paper", text)


def _design(plan: Plan) -> str:
    tasks = [label for task in plan.tasks if (label := phrases.task_label(plan, task))]
    where = when(tasks, f" on {phrases.listed_tasks(tasks, 4)}")
    parts = []
    if plan.factors and plan.design in DESIGNS:
        switches = some((names.switch(plan, name) for name in plan.factors), MOST_SWITCHES_NAMED)
        levels, *more = plan.factors.values()
        lone = "with and without {}" if levels == SWITCH_LEVELS else "each setting of {}"
        parts.append((DESIGNS[plan.design] if more else lone).format(switches))
    if others := [names.variant(plan, each.name) for each in plan.variants if not each.levels]:
        parts.append(some(others))
    return (
        f"We compared {count(len(plan.variants), 'variant')}{where}: {', as well as '.join(parts)}."
    )


def _training(analysis: Analysis) -> str:
    plan, lengths = analysis.plan, _budgets(analysis)
    stated = [
        f"{TRAINING_SETTINGS[key].lower()} {phrases.where_known(plan, values)}"
        for key, values in _settings(plan).items()
        if key in TRAINING_SETTINGS and not _varies(plan, key) and TUNED not in values.values()
    ]
    length = when(lengths, f", for {phrases.by_task(plan, lengths)}")
    aside = when(stated, f" ({'; '.join(stated)})")
    is_short = runs_with_states(analysis)["state"].isin(["to come", "missing", "stopped"]).any()
    return f"Each was {when(is_short, 'to be ')}trained with {seed_span(analysis)}{length}{aside}."


def _varies(plan: Plan, key: str) -> bool:
    """Whether any variant changes the setting `key`, or its whole group, such as `optimizer`."""
    levels = (own for each in plan.setup.levels.values() for own in each.values())
    group = key.partition(".")[0]
    changes = (*levels, *plan.setup.variants.values())
    return any(own.keys() & {key, group, f"{group}._target_"} for own in changes)


def _tuning(plan: Plan) -> str:
    if not (tuning := plan.tuning):
        return ""
    tuned = listed(
        f"the {TRAINING_SETTINGS[key].lower()}" if key in TRAINING_SETTINGS else key
        for key in tuning.trials[0]
    )
    by = {task: names.metric(plan, each.by) for task, each in tuning.tasks.items()}
    return (
        f"We tuned {tuned} for each variant{when(len(plan.tasks) > 1, ' and task')}, with the same "
        f"{count(len(tuning.trials), 'trial')} on {count(len(tuning.seeds), 'separate seed')}, "
        f"choosing by {phrases.by_task(plan, by)}."
    )


def _looks(plan: Plan) -> str:
    if not (looks := plan.looks) or len(looks.at) == 1:
        return ""
    return sentences(
        f"Seeds were added in stages, with a look at {listed(map(str, looks.at))} seeds. Each "
        "comparison stopped at the first look that settled it, under Pocock's rule.",
        f"A cap of {looks.hours:g} hours ended the study." if looks.is_out_of_hours else "",
    )


def _gaps(analysis: Analysis) -> str:
    runs = runs_with_states(analysis)
    told = []
    for state, wording in BEFELL.items():
        for is_cut_off, tasks in runs[runs["state"] == state].groupby("is_cut_off")["task"]:
            rule = "leaves its comparisons untested" if state == "stopped" else "is left out"
            if is_cut_off or state in ("diverged", "no score"):
                rule = protocol.without_score(analysis.plan, tasks)
                rule = f"ranks below every finished run in the tests, and {rule}"
            told.append(f"A run that {wording} ({len(tasks):,} of {len(runs):,}) {rule}.")
    return sentences(*told)


def _testing(analysis: Analysis) -> str:
    plan = analysis.plan
    effects = analysis.answered + [e for e in analysis.effects if e.contrast.family == "pair"]
    if not (tested := [effect for effect in effects if effect.is_tested]):
        return when(effects, "No comparison was tested.")
    are_paired = all(effect.is_paired for effect in tested)
    scale = when(
        any(e.is_ratio for e in tested),
        f", with {phrases.units(plan.tasks.values())} on a log scale",
    )
    is_averaged = len(plan.factors) > 1 and any(e.contrast.family == "main" for e in tested)
    return sentences(
        when(is_averaged, "A switch's effect is averaged over the settings of the others."),
        f"We tested differences{when(are_paired, ' within each seed')}{scale}, by "
        f"{protocol.tests(plan, tested)}.",
        when(any(effect.share < 1 for effect in tested), protocol.SHARED_LEVEL),
        when(any(e.basis == "t" for e in tested), "The t-test assumes roughly normal noise."),
        when(protocol.untested(effects), "Where no test was valid, we give no verdict."),
        phrases.intervals_note([e for e in tested if e.verdict.interval], "We give t intervals at"),
    )
