"""From a study's switches and factors to its variants, and to each one's overrides on each task."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations, product
from math import prod
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from ablate.config.adaptive import Trial
from ablate.config.code import CODE_KEYS
from ablate.config.compose import Layer
from ablate.config.overrides import dotted, merged
from ablate.config.plan import SWITCH_LEVELS, Variant, fraction_size
from ablate.config.run import STAGES
from ablate.config.schema import MAX_RUNS, format_count
from ablate.config.secrets import Names, hide
from ablate.errors import InputError, suggest
from ablate.study.file import LoadedStudy, StudyFile
from ablate.study.request import Request

Levels = dict[str, dict[str, Any]]  # level -> its overrides; the base's level comes first
MOST_SWITCHES = 64


class Recipe(NamedTuple):
    """A variant, and the overrides that make it."""

    variant: Variant
    overrides: dict[str, Any]


class Design:
    """Which combinations of a study's switches and factors are trained."""

    def __init__(self, file: StudyFile) -> None:
        self.file = file
        if both := file.switches.keys() & file.factors.keys():
            raise InputError(f"{min(both)} is both a switch and a factor. Rename one.")
        self.factors = {name: _switch(name, value, file) for name, value in file.switches.items()}
        self.factors |= {name: _factor(name, value, file) for name, value in file.factors.items()}
        self.switches = [name for name, of in self.factors.items() if list(of) == SWITCH_LEVELS]

        self.reference_levels = {name: next(iter(levels)) for name, levels in self.factors.items()}
        if file.design == "leave_one_out":
            self.reference_levels |= dict.fromkeys(self.switches, "on")
        if file.design == "fractional":
            _require_switches(self.factors)

    @property
    def reference(self) -> str:
        return self._name(self.reference_levels)

    def size(self) -> int:
        """Return the number of variants, without listing them."""
        counts = [len(levels) for levels in self.factors.values()]
        crossed = {"factorial": prod(counts), "fractional": fraction_size(len(counts))}
        designed = crossed.get(self.file.design, 1 + sum(count - 1 for count in counts))
        return designed + len(self.file.variants) + len(self.file.baselines)

    def recipes(self) -> list[Recipe]:
        recipes = [self.recipe(levels) for levels in self._combinations()]
        for name, overrides in self.file.variants.items():
            recipes.append(Recipe(Variant(name=name, role="extra"), dotted(overrides)))
        for name, overrides in self.file.baselines.items():
            recipes.append(Recipe(Variant(name=name, role="baseline"), dotted(overrides)))
        name, count = Counter(recipe.variant.name for recipe in recipes).most_common(1)[0]
        if count > 1:
            raise InputError(f"Two variants are called {name}. Rename one.")
        return recipes

    def excluded(self, variants: list[Variant], tasks: list[str]) -> set[tuple[str, str]]:
        """Return the (variant, task) pairs that match every key of some entry under `exclude`."""
        choices = {name: list(levels) for name, levels in self.factors.items()}
        choices |= {"variant": [variant.name for variant in variants], "task": tasks}
        pairs = set()
        for entry in self.file.exclude:
            given = entry if isinstance(entry, dict) else {"variant": entry}
            wanted = {}
            for key, value in given.items():
                if key not in choices:
                    raise InputError(f"exclude: {key} is no switch. {suggest(key, choices)}")
                wanted[key] = _level_name(value, is_switch=key in self.switches)
                if wanted[key] not in choices[key]:
                    raise InputError(
                        f"exclude: {key} is never {value}. {suggest(value, choices[key])}"
                    )
            pairs |= {
                (variant.name, task)
                for variant, task in product(variants, tasks)
                if wanted.items()
                <= (variant.levels | {"variant": variant.name, "task": task}).items()
            }
        return pairs

    def _combinations(self) -> list[dict[str, str]]:
        reference = self.reference_levels
        design = self.file.design if self.factors else "add_one"
        if design not in ("factorial", "fractional"):
            variants = [reference]
            for name, levels in self.factors.items():
                start = variants[-1] if design == "cumulative" else reference
                variants += (start | {name: at} for at in levels if at != reference[name])
            return variants
        rows: Iterable[Sequence[str]] = product(*self.factors.values())
        if design == "fractional":
            pairs = [list(levels) for levels in self.factors.values()]
            rows = (list(map(getitem, pairs, row)) for row in fraction(len(pairs)))
        every = [dict(zip(self.factors, row, strict=True)) for row in rows]

        def order(levels: dict[str, str]) -> tuple[int, list[int]]:
            changed = [i for i, name in enumerate(levels) if levels[name] != reference[name]]
            return len(changed), changed

        return sorted(every, key=order)

    def recipe(self, levels: dict[str, str]) -> Recipe:
        overrides: dict[str, Any] = {}
        names, join = list(levels), _joined
        # These designs' factors may share keys, so the changes go last, and in order.
        if self.file.design in ("add_one", "cumulative"):
            names.sort(key=lambda name: levels[name] != self.reference_levels[name])
            join = merged
        for name in names:
            for key, value in self.factors[name][levels[name]].items():
                overrides[key] = join(overrides.pop(key, None), value)
        return Recipe(Variant(name=self._name(levels), role="design", levels=levels), overrides)

    def _name(self, levels: dict[str, str]) -> str:
        """Name a variant: `Net-RN`, `Net +norm +bias`, `Net without norm`, `Net-R width=32`."""
        on = [switch for switch in self.switches if levels[switch] == "on"]
        if all(len(switch) == 1 for switch in self.switches):
            words = [f"{self.file.name}-{''.join(on)}" if on else self.file.name]
        elif self.file.design == "leave_one_out":
            words = [self.file.name, *(f"without {off}" for off in self.switches if off not in on)]
        else:
            words = [self.file.name, *(f"+{switch}" for switch in on)]
        words += (f"{name}={at}" for name, at in levels.items() if name not in self.switches)
        return " ".join(words)


