import shutil
import sys
from pathlib import Path

import pytest

from tests.support.lab import Lab

BASE = {
    "model": {"_target_": "parts.mlp"},
    "task": {
        "_target_": "ablate.Supervised",
        **{name: {"_target_": "parts.Blobs", "split": name} for name in ("train", "test")},
        "validation": {"_target_": "parts.Blobs", "split": "validation"},
        "metric": "accuracy",
    },
    "optimizer": "adam",
    "optimizer.lr": 0.05,
    "train": {"epochs": 4, "batch_size": 8},
}


class Shop(Lab):
    """A study of one run, on 50 examples: 7 steps an epoch, the last of two examples."""

    base = BASE

    def write(self, **changes):
        super().write(**{"name": "Net", "base": BASE, "switches": {}, "seeds": 1} | changes)

    def job(self, *overrides):
        (job,) = self.jobs(*overrides)
        return job

    def trainer(self, *overrides):
        from ablate.training.trainer import Trainer

        return Trainer(self.job(*overrides).config)

    def rows(self, *overrides):
        return self.job(*overrides).folder.read().rows

    def files(self, *overrides):
        return {
            path.name: path.stat().st_size for path in self.job(*overrides).folder.path.glob("*.pt")
        }


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path) as shop:
        shutil.copy(Path(__file__).parents[2] / "support" / "parts.py", tmp_path)
        (tmp_path / "pretrained.txt").write_text("0")
        monkeypatch.syspath_prepend(tmp_path)
        yield shop
        sys.modules.pop("parts", None)
