"""Typed settings, and short messages for values that do not fit them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ablate.errors import InputError, suggest


class Schema(BaseModel):
    """The base of all settings: frozen, and so strict that `"32"` or `true` is never a number."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


Model = TypeVar("Model", bound=BaseModel)


def validated(schema: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """Check `values` against a pydantic `schema`. An error names its key as `<prefix><key>`."""
    refuse_unknown(values, schema.model_fields, prefix)
    for key, value in values.items():
        section = schema.model_fields[key].annotation
        if isinstance(value, dict) and isinstance(section, type) and issubclass(section, Schema):
            refuse_unknown(value, section.model_fields, f"{prefix}{key}.")
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, prefix)) from None


def refuse_unknown(keys: Iterable[object], known: Collection[str], prefix: str = "") -> None:
    """Raise an error that suggests a near name for the first of `keys` that is not `known`."""
    names = [name for name in known if not name.startswith("_")]
    for key in keys:
        if key not in known:
            raise InputError(f"There is no setting {prefix}{key}. {suggest(key, names)}")


def explain(error: ValidationError, prefix: str) -> str:
    """Return pydantic's first error as a sentence that names the setting by its dotted key."""
    first = error.errors()[0]
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    key = (prefix + "".join(parts).removeprefix(".")).removesuffix(".").removesuffix(".[key]")
    if first["type"] == "missing":
        return f"{key} is missing. Add it."
    if first["type"] == "extra_forbidden":
        return f"There is no setting {key}. Check its spelling, or remove it."
    if first["type"] == "value_error":
        if f" {key}." in f" {first['ctx']['error']}":  # It names a key further in.
            return str(first["ctx"]["error"])
        return f"{key}: {first['ctx']['error']}".removeprefix(": ").removesuffix(".") + "."
    return f"{key} cannot be {first['input']!r:.80}: {first['msg'].replace('Input', 'it', 1)}."


def is_target(name: object) -> bool:
    """Return whether `name` is a dotted name, such as `my_file.MyClass`."""
    return isinstance(name, str) and "." in name and all(map(str.isidentifier, name.split(".")))