def _require_switches(factors: dict[str, Levels]) -> None:
    for name, levels in factors.items():
        if len(levels) != 2:
            raise InputError(
                f"`design: fractional` takes two levels of each factor, and {name} has "
                f"{len(levels)}. Keep two, or use another design."
            )
    if len(factors) > MOST_SWITCHES:
        raise InputError(f"`design: fractional` takes up to {MOST_SWITCHES} switches. Use fewer.")


def _joined(old: Any, new: Any) -> Any:
    """Deep-merge the values that two factors give one key, whatever their `_target_`s."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {key: _joined(old.get(key), value) for key, value in new.items()}


def _switch(name: str, value: object, file: StudyFile) -> Levels:
    if isinstance(value, list):
        return _factor(name, value, file)
    if not isinstance(value, dict) or not value:
        fault = "is still ???" if value == "???" else "sets nothing"
        example = f"{name}: {{{file.runner.option_section}.option: true}}"
        raise InputError(f"The switch {name} {fault}. Write {example}.")
    return {"off": {}, "on": dotted(value)}


def _factor(name: str, value: object, file: StudyFile) -> Levels:
    """Return a factor's overrides by level, from its entry in the study file.

    The entry is like `cells: [16, 32]`, `rate: {optimizer.lr: [1, 2]}` or `size: {small: {...}}`.
    """
    is_setting = name.partition(".")[0] in (*file.runner.sections, *CODE_KEYS, *STAGES)
    key = name if is_setting else f"{file.runner.option_section}.{name}"
    if isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
    if isinstance(value, list):
        if len(value) > MAX_RUNS:
            raise InputError(f"The factor {name} exceeds the limit of {MAX_RUNS:,} runs.")
        shown = hide(value, Names(file.secrets, file.not_secrets), name=f".{key}")
        if len(set(map(str, shown))) < len(set(map(str, value))):
            raise InputError(
                f"The levels of the factor {name} are taken for secrets, which tell no runs apart. "
                f"If they are settings, add `not_secrets: [{key}]`."
            )
        levels = [(_level_name(at), dotted({key: v})) for at, v in zip(shown, value, strict=True)]
    elif isinstance(value, dict) and all(isinstance(v, dict | None) for v in value.values()):
        levels = [(_level_name(at, is_switch=True), dotted(v or {})) for at, v in value.items()]
    else:
        levels = []
    if len(dict(levels)) < max(2, len(levels)):
        raise InputError(f"The factor {name} needs two or more distinct levels, such as [16, 32].")
    return dict(levels)


def _level_name(value: object, *, is_switch: bool = False) -> str:
    if isinstance(value, bool):
        return SWITCH_LEVELS[value] if is_switch else str(value).lower()
    return "null" if value is None else str(value)


def fraction(switches: int) -> list[list[bool]]:
    """Return a fractional factorial design: for each variant, which switches are on.

    The first variant has none on, and the last all. Each switch has a bit mask, and is on in
    variant `v` if `v & mask` has an odd number of bits. Every mask has an odd number of bits, so
    none is the XOR of two others, which keeps main effects clear of two-way interactions.
    """
    size = fraction_size(switches)
    generators = [1 << bit for bit in range(size.bit_length() - 1)]
    while len(generators) < switches:
        # Each triple that a new generator equals confounds three more pairs of interactions.
        clashes = Counter(a ^ b ^ c for a, b, c in combinations(generators, 3))
        unused = [each for each in range(size) if each.bit_count() % 2 and each not in generators]
        generators.append(min(unused, key=clashes.__getitem__))
    return [[(v & each).bit_count() % 2 == 1 for each in generators] for v in range(size)]


class Pair(NamedTuple):
    """One variant on one task."""

    variant: str
    task: str
    shared: list[Layer]  # the base, the task's entry and the command line
    own: list[Layer]  # the variant's, and then its tuned settings

    def __str__(self) -> str:
        return f"{self.variant} on {self.task}"

    def trying(self, trial: Trial) -> "Pair":
        """Return a copy of this (variant, task) with a tuning trial's hyperparameters applied."""
        (own,) = self.own
        return self._replace(own=[own, own._replace(overrides=trial)])


