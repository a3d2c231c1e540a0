"""Checking a model and data that a test has made in memory."""

from pathlib import Path

from ablate import Supervised
from ablate.config.compose import Composition, Layer
from ablate.training.doubts import Doubts
from ablate.training.trainer import Trainer

MADE = {}


def model():
    return MADE["model"]


def task():
    return MADE["task"]


def trainer_of(made_model, made_task, **settings):
    """`made_task` is a task, or the options of a `Supervised` one."""
    MADE["model"] = made_model
    MADE["task"] = Supervised(**made_task) if isinstance(made_task, dict) else made_task
    base = {group: {"_target_": f"{__name__}.{group}"} for group in MADE} | {"optimizer": "sgd"}
    layers = [base | {"train.batch_size": 8}, settings]
    return Trainer(Composition([Layer(each, Path.cwd()) for each in layers]).config())


def warnings_of(check, *arguments, allowed=()):
    check(*arguments, doubts := Doubts(allowed))
    return doubts.warnings
