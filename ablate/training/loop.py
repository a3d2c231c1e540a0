"""Our own training loop, as a runner for the recorder."""

from collections.abc import Iterable
from functools import cache

from ablate.errors import InputError
from ablate.recording.recorder import Recorder
from ablate.spec.goal import judge
from ablate.store.fingerprint import Fingerprinter, differences
from ablate.store.folder import Reading
from ablate.store.job import Job
from ablate.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from ablate.training.targets import use_code_folder
from ablate.training.trained import measure
from ablate.training.trainer import Trainer

# One for the life of the process, like the modules that it describes.
_fingerprinter = cache(Fingerprinter)


class TrainingLoop:
    can_resume = True
    can_probe = True

    def __init__(self, job: Job) -> None:
        load_code(job)
        self.job = job
        self._path = job.folder / "checkpoint.pt"
        self._checkpoint: Checkpoint | None = None

    def restore(self) -> None:
        self._checkpoint = load_checkpoint(self._path)

    def train(self, recorder: Recorder) -> None:
        trainer = Trainer(self.job.config)
        if self._checkpoint:
            trainer.restore(self._checkpoint)
            if judge(trainer.rows, self.job.goal).outcome == "missing":
                trainer.fit_rows_to_budget()
        parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
        recorder.begin(trainer.step, trainer.rows, parameters=parameters, backend=trainer.backend)

        def write_checkpoint() -> None:
            save_checkpoint(self._path, trainer.checkpoint())

        while not recorder.should_stop():
            row = trainer.advance()
            recorder.stepped(trainer.step, row)
            if recorder.is_save_due():
                recorder.save(write_checkpoint)
        recorder.save(write_checkpoint)

    def measure(self, probes: Iterable[str]) -> list[Reading]:
        return measure(self.job, probes)


def load_code(job: Job) -> None:
    """Make the user's modules importable, if they are still the ones that were planned."""
    use_code_folder(job.code.folder)
    now = _fingerprinter(job.code.folder).of_run(job.config)
    if changed := differences(job.fingerprint, now):
        raise InputError(f"{', '.join(changed)} changed after this began. Start it again.")
