"""Choose one test example, and record what each run does on it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.interfaces import Batch, Task, TrainedRun
from ablate.models.tracing import Traced, run_traced, select
from ablate.probes.gradients import STAGES, gradient_norms


class Observation(NamedTuple):
    """One run on one example. Tensors keep a batch axis of length 1."""

    task: Task
    model: nn.Module
    traced: Traced
    gradients: Mapping[str, Tensor]  # stage -> [1, steps up to the last answer]; may be empty

    @property
    def steps(self) -> int | None:
        """The length of the time axis, or None if inputs and outputs do not share one."""
        inputs, outputs = self.traced.batch.inputs, self.traced.outputs
        is_sequence = inputs.ndim == (3 if inputs.is_floating_point() else 2) and outputs.ndim == 3
        return inputs.shape[1] if is_sequence and inputs.shape[1] == outputs.shape[1] else None

    @property
    def vocabulary(self) -> Sequence[str] | None:
        """The task's words, if the example is a sequence of tokens with a token for each target."""
        batch = self.traced.batch
        is_text = not batch.inputs.is_floating_point() and batch.inputs.shape == batch.targets.shape
        return getattr(self.task, "vocabulary", None) if is_text and self.steps else None

    @property
    def sentence_ends(self) -> set[str]:
        return set(getattr(self.task, "sentence_ends", ".?"))


def observe(subjects: Mapping[str, TrainedRun], example: int) -> dict[str, Observation]:
    """Run every subject on one example from the first subject's test data."""
    tasks = {label: subject.task() for label, subject in subjects.items()}
    batches = {label: subject.batches(tasks[label]) for label, subject in subjects.items()}
    first, *others = subjects
    for label, subject in subjects.items():
        _require_tensors(subject, batches[label][0])
    batch = _choose(batches[first], example)
    for other in others:
        ours, theirs = (_format(tasks[label], batches[label][0]) for label in (first, other))
        if differences := [aspect for aspect in ours if ours[aspect] != theirs[aspect]]:
            raise InputError(
                f"{first} and {other} cannot run on the same input: their tasks differ in "
                f"{' and '.join(differences)}. Inspect them one at a time."
            )

    observations = {}
    for label, subject in subjects.items():
        networks = {trained: subject.network(trained=trained) for trained in STAGES.values()}
        norms = {stage: gradient_norms(networks[key], batch) for stage, key in STAGES.items()}
        gradients = {stage: values for stage, values in norms.items() if values is not None}
        traced = run_traced(networks[True], batch)
        observations[label] = Observation(tasks[label], networks[True].model, traced, gradients)
    return observations


@torch.no_grad()
def _require_tensors(subject: TrainedRun, batch: Batch) -> None:
    is_plain = all(isinstance(each, Tensor) and len(each) for each in batch[:2])
    if not is_plain or not isinstance(subject.network(trained=False)(batch), Tensor):
        raise InputError(
            "A page needs one tensor each as input, output and target. To look inside this model, "
            "use ablate.load_model."
        )


def _choose(batches: Sequence[Batch], example: int) -> Batch:
    """Count from the middle batch, one example from each batch in turn: the first is then of a
    typical length, and the next ones differ from it."""
    middle = len(batches) // 2
    turns = [*batches[middle:], *batches[:middle]]
    places = sorted((row, i) for i, batch in enumerate(turns) for row in range(len(batch.inputs)))
    if not 0 <= example < len(places):
        raise InputError(f"example must lie between 0 and {len(places) - 1}, not {example}.")
    row, turn = places[example]
    return select(turns[turn], [row])


def _format(task: Task, batch: Batch) -> dict[str, object]:
    """What two tasks must have in common to exchange examples."""
    inputs = batch.inputs
    width = task.input_size if inputs.is_floating_point() else None  # an embedding is a run's own
    return {
        "input size": (width, inputs.ndim),
        "output size": (task.output_size, batch.targets.ndim),
        "vocabulary": tuple(getattr(task, "vocabulary", ())),
    }
