"""What a script takes on its command line, whichever library reads it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Switch(NamedTuple):
    """One change from the script's defaults."""

    name: str
    key: str  # under `args`
    value: Any
    help: str = ""
    doubt: str = ""  # why it may not work
    rivals: object = None  # shared by switches that cannot be on together


class Option(NamedTuple):
    key: str
    help: str = ""
    is_required: bool = False
    default: Any = None
    choices: tuple[Any, ...] = ()


@dataclass
class Interface:
    style: str = "argparse"
    words: list[str | Option] = field(default_factory=list)  # after the script; options are unknown
    args: dict[str, Any] = field(default_factory=dict)  # that any run needs
    options: list[Option] = field(default_factory=list)  # that take a value
    switches: list[Switch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def flipped(key: str, default: bool, value: Any, help: str = "") -> Switch:
    """Return the switch that gives the true/false option `key` its other value."""
    return Switch(opposite(key) if default else key.lstrip("-"), key, value, help)


def opposite(key: str) -> str:
    name = key.lstrip("-")
    if name.startswith(("no-", "no_")):
        return name[3:]
    return f"no{'_' if '_' in name else '-'}{name}"


def key_of(flags: list[str]) -> str:
    """`args` takes a long option without its dashes, and a short one with its dash."""
    return next((flag[2:] for flag in flags if flag.startswith("--")), flags[0])
