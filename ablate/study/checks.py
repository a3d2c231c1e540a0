"""Checks that reject a study whose switches conflict, or whose runs are not comparable."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from ablate.config.goal import LOSSES, Goal
from ablate.config.overrides import KeyPath, dotted, is_section, merges, value_at
from ablate.config.plan import Plan
from ablate.config.run import GROUPS, RunConfig, Settings
from ablate.errors import InputError, naming, suggest
from ablate.runs.spec import RunSpec
from ablate.study.chains import Chain
from ablate.study.design import Design, Levels, Pair
from ablate.training.runners import SETTINGS

# The choice of a component has a path of its own, beside its options. They are applied after it,
# so a factor of optimisers can be crossed with a factor of rates.
_CHOICE = "<choice>"


class Composed(NamedTuple):
    """The settings of one variant on one task."""

    pair: Pair
    configs: list[Settings]  # one for each seed
    goal: Goal
    applied: set[str]  # the keys of the overrides that took effect
    referred: set[str]  # the words in its interpolations
    chain: Chain


def check_runs(
    composed: list[Composed],
    specs: Iterable[RunSpec],
    goals: Mapping[str, Goal],
) -> None:
    """Refuse a grid whose runs could not be compared with one another."""
    _check_spelling(composed)
    _check_seeds(composed)
    _check_goals(composed, goals)
    _check_losses(composed)
    _check_distinct(specs)
    _check_applied(composed)


def check_trials(trials: list[Composed], specs: Iterable[RunSpec]) -> None:
    """Raise unless a variant's tuning trials are distinct and share one budget and scoring."""
    for pair, _, goal, *_ in trials:
        if goal != trials[0].goal:
            raise InputError(
                f"tune: {pair.variant} changes the {_difference(trials[0].goal, goal)}, but all "
                "trials must have one budget and be judged alike. Tune another setting."
            )
    with naming("tune"):
        _check_distinct(specs)


def check_secrets(specs: Iterable[RunSpec]) -> None:
    """Raise if a run would get `***` for a secret, as from a command pasted out of a report."""
    for spec in {spec.pair: spec for spec in specs}.values():
        if lacks := spec.config.lacks:
            raise InputError(f"{lacks[0]} has *** in place of a secret. Give the secret itself.")


def unread_keys(composed: list[Composed]) -> list[str]:
    """Return the top-level override keys that are neither a setting nor read by any `${...}`."""
    keys = {key.removeprefix("~").partition(".")[0] for each in composed for key in each.applied}
    return sorted(keys.difference(SETTINGS, *(each.referred for each in composed)))


def _check_spelling(composed: list[Composed]) -> None:
    """Raise if an unused override key looks like a misspelling of a setting."""
    for key in unread_keys(composed):
        if nearest := get_close_matches(key, RunConfig.model_fields, n=1, cutoff=0.75):
            raise InputError(f"There is no setting {key}. Did you mean {nearest[0]}?")


def _check_seeds(composed: list[Composed]) -> None:
    """Raise if a run's `_target_`s, budget or scoring depend on its seed."""
    for pair, (first, *others), *_ in composed:
        targets, goal = first.targets(*GROUPS), first.goal()
        free = {k: v for k, v in vars(first).items() if k in ("seed", "script", "args", "env")}
        for config in others:
            if vars(config) | free == vars(first):
                continue
            changed = "a `_target_`" if config.targets(*GROUPS) != targets else None
            if config.goal() != goal:
                changed = f"the {_difference(goal, config.goal())}"
            if changed:
                raise InputError(
                    f"{pair}: {changed} follows the seed, but all seeds must run the same code "
                    "and be judged alike. Give it one value."
                )


def _difference(first: Goal, second: Goal) -> str:
    return next(key for key, value in first if getattr(second, key) != value)


def _check_distinct(specs: Iterable[RunSpec]) -> None:
    owners: dict[str, str] = {}
    for spec in specs:
        if (owner := owners.setdefault(spec.run_id, spec.pair)) != spec.pair:
            raise same_run(owner, spec.pair)


def same_run(first: str, second: str) -> InputError:
    return InputError(
        f"{first} and {second} have the same settings, so they would be one run. "
        "Remove one, or check that the base leaves off what a switch turns on. Secrets tell no "
        "runs apart (`not_secrets: [NAME]` makes one a setting), nor do spellings of one number."
    )


