"""Checking the setting `edits`, which removes, replaces, resets or freezes a model's modules."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from ablate.config.schema import is_target, refuse_unknown
from ablate.errors import InputError

KINDS = ("remove", "zero", "replace", "reset", "freeze")  # in the order of their application
Settings = Mapping[str, Mapping[str, Any]]  # by the user's name for each edit


class Edit(NamedTuple):
    """One entry of the setting `edits`: what to do to the modules that its patterns match."""

    key: str  # such as `edits.stem`
    kind: str
    patterns: list[str]
    replacement: dict[str, Any]  # empty for the other kinds

    def __str__(self) -> str:
        return f"{self.key} ({self.kind} {', '.join(self.patterns)})"


def listed(edits: Settings) -> list[Edit]:
    """Return the edits in the order of their application: by kind, and then by pattern."""
    found = [
        Edit(f"edits.{name}", kind, _as_list(edit[kind]), edit.get("with", {}))
        for name, edit in edits.items()
        for kind in KINDS
        if kind in edit
    ]
    return sorted(found, key=lambda edit: (KINDS.index(edit.kind), sorted(edit.patterns)))


def canonical(edits: Settings) -> dict[str, Any]:
    """Return the edits' patterns by kind, whatever the edits' names, order and grouping."""
    by_kind: dict[str, dict[str, Any]] = {}
    for edit in listed(edits):
        by_kind.setdefault(edit.kind, {}).update(dict.fromkeys(edit.patterns, edit.replacement))
    return {
        kind: dict(sorted(of.items())) if kind == "replace" else sorted(of)
        for kind, of in by_kind.items()
    }


def label(edits: Settings) -> str:
    """Return a short name for the edits, such as `remove(*.bn*)+freeze(layer1)`, or `none`."""
    words = []
    for kind, patterns in canonical(edits).items():
        if kind == "replace":
            patterns = [f"{pattern} with {_call(new)}" for pattern, new in patterns.items()]
        words.append(f"{kind}({', '.join(patterns)})")
    return "+".join(words) or "none"


def _call(component: Mapping[str, Any]) -> str:
    options = (f"{key}={value}" for key, value in sorted(component.items()) if key != "_target_")
    return " ".join([component["_target_"], *options])


def _as_list(patterns: Any) -> list[Any]:
    # A member of a `Sequential` is named by a number, which YAML and Hydra read as one.
    given = patterns if isinstance(patterns, list) else [patterns]
    return [str(each) if type(each) is int else each for each in given]


def checked_edits(edits: object) -> dict[str, dict[str, Any]]:
    """Check the setting `edits`, and return it without the entries that are set to null."""
    if not isinstance(edits, dict | None):
        raise InputError("it maps names to edits, as in `edits.stem: {freeze: layer1}`.")
    every = {str(name): _checked(f"edits.{name}", edit) for name, edit in (edits or {}).items()}
    on = {name: edit for name, edit in every.items() if edit}
    owners: dict[str, Edit] = {}
    for edit in (each for each in listed(on) if each.kind == "replace"):
        for pattern in edit.patterns:
            if (owner := owners.setdefault(pattern, edit)) is not edit:
                raise InputError(f"{owner.key} and {edit.key} both replace {pattern}. Keep one.")
    return on


def _checked(key: str, edit: object) -> dict[str, Any]:
    if not isinstance(edit, dict | None):
        hint = f"Name the edit, as in `edits.mine: {{{key.removeprefix('edits.')}: PATTERN}}`"
        if key.removeprefix("edits.") not in KINDS:
            hint = f"Write {{remove: PATTERN}}, or one of {', '.join(KINDS[1:])}, or null"
        raise InputError(f"{key} cannot be {edit!r:.60}. {hint}.")
    refuse_unknown(edit or {}, (*KINDS, "with"), f"{key}.")
    given = {name: value for name, value in (edit or {}).items() if value is not None}
    kinds = [kind for kind in KINDS if kind in given]
    if not kinds:
        if given and "replace" not in (edit or {}):
            raise InputError(f"{key} has `with`, and nothing to replace. Add `replace: PATTERN`.")
        return {}
    if len(kinds) > 1:
        raise InputError(
            f"{key} has both {kinds[0]} and {kinds[1]}, and an edit does one thing. Give each a "
            "name of its own, or set one to null."
        )
    (kind,) = kinds
    patterns = _as_list(given[kind])
    if not patterns or not all(isinstance(each, str) and each for each in patterns):
        raise InputError(
            f"{key}.{kind} cannot be {given[kind]!r:.60}. Give a pattern in quotes, such as "
            '"layer1.*", or a list of them.'
        )
    if (kind == "replace") != ("with" in given):
        raise InputError(
            f"{key}: `replace` and `with` go together, as in "
            "{replace: PATTERN, with: {_target_: torch.nn.GELU}}."
        )
    new = given.get("with")
    if kind == "replace" and not (isinstance(new, dict) and is_target(new.get("_target_"))):
        raise InputError(f"{key}.with needs a `_target_` such as torch.nn.GELU or my_file.MyClass.")
    return given


Edits = Annotated[dict[str, dict[str, Any]], BeforeValidator(checked_edits)]
