"""After a script has failed, the rest of its kind do not start. Files tell Slurm's jobs so too."""

from pathlib import Path

from ablate.runs.files import digest, write_atomically
from ablate.runs.spec import RunSpec
from ablate.training.scripts.job import ScriptJob

HELD_BACK = "held back by an earlier failure"


def hold_back(job: RunSpec, *, everything: bool) -> None:
    """Hold back the job's other seeds, or else all runs, for as long as this sweep lasts."""
    if isinstance(job, ScriptJob):
        write_atomically(_marker(job, "" if everything else job.pair), b"")


def is_held_back(job: RunSpec) -> bool:
    return isinstance(job, ScriptJob) and any(_marker(job, of).exists() for of in ("", job.pair))


def _marker(job: ScriptJob, pair: str) -> Path:
    return job.folder.results_dir / "locks" / f"held-{digest([job.sweep, pair])}"
