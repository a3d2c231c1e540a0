"""The training settings that a report lists, and warnings about labels and exclusions."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ablate.config.components import short_name
from ablate.config.goal import LOSSES
from ablate.config.options import SWEEP_OPTIONS
from ablate.config.plan import Plan, Setup
from ablate.config.run import GROUPS
from ablate.config.secrets import hide, is_doubtful
from ablate.errors import suggest
from ablate.runs.spec import RunSpec
from ablate.study.design import Design
from ablate.training.runners import runner_for
from ablate.training.stages import as_typed


def setup_of(design: Design, references: Mapping[str, RunSpec]) -> Setup:
    """Return the settings that a report lists. `references` has one reference run per task."""
    file, configs = design.file, [spec.config for spec in references.values()]
    values = {value for config in configs for value in config.secret_values()}

    def shown(overrides: Mapping[str, Any]) -> dict[str, str]:
        return _as_text(hide(overrides, configs[0].secret_names, values))

    return Setup(
        tasks={task: _as_text(_main_settings(s)) for task, s in references.items()},
        levels={
            factor: {level: shown(overrides) for level, overrides in levels.items()}
            for factor, levels in design.factors.items()
        },
        variants={name: shown(own) for name, own in (file.variants | file.baselines).items()},
    )


def _main_settings(spec: RunSpec) -> dict[str, Any]:
    """Return a run's main settings, and those of its `before` and `after` under their names."""
    return {
        f"{stage.stage}.{key}".lstrip("."): as_typed(value) if isinstance(value, str) else value
        for stage in spec.chain
        for key, value in runner_for(stage).main_settings().items()
        if stage.stage != "fork"
    }


def _as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    def text(key: str, value: Any) -> str:
        if key in GROUPS and isinstance(value, dict) and "_target_" in value:
            return short_name(value)
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )

    return {str(key): text(key, value) for key, value in settings.items()}


def stray_labels(plan: Plan) -> Iterator[str]:
    """Yield a warning for each `labels` entry that names no variant, switch, task or metric."""
    metrics = [*(name for goal in plan.tasks.values() for name in goal.metrics), *plan.also]
    metrics += [tuned.by for tuned in plan.tuning.tasks.values()] if plan.tuning else []
    known = {
        "variants": [variant.name for variant in plan.variants],
        "switches": list(plan.factors),
        "tasks": list(plan.tasks),
        "metrics": list(dict.fromkeys([*metrics, *LOSSES])),
    }
    for kind, labels in plan.labels:
        for name in (name for name in labels if name not in known[kind]):
            hint = suggest(name, known[kind]) if known[kind] else "Remove it."
            yield f"labels.{kind}: the study has no {name}, so its label is not used. {hint}"


def doubtful_secrets(specs: Iterable[RunSpec]) -> Iterator[str]:
    """Yield a remark on each setting that was taken for a secret, and may be none."""
    names = {
        name: None
        for spec in specs
        for place, value in spec.config.withheld
        for name in [".".join(map(str, place))]
        if is_doubtful(name, value, spec.config.secret_names)
    }
    for name in names:
        yield (
            f"{name} is taken for a secret, so a new value trains nothing. If it is a setting, add "
            f"`not_secrets: [{name}]` to the study."
        )


def no_settings(keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        fix = "Give it on the command line." if key in SWEEP_OPTIONS else "Remove it."
        yield f"{key} is no setting of a run and nothing refers to it, so it has no effect. {fix}"


def lost_comparisons(plan: Plan) -> Iterator[str]:
    """Yield a warning for each task on which `exclude` makes planned comparisons impossible."""
    for task in plan.tasks:
        if plan.design == "fractional" and not plan.is_balanced(task):
            yield (
                f"On {task}, `exclude` leaves part of the fraction, so no switch has an effect of "
                "its own there. Keep all of its variants."
            )
        elif plan.design != "cumulative" and plan.reference not in plan.variants_of(task):
            yield (
                f"On {task}, `exclude` removes {plan.reference}, which the rest are compared with, "
                "so only claims are tested there."
            )
