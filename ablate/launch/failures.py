"""Recording a run's failure, and skipping the runs that would fail in the same way.

When a script fails, its other seeds are skipped. Marker files say so, which Slurm jobs see too.
"""

import pickle
import traceback
from contextlib import suppress
from pathlib import Path

from ablate.console import warn
from ablate.errors import InputError, summarise
from ablate.launch.launcher import INTERRUPTED, Failed, Reply
from ablate.runs.files import digest, write_atomically
from ablate.runs.spec import RunSpec
from ablate.training.execute import record_failure
from ablate.training.runner import OUT_OF_MEMORY, EveryRunFails, Untrustworthy, is_out_of_memory
from ablate.training.runners import runner_class, runner_for


def failure(error: BaseException, spec: RunSpec) -> Failed:
    """Return the `Failed` event for an exception raised in the run `spec`."""
    if isinstance(error, InputError):
        stops, is_sure = isinstance(error, EveryRunFails), isinstance(error, Untrustworthy)
        return Failed(str(error), is_refusal=True, stops_sweep=stops, is_sure=is_sure)
    if isinstance(error, RuntimeError) and "can't allocate memory" in str(error):
        return Failed(summarise(error), is_refusal=True)
    pickled = b""
    with suppress(Exception):  # Not every error can be pickled, and each fails in its own way.
        pickled = pickle.dumps(error)
    # A lack of GPU memory is no refusal, which in a check would stop the runs that do fit.
    shown = "" if is_out_of_memory(error) else "".join(traceback.format_exception(error))
    return Failed(runner_for(spec).summarise(error), shown, pickled_error=pickled)


def wind_up(spec: RunSpec, reply: Reply, *, is_first: bool) -> None:
    """Clean up after a run. If it failed, record that and block runs that would fail alike.

    `is_first` says that no run has finished yet, so that the fault may lie in the whole study.
    """
    if reply == INTERRUPTED:  # It may have been killed as it wrote.
        with spec.folder.claim() as is_ours:
            if is_ours:
                spec.folder.remove_leftovers()
                runner_for(spec).take_over()
    if not isinstance(reply, Failed):
        return
    if not reply.is_recorded:
        try:
            record_failure(spec, reply.summary, reply.traceback)
        except InputError as error:
            warn(str(error))
    # Another seed may have more room, on another GPU or beside other runs.
    if runner_class(spec.config).seeds_fail_alike and not reply.summary.startswith(OUT_OF_MEMORY):
        stops = reply.stops_sweep and (is_first or reply.is_sure)
        write_atomically(_marker(spec, "" if stops else spec.pair), b"")


def is_held_back(spec: RunSpec) -> bool:
    """Whether an earlier failure in this sweep keeps the run from starting."""
    can_be = runner_class(spec.config).seeds_fail_alike
    return can_be and any(_marker(spec, pair).exists() for pair in ("", spec.pair))


def _marker(spec: RunSpec, pair: str) -> Path:
    return spec.results_dir / "locks" / f"held-{digest([spec.sweep_id, pair])}"