def _check_applied(composed: list[Composed]) -> None:
    given = {key for each in composed for layer in each.pair.shared for key in layer.overrides}
    if unused := given.difference(*(each.applied for each in composed)):
        raise InputError(f"No run has the setting {min(unused)}. Check its spelling, or remove it.")


def _check_goals(composed: list[Composed], goals: Mapping[str, Goal]) -> None:
    for pair, _, goal, *_ in composed:
        if goal != (first := goals[pair.task]):
            changed = _difference(first, goal)
            raise InputError(
                f"{pair.variant} changes the {changed} on {pair.task}, but all variants must be "
                "judged alike. Set it in the base or in the task's entry."
            )


def _check_losses(composed: list[Composed]) -> None:
    """Refuse to compare the values of two different loss functions."""
    losses: dict[str, object] = {}
    for pair, (config, *_), goal, *_ in composed:
        loss, is_scored = config.loss_settings(), goal.metric in (*LOSSES, "val_loss")
        if loss and is_scored and losses.setdefault(pair.task, loss) != loss:
            raise InputError(
                f"{pair.variant} changes task.loss on {pair.task}, so its {goal.metric} is on "
                "another scale. Set task.metric to one that all share, such as accuracy."
            )


def check_ladder(plan: Plan, tasks: list[str]) -> None:
    for task in plan.ladder.rungs if plan.ladder else ():
        if task not in tasks:
            raise InputError(f"ladder: {task} is not a task of this study. {suggest(task, tasks)}")


def refuse_collisions(factors: Mapping[str, Levels], before: Mapping[str, Any]) -> None:
    """Refuse two factors that set one key, or a key and another inside it.

    `before` is the settings that they are applied to.
    """
    claims = [(path, name) for name in factors for path in _paths(name, factors[name], before)]
    owners = dict(reversed(claims))
    for path, factor in claims:
        for outer in (path[:length] for length in range(1, len(path) + 1)):
            if owners.get(outer, factor) != factor:
                raise InputError(
                    f"The switches {owners[outer]} and {factor} both set {_key(path)}, so they "
                    "cannot be on together. Make them levels of one factor, or use "
                    "`design: add_one`."
                )


def refuse_switched(factors: Mapping[str, Levels], command_line: dict[str, Any]) -> None:
    """Raise if the command line overrides a setting that one of the study's factors varies."""
    options = {key: value for key, value in command_line.items() if key not in GROUPS}
    given: set[KeyPath] = {(group, _CHOICE) for group in GROUPS if group in command_line}
    given.update(_paths("", {"": options}, {}))
    for name, levels in factors.items():
        if switched := given.intersection(_paths(name, levels, {})):
            raise InputError(
                f"{_key(min(switched))} belongs to the switch {name}, so the command line cannot "
                "set it. Choose variants with only.variants=[...]."
            )


def refuse_tuned(tuned: Iterable[str], design: Design, command_line: dict[str, Any]) -> None:
    """Refuse to tune a setting that a variant or the command line sets, as one would be lost."""
    owners = {"the command line": {"": command_line}}
    owners |= {f"the switch {name}": levels for name, levels in design.factors.items()}
    others = design.file.variants | design.file.baselines
    owners |= {name: {"": dotted(overrides)} for name, overrides in others.items()}
    for owner, levels in owners.items():
        if both := {_key(path) for path in _paths("", levels, {})}.intersection(tuned):
            raise InputError(f"{min(both)} is tuned, so {owner} cannot set it. Remove one of them.")


def _paths(factor: str, levels: Levels, before: Mapping[str, Any]) -> Iterator[KeyPath]:
    """Yield the key path of each setting that a factor's levels change in the settings `before`."""

    def walk(path: KeyPath, value: Any) -> Iterator[KeyPath]:
        is_component = len(path) == 1 and path[0] in GROUPS
        adds = merges(value_at(before, path), value) or is_section(value)
        if not adds:
            yield (*path, _CHOICE) if is_component else path
        elif "_target_" in value:  # Several factors may repeat it, as long as none changes it.
            yield (*path, _CHOICE if is_component else "_target_", f"<{factor}>")
        if isinstance(value, dict) and (adds or is_component):
            for key in (key for key in value if key != "_target_"):
                yield from walk((*path, str(key)), value[key])

    for overrides in levels.values():
        for key, value in overrides.items():
            path = tuple(key.removeprefix("~").split("."))
            yield from [path] if key.startswith("~") else walk(path, value)


def _key(path: KeyPath) -> str:
    return ".".join(part for part in path if not part.startswith("<"))
