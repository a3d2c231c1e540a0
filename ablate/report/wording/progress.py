"""How far a study has got: the state of each run, and what is still to come."""

from collections import Counter

import numpy as np
import pandas as pd

from ablate.analysis.claims import ClaimResult
from ablate.analysis.effects import Effect
from ablate.analysis.results.curves import are_short
from ablate.analysis.results.tables import cells_of
from ablate.analysis.study import Analysis, once_for_each
from ablate.console import count
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import listed, sentences, some, when
from ablate.report.wording.scales import score_scales
from ablate.study.allocation import Allotment


def is_open_ended(analysis: Analysis) -> bool:
    return all(goal.open_ended for goal in analysis.plan.tasks.values())


@once_for_each
def runs_with_states(analysis: Analysis) -> pd.DataFrame:
    """Return the runs that the study expects, each with a `state`.

    That is finished, diverged or "no score"; or else failed, short, "left out", missing (from the
    source that was read) or "to come".
    """
    plan, runs = analysis.plan, analysis.results.runs
    is_missing, has_error = runs["outcome"].eq("missing"), runs["error"].ne("")
    # A log that cannot be used says nothing of how its training went.
    is_imported = is_open_ended(analysis) and not plan.command
    is_absent = (runs["note"].ne("") & ~runs["stale"]) | (not plan.command)
    scored_by = runs["task"].map({task: goal.scored_by for task, goal in plan.tasks.items()})
    values = runs["score"].where(scored_by.isin(["best", "area"]), runs["final"])
    cases = {
        "short": is_missing & are_short(runs["error"]),
        "left out" if is_imported else "failed": is_missing & has_error,
        "missing": is_missing & is_absent,
        "to come": is_missing,
        "diverged": runs["outcome"].eq("diverged"),
        "no score": scored_by.ne("steps") & ~np.isfinite(values),
    }
    states = np.select(list(cases.values()), list(cases), "finished")
    return _without_others_seeds(analysis, runs.assign(state=states))


def _without_others_seeds(analysis: Analysis, runs: pd.DataFrame) -> pd.DataFrame:
    """Drop the missing runs that are only another variant's seeds, in unpaired comparisons."""
    unpaired = [effect for effect in analysis.effects if not effect.is_paired]
    if not unpaired:
        return runs
    apart = {(name, effect.task) for effect in unpaired for name in effect.contrast.weights}
    taken = {(task, seed) for _, task, seed in cells_of(runs[runs["outcome"] != "missing"])}
    is_others = [(v, t) in apart and (t, seed) in taken for v, t, seed in cells_of(runs)]
    return runs[~(runs["state"].eq("missing") & np.array(is_others))]


def seed_span(analysis: Analysis) -> str:
    """Say how many seeds each variant is given, such as "3 to 12 seeds"."""
    counts = Counter(key[:2] for key in cells_of(runs_with_states(analysis))).values()
    fewest, most = min(counts, default=0), max(counts, default=0)
    return when(fewest < most, f"{fewest:,} to ") + count(most, "seed")


def scope(analysis: Analysis) -> str:
    """Say how many variants, tasks and seeds the study has, and how many runs finished."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    finished = int(runs["outcome"].ne("missing").sum())
    sizes = [count(len(plan.variants), "variant"), seed_span(analysis)]
    if any(phrases.task_label(plan, task) for task in plan.tasks):
        sizes.insert(1, count(len(plan.tasks), "task"))
    states = Counter(runs["state"])
    troubles = [
        when(states["no score"], f"{states['no score']:,} with no score"),
        when(states["diverged"], f"{states['diverged']:,} diverged"),
    ]
    aside = when(any(troubles), f" ({', '.join(filter(None, troubles))})")
    failed = when(states["failed"], f", and {states['failed']:,} failed")
    return f"{listed(sizes)}. {finished:,} of {count(len(runs), 'run')} finished{aside}{failed}."


def progress(analysis: Analysis) -> str:
    """Say what a sweep has still to do, if anything."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    waiting = runs[runs["state"] == "to come"]
    looks = _next_looks(analysis)
    if waiting.empty and not looks:
        return ""
    by_task = [f"{n:,} on {names.task(plan, t)}" for t, n in Counter(waiting["task"]).items()]
    where = when(len(plan.tasks) > 1, f": {some(by_task, 3)}")
    is_one = len(waiting) == 1
    return sentences(
        "This is what is known so far.",
        when(
            len(waiting),
            f"{count(len(waiting), 'run')} {'is' if is_one else 'are'} still to come{where}.",
        ),
        looks,
        when(not plan.looks, "Verdicts hold only for the finished study, so do not stop on one."),
    )


def _next_looks(analysis: Analysis) -> str:
    plan = analysis.plan
    if not (looks := plan.looks) or looks.is_out_of_hours:
        return ""
    findings = [finding for _, finding, _ in Allotment(plan, looks).unsettled(analysis)]
    effects = [_as_answer(analysis, each) for each in findings if isinstance(each, Effect)]
    claims = [each.label for each in findings if isinstance(each, ClaimResult)]
    parts = [phrases.places(plan, effects)] if effects else []
    parts += [f"claim{when(len(claims) > 1, 's')} {some(claims)}"] if claims else []
    return when(
        parts, f"Seeds are added, up to {looks.at[-1]:,}, to settle {'; and '.join(parts)}."
    )


def describe_finding(analysis: Analysis, finding: Effect | ClaimResult) -> str:
    """Return one sentence with the verdict on an effect or a claim."""
    if isinstance(finding, ClaimResult):
        return f"Claim {finding.label} is {finding.ruling}: {finding.claim.text}"
    name, effect = _as_answer(analysis, finding)
    return phrases.ruling(analysis.plan, effect, score_scales(analysis)[effect.task], name)


def _as_answer(analysis: Analysis, effect: Effect) -> tuple[str, Effect]:
    """Return an effect's name and the effect, turned to on against off if it is a switch's."""
    for question, answer in analysis.answers[effect.task]:
        if question.contrast.name == effect.contrast.name:
            return names.question(analysis.plan, question), answer
    return names.effect(analysis.plan, effect.contrast), effect
