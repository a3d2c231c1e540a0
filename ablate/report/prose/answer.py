"""The answer: each switch's verdict on each task, as a grid and as a few sentences."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from ablate.analysis.answers import Overall
from ablate.analysis.contrasts import Question
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import EffectRuling
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import Answer, Finding, Subject
from ablate.report.prose.alerts import alerts
from ablate.report.wording import names, phrases, protocol, reasons, steps
from ablate.report.wording.phrases import NOT_ESTIMABLE, Scale, sentences, when
from ablate.report.wording.scales import score_scales

MOST_ROWS = 16  # Every switch has a row all the same.
MOST_TASKS_IN_A_SENTENCE = 4
MOST_TASKS_BEFORE_OVERALL = 8
LONGEST_ABOUT = 60
OTHER_SWITCHES = {
    "factorial": "averaged over the other switches",
    "fractional": "averaged over the other switches",
    "cumulative": "added to those before it",
    "leave_one_out": "with all the others on",
    "add_one": "with all the others off",
}


class AnswerRow(NamedTuple):
    name: str  # as shown
    question: Question
    effects: dict[str, Effect]  # by task


def rows(analysis: Analysis) -> list[AnswerRow]:
    """Return the verdict grid's rows: each switch, then each variant outside the design."""
    found: dict[tuple[bool, str], AnswerRow] = {}
    for task, answers in analysis.answers.items():
        for question, effect in answers:
            if (key := (question.factor is None, question.name)) not in found:
                found[key] = AnswerRow(names.question(analysis.plan, question), question, {})
            found[key].effects[task] = effect
    return sorted(found.values(), key=lambda row: row.question.factor is None)


def _shown(every: list[AnswerRow]) -> list[AnswerRow]:
    """Return the rows that fit in the grid: all switches, then variants, significant ones first."""
    room = max(MOST_ROWS, sum(row.question.factor is not None for row in every))

    def rank(place: int) -> tuple[bool, bool]:
        is_settled = any(effect.is_significant for effect in every[place].effects.values())
        return every[place].question.factor is None, not is_settled

    return [every[place] for place in sorted(sorted(range(len(every)), key=rank)[:room])]


def grid(analysis: Analysis) -> Answer | None:
    """Return the grid of verdicts that opens a report, or None if nothing can be compared."""
    plan, scales, every = analysis.plan, score_scales(analysis), rows(analysis)
    if not every:
        return None
    shown = _shown(every)
    tasks = [_column(plan, task) for task in plan.tasks]
    findings = [
        [
            _finding(analysis, row.effects[task], scales[task]) if task in row.effects else None
            for task in plan.tasks
        ]
        for row in shown
    ]
    if overall := {each.question.name: each for each in analysis.overall}:
        place = 0 if len(tasks) > MOST_TASKS_BEFORE_OVERALL else len(tasks)
        tasks.insert(place, Subject("Overall", "chance of a better run"))
        for row, line in zip(shown, findings, strict=True):
            line.insert(place, _overall(analysis, row, overall))
    subjects = [Subject(row.name, _about(plan, row.question)) for row in shown]
    return Answer(subjects, tasks, findings, _note(analysis, shown, len(every)))


def _column(plan: Plan, task: str) -> Subject:
    label, score = phrases.task_label(plan, task), names.score(plan, task)
    return Subject(label, when(label != score, score)) if label else Subject(score)


def _about(plan: Plan, question: Question) -> str:
    if question.factor is None or len(levels := plan.factors[question.factor]) > 2:
        return ""
    sets = protocol.what_it_sets(plan.setup.levels.get(question.factor, {}).get(levels[1], {}))
    return when(len(sets) <= LONGEST_ABOUT, sets)


def _finding(analysis: Analysis, effect: Effect, scale: Scale) -> Finding:
    plan, verdict, detail = analysis.plan, effect.verdict, ""
    if verdict.interval:
        detail = (phrases.extent if verdict.ruling == "open" else phrases.interval)(effect, scale)
    qualifier = (
        phrases.conditions(plan, effect)
        or when(effect.lacks_shared_seeds and verdict.ruling != NOT_ESTIMABLE, "unpaired")
        or reasons.wording(verdict).in_grid
        or when(effect.screen, count(effect.seeds, "fresh seed"))
        or when(effect.seeds_left_out or plan.looks, count(effect.seeds, "seed"))
    )
    qualifier = "; ".join(filter(None, [phrases.losses(effect), qualifier]))
    size = phrases.short_size(effect, scale)
    return Finding(verdict.ruling, size, qualifier, detail, steps.need(analysis, effect))


def _overall(analysis: Analysis, row: AnswerRow, overall: dict[str, Overall]) -> Finding:
    if (found := overall.get(row.question.name)) is None:
        return Finding("", detail="not pooled")
    (chance, detail), need = phrases.chances(found), steps.need(analysis, found.effect)
    fewer = when(len(found.tasks) < len(row.effects), f"on {count(len(found.tasks), 'task')}")
    doubt = reasons.wording(found.effect.verdict).in_grid
    qualifier = "; ".join(filter(None, [phrases.losses(found.effect), doubt, fewer]))
    return Finding(found.effect.verdict.ruling, chance, qualifier, detail, need)


