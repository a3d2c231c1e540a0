"""Our loop's step rate on the digits CNN, against a loop written by hand.

python benchmarks/supervised.py
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn
from torch.utils.data import DataLoader
from workloads import machine, print_table

from ablate.config.options import SWEEP_OPTIONS
from ablate.runs.recorder import Recorder
from ablate.runs.spec import RunSpec
from ablate.study.grid import expand
from ablate.study.request import read_request
from ablate.training.trainer import Trainer

EXAMPLE = Path(__file__).parents[1] / "examples" / "digits"
ROUNDS = 60  # epochs, in turns
STEPS = 19  # an epoch: 600 examples in batches of 32
CASES = {
    "CNN-NR": ("CNN-NR",),
    "CNN-NRA, with augmentation": ("CNN-NRA",),
    "CNN-NRA, and torch's own Adam": ("CNN-NRA", "optimizer.foreach=false"),
}


class _Unwatched:
    def stepped(self, step: float, row: object) -> None:
        """Nothing is shown."""

    def should_stop(self) -> bool:
        return False


def ours(job: RunSpec) -> Callable[[], None]:
    """An epoch as a run takes it: with its evaluations, its best weights and its record."""
    trainer, recorder = Trainer(job.config), Recorder(job, None, _Unwatched(), lambda: None)
    steps = trainer.steps_per_unit
    recorder.begin(0, [], backend="", steps_per_unit=steps if job.config.train.epochs else 1)

    def epoch() -> None:
        for _ in range(steps):
            row = trainer.advance()
            recorder.stepped(trainer.step, row)

    return epoch


def plain(job: RunSpec) -> Callable[[], None]:
    from digits_cnn import Digits, cnn

    model, shift = cnn(residual=True), job.config.task["train"].get("shift", False)
    train = DataLoader(Digits("train", shift), batch_size=32, shuffle=True)
    held_out = [DataLoader(Digits(split), batch_size=32) for split in ("validation", "test")]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, (ROUNDS + 1) * len(train))

    def epoch() -> None:
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10.0)
            optimizer.step()
            schedule.step()
            loss.item()
        model.eval()
        with torch.no_grad():
            for loader in held_out:
                sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)

    return epoch


def _row(name: str, scratch: str) -> list[str]:
    variant, *overrides = CASES[name]
    arguments = [f"study={EXAMPLE / 'digits_cnn.yaml'}", f"results_dir={scratch}", *overrides]
    grid = expand(read_request([*arguments, f"train.epochs={ROUNDS + 1}"], SWEEP_OPTIONS))
    job = next(spec for spec in grid.runs if spec.variant == variant)
    loops = {"plain": plain(job), "ours": ours(job)}
    seconds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(ROUNDS + 1):
        for loop, epoch in loops.items():
            began = time.perf_counter()
            epoch()
            seconds[loop].append(time.perf_counter() - began)
    by_hand, swept = (STEPS / statistics.median(each[1:]) for each in seconds.values())
    return [name, f"{by_hand:.0f}", f"{swept:.0f}", f"{swept / by_hand:.0%}"]


if __name__ == "__main__":
    sys.path.insert(0, str(EXAMPLE))
    with TemporaryDirectory() as scratch:
        rows = [_row(name, scratch) for name in CASES]
    print(f"\n{machine()}.\n")
    print_table(["Steps a second", "By hand", "Ours", "Share"], rows)
