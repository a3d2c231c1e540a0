"""Reading a user's YAML file within limits, and checking settings with short messages."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import accumulate
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, ValidationError

from ablate.config.secrets import Names, hide
from ablate.config.typed import with_spelling, with_versions_apart
from ablate.errors import InputError, suggest

MAX_FILE_BYTES = 2**20
MAX_FILE_VALUES = 200_000
MAX_RUNS = 100_000
MAX_DEPTH = 32
MAX_COPIED_VALUES = 10_000  # that a file's aliases, or one interpolation, may stand for
TOO_DEEP = f"it is nested past the limit of {MAX_DEPTH} levels. Flatten it."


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
    given = hide(first["input"], Names(), name=key)
    return f"{key} cannot be {given!r:.80}: {first['msg'].replace('Input', 'it', 1)}."


def is_target(name: object) -> bool:
    """Return whether `name` is a dotted name, such as `my_file.MyClass`."""
    return isinstance(name, str) and "." in name and all(map(str.isidentifier, name.split(".")))


def read_yaml(path: Path) -> Any:
    """Read a user's YAML file as plain values, leaving each `${...}` unresolved.

    In the study of a script, its arguments and variables keep their spelling.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"a file of settings may hold {MAX_FILE_BYTES // 2**20} MiB. Is this one?"
            )
        # From bytes, the YAML reader honours a byte-order mark. OmegaConf's refuses repeated keys.
        content = path.read_bytes()
        check_yaml(content, MAX_FILE_VALUES)
        with omegaconf_errors():
            values = OmegaConf.to_container(OmegaConf.load(BytesIO(content)))
        if not _is_a_scripts_study(values):
            return values
        return with_versions_apart(with_spelling(values, yaml.load(content, _TextLoader)))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}: " if mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except ValueError as error:  # such as a number of thousands of digits
        raise InputError(f"a value cannot be read: {error!s:.100}") from None
    except OSError as error:
        raise InputError(error.strerror or "it should map keys to values.") from None


class _TextLoader(yaml.SafeLoader):
    """Reads every single value as its text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_single = isinstance(node, yaml.ScalarNode)
        return node.value if is_single else super().construct_object(node, deep)


def _is_a_scripts_study(values: Any) -> bool:
    tasks = values.get("tasks") if isinstance(values, dict) else None
    layers = [values.get("base")] if isinstance(values, dict) else []
    layers += tasks.values() if isinstance(tasks, dict) else []
    return any(isinstance(each, dict) and each.keys() & {"script", "function"} for each in layers)


@contextmanager
def omegaconf_errors() -> Iterator[None]:
    """Turn OmegaConf's exceptions in the block into short `InputError`s."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key or 'A setting'} is still ???. Fill it in.") from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{error.full_key or 'A setting'} cannot be read: {cause}") from None


def check_yaml(content: bytes, max_values: float = inf) -> None:
    """Refuse YAML that is too deep or too large once its aliases are written out."""
    anchors: dict[str | None, tuple[int, int]] = {}  # each one's number of values and of levels
    unclosed: list[tuple[str | None, int]] = []  # each one's anchor, and the count at its start
    deepest = [0]  # the depth reached inside the file and inside each of `unclosed`
    count = copied = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        size = levels = 0
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            deepest.append(0)
            anchors[event.anchor] = (0, MAX_DEPTH)  # An alias inside it would never end.
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            levels = deepest.pop() - len(unclosed)
            anchors[anchor] = (count - start, levels)
        elif isinstance(event, yaml.AliasEvent):
            size, levels = anchors.get(event.anchor, (1, 0))
            copied += size
        elif isinstance(event, yaml.ScalarEvent):
            size = 1
        count += size
        deepest[-1] = max(deepest[-1], len(unclosed) + levels)

        line = f"line {event.start_mark.line + 1}" if event.start_mark else "the end"
        if deepest[-1] > MAX_DEPTH or _is_deep_interpolation(event):
            raise InputError(f"{line}: {TOO_DEEP}")
        if copied > MAX_COPIED_VALUES:
            limit = f"{MAX_COPIED_VALUES:,} values"
            raise InputError(f"{line}: its aliases expand past the limit of {limit}. Use fewer.")
        if count > max_values:
            raise InputError(f"{line}: it passes the limit of {max_values:,} values. Use fewer.")


def bracket_depth(text: str) -> int:
    """Return how deeply the brackets in `text` are nested."""
    steps = (1 if bracket in "[{(" else -1 for bracket in re.findall(r"[][{}()]", text))
    return max(accumulate(steps, lambda depth, step: max(0, depth + step), initial=0))


def format_count(size: int) -> str:
    """Format a count for a message, or give a bound if it is astronomically large."""
    return f"{size:,}" if size < 10**24 else "more than 10^24"


def _is_deep_interpolation(event: yaml.Event) -> bool:
    text = event.value if isinstance(event, yaml.ScalarEvent) else ""
    return "${" in text and bracket_depth(text) > MAX_DEPTH