def _note(analysis: Analysis, shown: list[AnswerRow], planned: int) -> str:
    plan = analysis.plan
    effects = [effect for row in shown for effect in row.effects.values()]
    questions = {row.question.name for row in shown}
    overall = [each.effect for each in analysis.overall if each.question.name in questions]
    ratios = [effect.goal for effect in effects if effect.is_ratio and effect.has_size]
    is_averaged = any(effect.contrast.family == "main" for effect in effects)
    design = "add_one" if plan.design == "factorial" and not is_averaged else plan.design
    others = when(len(plan.factors) > 1, OTHER_SWITCHES.get(design, ""))
    levels = {
        row.question.factor: len(plan.factors.get(row.question.factor or "", ())) for row in shown
    }
    switches = (
        e for row in shown if levels[row.question.factor] == 2 for e in row.effects.values()
    )
    larger = [names.switch(plan, str(factor)) for factor, size in levels.items() if size > 2]
    partial = {names.task(plan, e.task): None for e in switches if e.contrast.family != "main"}
    rulings = {effect.verdict.ruling for effect in effects}
    return sentences(
        when(others, f"Each switch is on against off, {others}."),
        f"Some combinations are not run on {phrases.some(partial)}, so there the others are off."
        if others and is_averaged and partial
        else "",
        when(
            larger and is_averaged,
            f"The levels of {phrases.some(larger)} are compared with the others as in the base.",
        ),
        when(
            any(effect.survivors for effect in effects),
            "Sizes leave out the seeds that lost a run, and verdicts count them.",
        ),
        when(ratios, f"Below 1{names.TIMES} means fewer {phrases.units(ratios)}."),
        phrases.intervals_note(effects + overall, "Ranges are intervals at"),
        when(any(map(phrases.bound, effects)), phrases.BOUND_NOTE),
        when("open" in rulings, "Open means that these runs cannot tell."),
        when("negligible" in rulings, f"Negligible means {_margins(analysis, effects)}."),
        when(
            len(shown) < planned,
            f"Of {planned:,} rows, settled ones are kept first; effects.csv has all.",
        ),
    )


def _margins(analysis: Analysis, effects: list[Effect]) -> str:
    plan, scales, margins = analysis.plan, score_scales(analysis), {}
    for effect in effects:
        if effect.verdict.ruling == "negligible" and effect.within:
            scale = scales[effect.task]
            bound = "a factor of " if effect.is_ratio else "±"
            units = phrases.points(scale) or when(
                not effect.is_ratio, f" in {names.score(plan, effect.task)}"
            )
            margins[effect.task] = f"within {bound}{scale.factor * effect.within:g}{units}"
    return phrases.by_task(plan, margins)


def brief(analysis: Analysis) -> list[str]:
    """Return a study's verdicts as a few sentences, followed by the runs and tests behind them."""
    tests = protocol.tests(analysis.plan, analysis.answered)
    lines = [
        *(alert.headline for alert in alerts(analysis)),
        protocol.progress(analysis),
        *in_sentences(analysis),
        *(sentences(each.headline, each.text) for each in steps.next_steps(analysis)),
        protocol.scope(analysis),
        when(tests, f"Verdicts are by {tests}."),
    ]
    return list(filter(None, lines))


def in_sentences(analysis: Analysis) -> list[str]:
    """Return a sentence on each switch's or variant's verdicts, to stand in for their grid."""
    scales = score_scales(analysis)
    return [_across_tasks(analysis.plan, row, scales) for row in _shown(rows(analysis))]


def _across_tasks(plan: Plan, row: AnswerRow, scales: dict[str, Scale]) -> str:
    if len(row.effects) == 1:
        ((task, effect),) = row.effects.items()
        return phrases.ruling(plan, effect, scales[task], row.name)
    return f"{row.name} {'; '.join(_by_verdict(plan, row, scales))}."


def _by_verdict(plan: Plan, row: AnswerRow, scales: dict[str, Scale]) -> Iterator[str]:
    for ruling in get_args(EffectRuling):
        if not (effects := [e for e in row.effects.values() if e.verdict.ruling == ruling]):
            continue
        places = []
        for effect in effects:
            size = when(effect.is_significant, phrases.short_size(effect, scales[effect.task]))
            asides = [size, phrases.conditions(plan, effect), phrases.losses(effect)]
            aside = ", ".join(filter(None, [*asides, reasons.wording(effect.verdict).in_grid]))
            places.append(names.task(plan, effect.task) + when(aside, f" ({aside})"))
        where = phrases.listed_tasks(places, MOST_TASKS_IN_A_SENTENCE)
        yield f"{when(not effects[0].is_significant, 'is ')}{ruling} on {where}"
