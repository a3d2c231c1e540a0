"""A name with {variant}, {task}, {seed} and wildcards in it."""

import re
from collections.abc import Mapping

from ablate.errors import InputError, suggest

FIELDS = ("variant", "task", "seed")
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*+|\?)")


def is_template(text: str) -> bool:
    return _TOKEN.search(text) is not None


def fields_of(template: str) -> set[str]:
    fields = {token[1:-1] for token in _TOKEN.findall(template) if token[0] == "{"}
    if unknown := sorted(fields - {*FIELDS}):
        hint = suggest(f"{{{unknown[0]}}}", [f"{{{field}}}" for field in FIELDS])
        raise InputError(f"{template}: {{{unknown[0]}}} is unknown, and * matches anything. {hint}")
    return fields


def match(template: str, name: str, known: Mapping[str, str]) -> dict[str, str] | None:
    """Return the `known` fields and those that `name` adds. A seed is a number where it can be."""
    for seed in (r"(?<![0-9])[0-9]+", "[^_ -]+" if template != "{seed}" else ".+"):
        greedy, lazy = (
            re.fullmatch(_regex(template, known, seed, repeat), name) for repeat in ("+", "+?")
        )
        if greedy and lazy:
            if greedy.groupdict() != lazy.groupdict() and seed.startswith("(?"):
                raise InputError(
                    f"{name} fits {template} in two ways: {_shown(greedy)}, or {_shown(lazy)}. "
                    "Write one of the names out, or rename it."
                )
            return {**known, **greedy.groupdict()}
        if "{seed}" not in template:
            break
    return None


def _regex(template: str, known: Mapping[str, str], seed: str, repeat: str) -> str:
    parts, seen = [], set()
    for place, token in enumerate(_TOKEN.split(template)):
        field = token[1:-1]
        if place % 2 == 0:
            parts.append(re.escape(token))
        elif token[0] != "{":
            parts.append("." if token == "?" else ".*?" if repeat == "+" else ".*")
        elif field in known:
            parts.append(re.escape(known[field]))
        elif field in seen:
            parts.append(f"(?P={field})")
        else:
            parts.append(f"(?P<{field}>{seed if field == 'seed' else f'.{repeat}'})")
            seen.add(field)
    return "".join(parts)


def _shown(found: re.Match[str]) -> str:
    return " and ".join(f"{field} {value}" for field, value in found.groupdict().items())
