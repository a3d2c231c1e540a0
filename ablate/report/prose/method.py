"""The paragraph on a study's method that a reader can paste into a paper."""

from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import Passage
from ablate.report.wording import names, phrases, protocol
from ablate.report.wording.phrases import listed, sentences, some, when
from ablate.report.wording.progress import runs_with_states, seed_span
from ablate.report.wording.protocol import TRAINING_SETTINGS, TUNED, budgets, settings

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
    "short": "ended early",
    "left out": "could not be read",
    "missing": "is missing",
    "to come": "had not finished",
}


def method(analysis: Analysis) -> Passage:
    plan = analysis.plan
    goals = [goal for goal in plan.tasks.values() if goal.by_steps]
    text = sentences(
        _design(plan),
        _training(analysis),
        _tuning(plan),
        _looks(plan),
        f"The score is {protocol.scores(analysis)}.",
        protocol.solved_rule(plan),
        when(goals, f"An unsolved run counts as {names.cap(goals)}."),
        _gaps(analysis),
        _testing(analysis),
    )
    return Passage("method", "The method, for your paper", text)


def _design(plan: Plan) -> str:
    tasks = [label for task in plan.tasks if (label := phrases.task_label(plan, task))]
    where = (
        f" on {listed(tasks) if len(tasks) <= 4 else count(len(tasks), 'task')}" if tasks else ""
    )
    parts = []
    if plan.factors and plan.design in DESIGNS:
        switches = some((names.switch(plan, name) for name in plan.factors), MOST_SWITCHES_NAMED)
        is_lone = len(plan.factors) == 1
        parts.append(
            f"each setting of {switches}" if is_lone else DESIGNS[plan.design].format(switches)
        )
    if others := [names.variant(plan, each.name) for each in plan.variants if not each.levels]:
        parts.append(some(others))
    return (
        f"We compared {count(len(plan.variants), 'variant')}{where}: {', as well as '.join(parts)}."
    )


def _training(analysis: Analysis) -> str:
    plan, lengths = analysis.plan, budgets(analysis)
    stated = [
        f"{TRAINING_SETTINGS[key].lower()} {phrases.where_known(plan, values)}"
        for key, values in settings(plan).items()
        if key in TRAINING_SETTINGS and not _varies(plan, key) and TUNED not in values.values()
    ]
    length = f", for {phrases.by_task(plan, lengths)}" if lengths else ""
    aside = when(stated, f" ({'; '.join(stated)})")
    is_short = runs_with_states(analysis)["state"].isin(["to come", "missing"]).any()
    return f"Each was {when(is_short, 'to be ')}trained with {seed_span(analysis)}{length}{aside}."


def _varies(plan: Plan, key: str) -> bool:
    """Whether any variant changes the setting `key`, or replaces the optimiser or such of it."""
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
        if tasks := runs.loc[runs["state"] == state, "task"].tolist():
            is_result = state in ("diverged", "no score")
            rule = protocol.without_score(analysis.plan, tasks) if is_result else "is left out"
            told.append(f"A run that {wording} ({len(tasks):,} of {len(runs):,}) {rule}.")
    return sentences(*told)


def _testing(analysis: Analysis) -> str:
    plan = analysis.plan
    effects = [effect for answers in analysis.answers.values() for _, effect in answers]
    effects += [effect for effect in analysis.effects if effect.contrast.family == "pair"]
    if not (tested := [effect for effect in effects if effect.is_tested]):
        return when(effects, "No comparison was tested.")
    are_paired = all(effect.is_paired for effect in tested)
    scale = when(
        any(e.is_ratio for e in tested),
        f", with {phrases.unit(plan.tasks.values())}s on a log scale",
    )
    is_averaged = len(plan.factors) > 1 and any(e.contrast.family == "main" for e in tested)
    return sentences(
        when(is_averaged, "A switch's effect is averaged over the settings of the others."),
        f"We tested differences{when(are_paired, ' within each seed')}{scale}, by "
        f"{protocol.tests(plan, tested)}.",
        when(
            any(effect.family_size > 1 for effect in tested),
            f"The correction is within each {when(len(plan.tasks) > 1, 'task and ')}kind of "
            "comparison.",
        ),
        when(any(e.basis == "t" for e in tested), "The t-test assumes roughly normal noise."),
        when(protocol.untested(effects), "Where no test was valid, we give no verdict."),
        f"Intervals are {phrases.confidence(tested)} t intervals.",
    )
