"""From a `Supervised` task's settings to the task."""

from collections.abc import Mapping
from typing import Any

from ablate.config.run import targets_in
from ablate.training.streams import seed_task
from ablate.training.targets import as_function, built, prepare

SPLITS = ("train", "validation", "test")


def build_supervised(target: str, settings: Mapping[str, Any]) -> Any:
    options = dict(settings)
    for key in options.keys() & {"loss", "collate"}:
        options[key] = as_function(options[key])
    if isinstance(metrics := options.get("metrics"), dict):
        options["metrics"] = {name: as_function(each) for name, each in metrics.items()}
    if isinstance(loss := options.get("loss"), dict):
        options["loss"] = _with_tensors(loss)
    splits = {name: options[name] for name in SPLITS if any(targets_in(options.get(name)))}
    make, options = prepare(target, options | dict.fromkeys(splits), "task.")
    for name, setting in splits.items():
        seed_task()  # Otherwise a function that splits at random would put test data in `train`.
        options[name] = built(setting, f"task.{name}")
    return make(**options)


def _with_tensors(loss: dict[str, Any]) -> dict[str, Any]:
    """torch's losses take the classes' weights only as tensors."""
    if not str(loss.get("_target_")).startswith("torch."):
        return loss
    return loss | {
        name: {"_target_": "torch.FloatTensor", "_args_": [loss[name]]}
        for name in ("weight", "pos_weight")
        if isinstance(loss.get(name), list)
    }
