"""What the commands say between the stages of a study with `tune` or `seeds: auto`."""

from ablate.config.plan import Plan
from ablate.config.tuning import Tuning, describe_trial
from ablate.console import count, say
from ablate.study.stages import Course, Look
from ablate.study.status import listing


def print_choices(tuning: Tuning) -> None:
    lines = []
    for task, tuned in tuning.tasks.items():
        for variant in tuned.outcomes:
            where = f"{variant} on {task}" if len(tuning.tasks) > 1 else variant
            edge = " (at the edge of what was tried)" * bool(tuning.edges(variant, task))
            lines.append(f"{where}: {describe_trial(tuning.trials[tuned.choice(variant)])}{edge}")
    if lines:
        say(f"Tuning chose:\n{listing(lines)}")


def print_rulings(plan: Plan, look: Look) -> None:
    from ablate.analysis.answers import Answer
    from ablate.analysis.effects import Effect
    from ablate.report.wording import names
    from ablate.report.wording.phrases import ruling
    from ablate.report.wording.scales import score_scales

    scales = score_scales(look.analysis)
    for finding in look.settled:
        if isinstance(finding, Answer):
            effect, name = finding.effect, names.question(plan, finding.question)
            say(f"  {ruling(plan, effect, scales[effect.task], name)}")
        elif isinstance(finding, Effect):
            say(f"  {ruling(plan, finding, scales[finding.task])}")
        else:
            say(f"  Claim {finding.label} is {finding.ruling}: {finding.claim.text}")
    if look.still_open:
        say(f"  Still open: {count(look.still_open, 'comparison')}.")
    if plan.looks and plan.looks.is_out_of_hours:
        say(f"  More seeds would pass seeds.hours={plan.looks.hours:g}. Raise it to go on.")


def describe_rest(course: Course, *, is_tuning: bool) -> str:
    """Say what comes after the stage at hand."""
    looks, most = course.grid.plan.looks, count(course.most_cells, "cell")
    if looks is None:
        return f"Then the study's {most} are trained with the chosen settings." * is_tuning
    hours = f", or {looks.hours:g} hours of runs" if looks.hours else ""
    return (
        f"{'Then seeds' if is_tuning else 'Seeds'} are added where a comparison is open, up to "
        f"{looks.at[-1]}: at most {most} in the study{hours}."
    )
