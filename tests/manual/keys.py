"""The keys of a study, with the meanings and defaults that the code gives them."""

import json
from typing import NamedTuple

from ablate import Supervised
from ablate.config.components import DECLARATION_KEYS, Declarations
from ablate.config.groups import default_choices, defaults, group_option, group_options
from ablate.config.plan import Claim, Labels, Ladder, Parts, ProbeDisplay, Published
from ablate.config.run import LogScoring, RunConfig, Scoring, Train
from ablate.study.file import ProbeUse, StudyFile
from ablate.study.seeds import AutoSeeds
from ablate.study.tune import Range, _Keys
from ablate.training.scripts.settings import Read, ScriptConfig
from tests.manual.docstrings import of_arguments, of_fields

# The meanings of keys that are no field of any class.
TUNING = {"tune.SETTING": "The values to try for a setting: a list, or a range."}
PUBLISHED = {"published[].builtin": "Start from this entry of `conf/published`."}
PROBE = {"probes.NAME._target_": "The function, such as `ablate.probes.gradient_by_lag`."}
STAGES = {
    "before": "The settings of a stage that runs first, such as pretraining. Its files are in "
    "`${before_dir}`. Runs whose `before` is the same share it.",
    "after": "The settings of a script or a function that evaluates the run. The run's files are "
    "in `${run_dir}`.",
}
COMPONENT = {
    "COMPONENT._target_": "A class or a function, by its dotted name. Its module is installed, or "
    "lies beside the study file.",
    "COMPONENT._args_": "Its positional arguments.",
}
OPTIMIZER = {
    "lr": "The learning rate.",
    "weight_decay": "The weight decay.",
    "momentum": "The momentum.",
    "nesterov": "Use Nesterov's momentum.",
    "alpha": "The decay of the mean squared gradient.",
    "betas": "The decay of the two moments.",
    "eps": "What is added to the denominator.",
    "groups": "Other options for the parameters that match each pattern.",
}
SCHEDULE = {
    "warmup": "The number of steps over which the rate rises from 0.",
    "horizon": "The step at which `linear` and `cosine` reach their floor: by default, the last.",
    "floor": "Their last rate, as a fraction of the first.",
    "every": "The number of steps between the drops of `stairs`.",
    "factor": "What each drop multiplies the rate by.",
}
EDITS = {
    "edits.NAME.remove": "Modules to take out. Each then returns its input.",
    "edits.NAME.zero": "Modules to take out of a residual sum. Each then returns zeros.",
    "edits.NAME.replace": "Modules to swap for new ones.",
    "edits.NAME.with": "The `_target_` that builds each new one, and its options.",
    "edits.NAME.reset": "Modules whose weights are initialised again.",
    "edits.NAME.freeze": "Modules that are not trained.",
}


class Key(NamedTuple):
    meaning: str
    default: str = ""  # a sentence

    def __str__(self):
        return f"{self.meaning} {self.default}".strip()


def stated(value):
    """Word a default, unless it is empty or is computed from other settings."""
    if not isinstance(value, str | int | float) or value == "" or "${" in str(value):
        return ""
    return f"Default: `{value if isinstance(value, str) else json.dumps(value)}`."


def fields(model, prefix="", configured=None):
    """Return a class's described fields. `configured` has the defaults that `conf/` gives."""

    def default(name):
        if configured is not None:
            return stated(configured.get(name))
        field = model.model_fields[name]
        return "Required." if field.is_required() else stated(field.default)

    return {prefix + name: Key(text, default(name)) for name, text in of_fields(model).items()}


def plain(meanings):
    return {key: Key(text) for key, text in meanings.items()}


def options(group, meanings):
    """Return the options of the built-in optimisers or schedules, with each one's default."""
    built_in = {name: group_option(group, name) for name in group_options(group)}

    def default(key):
        values = {name: each[key] for name, each in built_in.items() if key in each}
        if group == "schedule":
            [text] = set(map(stated, values.values()))
            return text
        each = ", ".join(f"`{json.dumps(value)}` for `{name}`" for name, value in values.items())
        return each and f"Default: {each}."

    return {f"{group}.{key}": Key(text, default(key)) for key, text in meanings.items()}


def tables():
    """Return the keys of each table in docs/reference/study-keys.md, by the table's name."""
    run = fields(RunConfig, configured=defaults() | default_choices() | {"task": None})
    shared = {key: each for key, each in run.items() if key in ScriptConfig.model_fields}
    declared, parameters = fields(Declarations), Supervised.__init__.__kwdefaults__ or {}
    return {
        "study": fields(StudyFile),
        "seeds": fields(AutoSeeds, "seeds."),
        "tuning": plain(TUNING) | fields(Range, "tune.SETTING.") | fields(_Keys, "tune."),
        "display": fields(Labels, "labels.")
        | fields(Ladder, "ladder.")
        | fields(Parts, "parts.TASK."),
        "claims": fields(Claim, "claims[]."),
        "published": plain(PUBLISHED) | fields(Published, "published[]."),
        "probes": plain(PROBE)
        | fields(ProbeUse, "probes.NAME.")
        | fields(ProbeDisplay, "probes.NAME.display."),
        "any run": shared | plain(STAGES),
        "scoring": fields(LogScoring, "task."),
        "script": {key: each for key, each in fields(ScriptConfig).items() if key not in shared}
        | fields(Read, "read."),
        "loop": {key: each for key, each in run.items() if key not in shared}
        | fields(Train, "train.", defaults()["train"])
        | fields(Scoring, "task."),
        "components": plain(COMPONENT)
        | {f"COMPONENT.{key}": declared[name] for key, name in DECLARATION_KEYS.items()},
        "optimisers": options("optimizer", OPTIMIZER) | options("schedule", SCHEDULE),
        "data sets": {
            f"task.{name}": Key(text, stated(parameters.get(name)))
            for name, text in of_arguments(Supervised).items()
        },
        "edits": plain(EDITS),
    }
