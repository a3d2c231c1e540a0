"""Settings that show `***` for their secrets, and keep the values aside for the run alone."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from typing import Any, Self

from pydantic import Field, PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from ablate.config.schema import Schema
from ablate.config.secrets import (
    HIDDEN,
    Names,
    hide,
    in_environment,
    values_in,
)

Place = tuple[Any, ...]  # the keys and indices that lead to a value
Withheld = list[tuple[Place, Any]]  # each value that held a secret, as it was given
# These are for ablate itself, which needs them as they are.
_NEVER_PASSED = {"function", "read", "folder", "inputs", "outputs", "commit", "changes"}


class HasSecrets(Schema):
    """The base of a run's settings. Whatever stores or shows them gets `***` for each secret."""

    secrets: list[str] = Field(default_factory=list)
    not_secrets: list[str] = Field(default_factory=list)
    _withheld: Withheld = PrivateAttr(default=[])
    _values: frozenset[str] = PrivateAttr(default=frozenset())

    @model_serializer(mode="wrap")
    def _without_empty_lists(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {
            key: value for key, value in dump(self).items() if value or key not in Names._fields
        }

    @property
    def secret_names(self) -> Names:
        return Names(self.secrets, self.not_secrets)

    @property
    def withheld(self) -> Withheld:
        return self._withheld

    @property
    def lacks(self) -> list[str]:
        """The settings whose secrets are gone, as they are from a stored config.yaml."""
        marked = _differences(given := self.revealed().model_dump(), _unmarked(given))
        return [
            name
            for place, text in marked
            if values_in(_unmarked(text), self.secret_names, name := ".".join(map(str, place)))
        ]

    def secret_values(self) -> frozenset[str]:
        """Return the secrets that a run gets, from these settings and from the environment."""
        return self._values | in_environment(self.secret_names)

    def hidden(self, unresolved: Mapping[str, Any] = {}) -> Self:
        """Return these settings with their secrets set aside.

        `unresolved` is what they were resolved from. A secret that it names, such as
        `${oc.env:HF_TOKEN}`, stays one under whatever name it is passed.
        """
        settings, names = self.model_dump(exclude=_NEVER_PASSED), self.secret_names
        others = {key: value for key, value in unresolved.items() if key not in _NEVER_PASSED}
        values = values_in([settings, others], names)
        if not values:
            return self
        shown = hide(settings, names, values)
        withheld = list(_differences(settings, shown))
        return self._with(_differences(shown, settings)).carrying(withheld, values)

    def revealed(self) -> Self:
        """Return these settings as they were given. Only for handing them to the user's code."""
        return self._with(self._withheld) if self._withheld else self

    def carrying(self, withheld: Iterable[Any], values: Iterable[str]) -> Self:
        """Return these settings with the secrets that `carried` gave in another process."""
        copy = self.model_copy()
        copy._withheld = [(tuple(place), value) for place, value in withheld]
        copy._values = frozenset(values)
        return copy

    def carried(self) -> tuple[Withheld, list[str]]:
        return self._withheld, sorted(self._values)

    def _with(self, changes: Iterable[tuple[Place, Any]]) -> Self:
        changes = list(changes)
        fields = {place[0]: deepcopy(getattr(self, place[0])) for place, _ in changes}
        for (*path, last), value in changes:
            with suppress(LookupError):  # A copy may lack the setting, or have another value.
                parent = _items(reduce(_inside, path, fields))
                if HIDDEN in f"{parent[last]} {value}":
                    parent[last] = value
        return self.model_copy(update=fields)


def _unmarked(value: Any) -> Any:
    """Return nested settings with something like a secret for each `***`."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    return value.replace(HIDDEN, "x9" * 12) if isinstance(value, str) else value


def _inside(parent: Any, key: Any) -> Any:
    return _items(parent)[key]


def _items(parent: Any) -> Any:
    return vars(parent) if isinstance(parent, Schema) else parent


def _differences(ours: Any, theirs: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Yield our values that differ from theirs, in nested settings of one shape."""
    if isinstance(ours, dict | list):
        for key, item in ours.items() if isinstance(ours, dict) else enumerate(ours):
            yield from _differences(item, theirs[key], (*place, key))
    elif ours is not theirs and ours != theirs:
        yield place, ours