class Expansion(NamedTuple):
    """A study's variants and tasks, and the pairs of them that are trained."""

    design: Design
    variants: list[Variant]
    tasks: list[str]
    excluded: set[tuple[str, str]]
    pairs: list[Pair]  # task by task, without the excluded ones


def expand_pairs(study: LoadedStudy, request: Request) -> Expansion:
    design, folder = Design(study.file), study.code_folder
    named = study.file.model_dump(include={*Names._fields}, exclude_defaults=True)
    base = Layer(dotted(study.file.base) | named, folder)
    command_line = Layer(request.run_overrides, Path.cwd())
    entries = study.file.tasks and {name: dotted(own) for name, own in study.file.tasks.items()}
    tasks = study.file.runner.tasks(
        entries, dotted(study.file.base), request.run_overrides, request.context
    )
    runs, tried = len(study.file.every_seed), {}
    if tune := study.file.tune:
        runs, tried = runs + len(tune.trials) * len(tune.seeds_beside(())), tune.trials[0]
    if (size := design.size() * len(tasks) * runs) > MAX_RUNS:
        raise InputError(
            f"The grid has {format_count(size)} runs, and the limit is {MAX_RUNS:,}. "
            "Use fewer switches or seeds, or `design: fractional` or `leave_one_out`."
        )
    recipes = design.recipes()
    variants = [recipe.variant for recipe in recipes]
    excluded = design.excluded(variants, list(tasks))
    pairs = [
        Pair(
            variant.name,
            task,
            [base, Layer(entry, folder), command_line],
            [Layer(own, folder, is_variant=True)],
        )
        for task, entry in tasks.items()
        for variant, own in recipes
        if (variant.name, task) not in excluded
    ]
    if not pairs:
        raise InputError("The grid is empty: `exclude` removes every run.")
    if not any(pair.variant == design.reference for pair in pairs):
        raise InputError(f"`exclude` removes {design.reference}, which the rest are compared with.")
    layers = (layer for pair in pairs for layer in (*pair.shared, *pair.own))
    if "seed" in tried or any(layer.overrides.keys() & {"seed", "~seed"} for layer in layers):
        raise InputError("A study sets the seed. Use study.seeds=[0,1] or only.seeds=[0,1].")
    return Expansion(design, variants, list(tasks), excluded, pairs)
