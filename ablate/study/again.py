"""`again=true`: setting chosen runs aside, so that a sweep trains them anew."""

from collections.abc import Collection, Sequence

from ablate.console import count, listing, say, warn
from ablate.errors import InputError
from ablate.launch.slurm import queued
from ablate.runs.files import write_atomically
from ablate.runs.folder import REPLACED, SET_ASIDE, Replaced
from ablate.runs.spec import RunSpec
from ablate.study.chains import every_stage
from ablate.study.swept import Recalled
from ablate.training.status import status


def chosen_runs(study: Recalled) -> list[RunSpec]:
    """Return the chosen runs or stages, with the `after` of each training among them.

    Trials and earlier stages serve other runs too, so only `run=` chooses one.
    """
    swept = study.plan()
    if not study.request.options.run:
        runs = [*swept.runs, *swept.later]
        return [*(spec.training for spec in runs if spec.training is not spec), *runs]
    ids = {spec.run_id for spec in swept.runs}
    others = (spec for spec in study.whole().plan().every if spec.run_id not in ids)
    return [*swept.runs, *(spec for spec in others if spec.training.run_id in ids)]


def set_aside(specs: Sequence[RunSpec], study: Recalled) -> None:
    """Move these runs to `set-aside/` for good, or none of them if any is in use."""
    labels, results_dir = {spec.label for spec in specs}, study.request.options.results
    every = every_stage(study.whole().plan().every)
    later = [
        spec
        for spec in every
        if spec.label not in labels and any(each.label in labels for each in spec.chain)
    ]
    in_queue, moved = queued(results_dir), 0
    _refuse([spec for spec in later if _is_in_use(spec, in_queue)])
    # Once a run has gone, another with the same settings and equal code may stand in for it.
    while stored := [spec for spec in every if spec.label in labels and spec.folder.path.exists()]:
        _refuse([spec for spec in stored if _is_in_use(spec, in_queue)])
        for spec in stored:
            spec.folder.bring_back()
            with spec.folder.claim() as is_ours:
                _refuse([] if is_ours else [spec])
                write_atomically(spec.folder / REPLACED, Replaced().model_dump_json())
                spec.folder.set_aside()
        moved += len(stored)
        every = every_stage(study.whole().plan().every)
    if moved:
        say(f"Set aside in {results_dir / SET_ASIDE}: {count(moved, 'run')}.")
        say("To carry on with this sweep later, leave again=true out.")
    if stale := [spec for spec in later if status(spec).is_stale]:
        warn(
            f"That makes {count(len(stale), 'later stage')} stale, unless the new training equals "
            "the old. A sweep with stale=rerun then trains them again."
        )


def _is_in_use(spec: RunSpec, in_queue: Collection[str]) -> bool:
    return spec.run_id in in_queue or (spec.folder.path.exists() and spec.folder.is_claimed())


def _refuse(busy: list[RunSpec]) -> None:
    if busy:
        lines = listing(f"{spec.run_id}  {spec.label}" for spec in busy)
        raise InputError(f"These are running or queued. Wait, or `ablate stop` them:\n{lines}")
