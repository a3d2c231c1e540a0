"""What the recorder asks of whatever trains a run."""

from collections.abc import Iterable
from typing import Protocol

from ablate.recording.recorder import Recorder
from ablate.store.folder import Reading


class Runner(Protocol):
    """Makes one run's evaluations. Nothing that reads the run's folder learns which runner did."""

    can_resume: bool  # if not, a run that was broken off starts again
    can_probe: bool  # whether probes can load its network

    def restore(self) -> None:
        """Load what the run last saved, or raise `Damaged`."""

    def train(self, recorder: Recorder) -> None:
        """Call `begin`, then `stepped` until `should_stop`, and `save` when due and at the end."""

    def measure(self, probes: Iterable[str]) -> list[Reading]:
        """Run the named probes on what the run last saved."""
