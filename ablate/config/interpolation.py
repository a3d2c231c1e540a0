"""Resolving `${...}` in settings with OmegaConf, again for each seed only where it matters."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from itertools import count
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar

from hydra.core.utils import setup_globals
from omegaconf import MISSING, Container, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError
from pydantic import BaseModel

from ablate.config.overrides import value_at
from ablate.config.schema import MAX_COPIED_VALUES, MAX_DEPTH, omegaconf_errors
from ablate.config.typed import Typed, meaning
from ablate.errors import InputError, suggest

Values = dict[str, Any]
Place = tuple[Any, ...]  # the keys and indices that lead to a value

# Hydra's two resolvers that need a running Hydra are answered by ours. Those have other names,
# because resolvers are global and a program that calls us may use Hydra too.
_NEEDS_HYDRA = re.compile(r"((?<!\\)(?:\\\\)*\$\{\s*)(?=(?:now|hydra)\s*:)")
Config = TypeVar("Config", bound=BaseModel)
_SEED = "${seed}"
_REFERENCE = re.compile(r"(?<![\\:,])\$\{([\w.-]+)\}")
_KEPT = re.compile(r"[a-zA-Z]+|0\d+|\d+\.\d+0")  # spellings that are another text than their value


@dataclass
class Clock:
    """The time that `${now:...}` shows throughout a command, and whether any setting read it."""

    now: datetime = field(default_factory=datetime.now)
    was_read: bool = False


class Interpolator:
    """Resolves the `${...}` in `settings`. `choices` names each config group's chosen file."""

    def __init__(self, settings: dict[str, Any], clock: Clock, choices: Mapping[str, str]) -> None:
        self._settings, self._clock, self._choices = settings, clock, choices
        self._seed, self._reads_seed = 0, False
        _register()
        with omegaconf_errors():
            given = self._for_omegaconf(meaning(settings))
            self._config = OmegaConf.create({"gpus": "${ablate.gpus:}"} | given)
        OmegaConf.get_cache(self._config)["ablate"]["interpolator"] = self

    def resolve(self, keys: Collection[str]) -> dict[str, Any]:
        """Return the settings under `keys`, with their interpolations filled in."""
        values = {key: value for key, value in self._settings.items() if key in keys}
        for place in _unresolved(values):
            values = self._filled(values, place)
        return values

    def configs(
        self, keys: Collection[str], seeds: Sequence[int], check: Callable[[Values], Config]
    ) -> Iterator[Config]:
        """Yield the settings under `keys` for each seed, as `check` makes them.

        Resolving and checking take a millisecond. Where settings only have `${seed}` written in
        them, the first and the highest seed show that writing in the others gives the same.
        """
        values, following = self._for_first_seed(keys, seeds[0])
        first, highest = check(values), max(seeds)
        texts = {place: reduce(getitem, place, self._settings) for place in following}
        written = _with_seed(first, texts, highest)
        if written and (
            not following or written == check(self._for_seed(values, following, highest))
        ):
            yield from (_with_seed(first, texts, seed) or first for seed in seeds)
        else:
            yield first
            yield from (check(self._for_seed(values, following, seed)) for seed in seeds[1:])

    def _for_first_seed(self, keys: Collection[str], seed: int) -> tuple[Values, list[Place]]:
        """Return `resolve(keys)` for a seed, and the places whose values follow the seed.

        The seed is given through a resolver that notes which values ask for it, by whatever route.
        """
        self._seed, self._config.seed = seed, "${ablate.seed:}"
        self._forget()
        values = {key: value for key, value in self._settings.items() if key in keys}
        following = []
        for place in _unresolved(values):
            self._reads_seed = False
            values = self._filled(values, place)
            if self._reads_seed:
                following.append(place)
        return values | {"seed": seed}, following

    def _for_seed(self, values: Values, following: list[Place], seed: int) -> Values:
        """Return `values` with the places that follow the seed resolved again."""
        self._config.seed = seed
        self._forget()
        return reduce(self._filled, following, values) | {"seed": seed}

    def _forget(self) -> None:
        OmegaConf.clear_cache(self._config)  # A resolver's cache knows nothing of the seed.
        OmegaConf.get_cache(self._config)["ablate"]["interpolator"] = self

    def mapping_at(self, place: Place) -> dict[Any, Any] | None:
        """Return the unresolved mapping that the interpolation at `place` names, if any."""
        found = OmegaConf.select(self._config, ".".join(place), throw_on_resolution_failure=False)
        value = OmegaConf.to_container(found) if isinstance(found, DictConfig) else found
        return value if isinstance(value, dict) else None

    def _filled(self, values: dict[str, Any], place: Place) -> Any:
        with omegaconf_errors():
            value = plain(reduce(getitem, place, self._config), place)
        reference = _REFERENCE.fullmatch(str(reduce(getitem, place, self._settings)))
        typed = self._typed(reference[1]) if reference else None
        return _replaced(values, place, value if typed is None else typed)

    def _typed(self, key: str) -> Typed | None:
        """Return the setting `key` if it remembers its spelling, which OmegaConf would lose."""
        value = value_at(self._settings, tuple(key.split(".")))
        return value if isinstance(value, Typed) else None

    def _for_omegaconf(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._for_omegaconf(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._for_omegaconf(item) for item in value]
        if not is_interpolation(value) or _REFERENCE.fullmatch(value):
            return value
        return _REFERENCE.sub(self._inside_text, _NEEDS_HYDRA.sub(r"\1ablate.", value))

    def _inside_text(self, reference: re.Match[str]) -> str:
        """Write `v${version}` as v1.10 and not v1.1. Ids hold `lr${lr}` as lr0.001, so it stays."""
        typed = self._typed(reference[1])
        return typed.text if typed is not None and _KEPT.fullmatch(typed.text) else reference[0]

    def read_seed(self) -> int:
        self._reads_seed = True
        return self._seed

    def read_now(self, pattern: str) -> str:
        self._clock.was_read = True
        return self._clock.now.strftime(pattern)

    def read_hydra(self, key: str) -> str:
        known = {"job.name": "ablate", "runtime.cwd": str(Path.cwd())}
        known |= {f"runtime.choices.{group}": name for group, name in self._choices.items()}
        if key not in known:
            message = f"outside `ablate train`, Hydra has no {key}. {suggest(key, known)}"
            raise InterpolationResolutionError(message)
        return known[key]


def _with_seed(config: Config, texts: Mapping[Place, Any], seed: int) -> Config | None:
    """Return `config` with `seed` written into `texts`, or None if there is more to them."""
    fields: dict[str, Any] = {"seed": seed}
    for (name, *inner), text in texts.items():
        field = fields.get(str(name), getattr(config, str(name)))
        value = seed if text == _SEED else str(text).replace(_SEED, str(seed))
        if "${" in str(value) or isinstance(field, BaseModel):
            return None
        try:
            fields[str(name)] = _replaced(field, tuple(inner), value)
        except (LookupError, TypeError, AttributeError):  # Checking has given it another shape.
            return None
    return config.model_copy(update=fields)


def is_interpolation(value: object) -> bool:
    return isinstance(value, str) and "${" in value


def words_in_interpolations(value: Any) -> set[str]:
    """Return all words of the strings with a `${...}`: a superset of the keys they refer to."""
    texts = (reduce(getitem, place, value) for place in _unresolved(value))
    return {word for text in texts for word in re.findall(r"[\w-]+", text)}


def _register() -> None:
    def of(root: Container) -> Any:
        return OmegaConf.get_cache(root)["ablate"]["interpolator"]  # type: ignore[arg-type]

    if not OmegaConf.has_resolver("python_version"):
        setup_globals()
    if not OmegaConf.has_resolver("ablate.seed"):
        register = OmegaConf.register_new_resolver
        register("ablate.seed", lambda _root_: of(_root_).read_seed())
        register("ablate.gpus", _gpus_on_each_node)
        register("ablate.now", lambda pattern="", *, _root_: of(_root_).read_now(pattern))
        register("ablate.hydra", lambda key="", *, _root_: of(_root_).read_hydra(key))


def _gpus_on_each_node(_root_: DictConfig) -> Any:
    gpus, nodes = (_root_.get(key) or 1 for key in ("gpus_per_run", "nodes_per_run"))
    # The schema refuses what is no number, and says why.
    return gpus // nodes if isinstance(gpus, int) and isinstance(nodes, int) else gpus


def _unresolved(value: object, place: Place = ()) -> Iterator[Place]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unresolved(item, (*place, key))
    elif is_interpolation(value) or value == MISSING:
        yield place


def _replaced(values: Any, place: Place, value: Any) -> Any:
    """Return `values` with `value` at `place`, copying only the containers on the way there."""
    if not place:
        return value
    changed = values.copy()
    changed[place[0]] = _replaced(values[place[0]], place[1:], value)
    return changed


def plain(node: Any, place: Place) -> Any:
    """Convert an OmegaConf node to plain values, refusing references that expand without end.

    `place` is the node's path, for the message.
    """
    copied = count(1)

    def copy(value: Any, depth: int, is_reference: bool) -> Any:
        if depth > MAX_DEPTH or (is_reference and next(copied) > MAX_COPIED_VALUES):
            raise InputError(
                f"{'.'.join(map(str, place))} expands past the limit of {MAX_DEPTH} levels or "
                f"{MAX_COPIED_VALUES:,} values. Check whether it refers to itself."
            )
        if not isinstance(value, DictConfig | ListConfig):
            return value
        keys: Iterable[Any] = value if isinstance(value, DictConfig) else range(len(value))
        items = {
            key: copy(value[key], depth + 1, is_reference or OmegaConf.is_interpolation(value, key))
            for key in keys
        }
        return items if isinstance(value, DictConfig) else list(items.values())

    return copy(node, len(place), is_reference=False)
