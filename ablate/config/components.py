"""What a model or a task declares about itself, so that planning never has to import it."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from ablate.config.builtins import BUILTINS
from ablate.config.schema import Schema, validated
from ablate.errors import InputError


class Declarations(Schema):
    """A user's component gives these in its config, as `_label_`, `_files_` and so on."""

    label: str = ""  # what messages and `study=adhoc` call a model; its class's name by default
    letters: dict[str, str] = Field(default_factory=dict)  # option -> what it adds to the label
    files: list[str] = Field(default_factory=list)  # options whose files' content names a run
    downloads: bool = False  # whether it fetches data unless all its `files` are given
    own: list[str] = Field(default_factory=list)  # a task's options named like the runner's keys


SUPERVISED = "ablate.Supervised"
DECLARATION_KEYS = {f"_{name}_": name for name in Declarations.model_fields}
_NONE = Declarations()


def declarations(component: Mapping[str, Any]) -> Declarations:
    builtin = BUILTINS.get(component["_target_"])
    given = dict(builtin.declares) if builtin else {}
    given |= {name: component[key] for key, name in DECLARATION_KEYS.items() if key in component}
    names = given.get("files", [])
    if not isinstance(names, list) or not all(name in list(component) for name in names):
        raise InputError(f"`_files_` lists options of {component['_target_']}, such as [path].")
    return validated(Declarations, given, f"{component['_target_']}'s ") if given else _NONE


def short_name(component: Mapping[str, Any]) -> str:
    """Return a built-in's name, such as `repeat_copy`, or else the last word of the `_target_`."""
    target: str = component["_target_"]
    if target == SUPERVISED and isinstance(data := component.get("train"), dict):
        target = str(data.get("_target_", target))  # It goes by the name of its data.
    return BUILTINS[target].name if target in BUILTINS else target.rpartition(".")[2]


def model_label(model: Mapping[str, Any]) -> str:
    """Return a model's label with the letters of the switches that are on, such as `Net-RN`."""
    declared = declarations(model)
    letters = "".join(letter for option, letter in declared.letters.items() if model.get(option))
    label = declared.label or short_name(model)
    return f"{label}-{letters}" if letters else label


def file_options(component: Mapping[str, Any]) -> list[str]:
    """Return the options that name data files."""
    return declarations(component).files


def downloads(component: Mapping[str, Any]) -> bool:
    """Whether building the component may fetch data."""
    declared = declarations(component)
    is_local = declared.files and all(component[option] for option in declared.files)
    return declared.downloads and not is_local
