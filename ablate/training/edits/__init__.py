"""Applying the `edits` setting to a built model: removing, replacing, resetting, freezing.

`remove`, `zero` and `replace` match the original model; `reset` and `freeze` match the result.
An edit is seeded by the run's seed and the module's path, so it affects no other layer or edit.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from ablate.config.edits import Edit, listed
from ablate.config.run import RunConfig
from ablate.interfaces import Batch
from ablate.training.edits import structure
from ablate.training.edits.matching import (
    EditRefused,
    Modules,
    briefly,
    is_inside,
    matching,
    modules_of,
    near_names,
    outermost,
    put,
)
from ablate.training.edits.weights import freeze, has_statistics, reset
from ablate.training.streams import seed_globals
from ablate.training.tasks import Network

REMOVALS = ("remove", "zero")
SWAPS = (*REMOVALS, "replace")


class AppliedEdit(NamedTuple):
    """The modules that one model edit matched, and its warnings, to show before training."""

    edit: Edit
    paths: list[str]  # the outermost of its matches
    must_run: list[str]  # the paths at which it has no effect unless they are called
    warnings: list[str]


# Beside the network and not in it, where a checkpoint would find them.
APPLIED: WeakKeyDictionary[nn.Module, list[AppliedEdit]] = WeakKeyDictionary()


def apply_edits(
    network: Network,
    config: RunConfig,
    sample: Callable[[], Batch],
    shape_lazy_layers: Callable[[], None],
) -> None:
    """Apply the run's edits to `network.model` in place. `sample` draws a training batch."""
    model, edits = network.model, listed(config.edits)
    blanks = structure.copy_lazy_layers(model)
    with suppress(Exception):  # It may work only once it is edited, and is shaped again then.
        shape_lazy_layers()
    before = modules_of(model)

    structural = [(e, _modules_to_swap(e, model)) for e in edits if e.kind in SWAPS]
    outcomes = _restructure(network, structural, config.seed, sample) if structural else []
    seed_globals("lazy layers after edits", config.seed)
    structure.reshape_lazy_layers(model, blanks if structural else {}, shape_lazy_layers)

    weighted = [
        (e, _with_weights(e, model, before)) for e in edits if e.kind in ("reset", "freeze")
    ]
    for edit, matches in weighted:
        outcomes.append(
            AppliedEdit(edit, list(matches), [], _shared_weight_warnings(model, matches))
        )
    _reset(model, [each for each in outcomes if each.edit.kind == "reset"], config.seed)
    for edit, matches in weighted:
        for module in matches.values() if edit.kind == "freeze" else ():
            freeze(module)
    APPLIED[network] = outcomes


def _modules_to_swap(edit: Edit, model: nn.Module) -> Modules:
    """Return the outermost modules that a `remove`, `zero` or `replace` edit matches."""
    parts = {path: module for path, module in modules_of(model).items() if path}
    found: Modules = {}
    for pattern in edit.patterns:
        if not (matches := matching(pattern, parts)):
            raise _no_match(edit, pattern, model)
        found |= matches
    if edit.kind in REMOVALS:  # A list is never called. Its members are.
        lists = (nn.ModuleList, nn.ModuleDict)
        inside = {path: each for path, each in parts.items() if is_inside(path, found)}
        found = {p: each for p, each in (found | inside).items() if not isinstance(each, lists)}
    return outermost({path: module for path, module in parts.items() if path in found})


def _with_weights(edit: Edit, model: nn.Module, before: Modules) -> Modules:
    """Return the outermost modules with weights that a `reset` or `freeze` edit matches.

    `before` holds the unedited model's modules. A pattern that matches only those is no error.
    """
    every, found = modules_of(model), set[str]()
    for pattern in edit.patterns:
        matches, former = matching(pattern, every), matching(pattern, before)
        if not matches and not former:
            raise _no_match(edit, pattern, model)
        inside = (module for path, module in before.items() if is_inside(path, former))
        if not any(map(_has_weights, (*matches.values(), *former.values(), *inside))):
            raise EditRefused(
                f"{edit.key}: {pattern} matches only modules without parameters "
                f"({briefly(matches or former)}), so there is nothing to {edit.kind}. "
                "Name a module that has some."
            )
        found.update(matches)
    return outermost({p: each for p, each in every.items() if p in found and _has_weights(each)})


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters()) or any(map(has_statistics, module.modules()))


def _no_match(edit: Edit, pattern: str, model: nn.Module) -> EditRefused:
    return EditRefused(f"{edit.key}: {pattern} matches no module. {near_names(pattern, model)}")


def _restructure(
    network: Network, edits: list[tuple[Edit, Modules]], seed: int, sample: Callable[[], Batch]
) -> list[AppliedEdit]:
    """Apply the `remove`, `zero` and `replace` edits, each to the modules that it has matched."""
    model, before = network.model, modules_of(network.model)
    removed = outermost(
        {p: old for edit, places in edits if edit.kind in REMOVALS for p, old in places.items()}
    )
    zeroed = {path for edit, places in edits if edit.kind == "zero" for path in places}
    replaced: dict[str, Edit] = {}
    for edit, places in (each for each in edits if each[0].kind == "replace"):
        for path in (p for p in places if p not in removed and not is_inside(p, removed)):
            if (owner := replaced.setdefault(path, edit)) is not edit:
                raise EditRefused(f"{owner.key} and {edit.key} both replace {path}. Narrow one.")

    changed = {*removed, *replaced}
    structure.disable_fast_paths(changed, before)
    forms = structure.output_forms(removed.values(), network, sample)
    for path, old in removed.items():
        put(model, path, structure.Removed(old, forms[old], gives_zeros=path in zeroed))
    built: dict[tuple[str, nn.Module], nn.Module] = {}  # What was shared stays shared.
    # Inner ones first, so that a replacement which wraps its module keeps the edits inside it.
    for path in sorted(replaced, key=lambda path: (-path.count("."), path)):
        edit, old = replaced[path], before[path]
        if (edit.key, old) not in built:
            seed_globals("replace", seed, path)
            built[edit.key, old] = structure.replacement(edit, path, old)
        put(model, path, built[edit.key, old])
    structure.keep_batch_first(changed, before)

    after, outcomes = modules_of(model), []
    for edit, places in edits:
        own = [path for path in places if path in changed and not is_inside(path, changed)]
        must_run = [p for p in own if not (p in removed and structure.is_dropout(before[p]))]
        olds = {before[path] for path in own} - {after[path] for path in own}
        kept = [p for p, each in after.items() if each in olds and not is_inside(p, changed)]
        warnings = [f"leaves the same module in place at {briefly(kept)}"] * bool(kept)
        if any(structure.is_dropout(before[path]) for path in own) and (rates := _rates(after)):
            warnings.append(f"leaves the dropout inside {briefly(rates)}, which is no module")
        outcomes.append(AppliedEdit(edit, list(places), must_run, warnings))
    return outcomes


def _rates(modules: Modules) -> list[str]:
    """Return the paths of torch's layers that still drop out, once no dropout module is left."""
    if any(map(structure.is_dropout, modules.values())):
        return []
    kinds = (nn.MultiheadAttention, nn.RNNBase)
    return [path for path, each in modules.items() if isinstance(each, kinds) and each.dropout]


def _reset(model: nn.Module, outcomes: list[AppliedEdit], seed: int) -> None:
    """Reinitialise the modules of all `reset` edits at once; raise if a parameter is missed."""
    if not outcomes:
        return
    matches = {path: model.get_submodule(path) for each in outcomes for path in each.paths}
    parameters, buffers = reset(model, matches, seed)
    for outcome in outcomes:
        if missed := [name for name in parameters if is_inside(name, outcome.paths)]:
            raise EditRefused(
                f"{outcome.edit.key} cannot reset {briefly(missed)}, which nothing initialises. "
                "Give the module that holds it a reset_parameters(), or narrow the pattern."
            )
        if kept := [name for name in buffers if is_inside(name, outcome.paths)]:
            outcome.warnings.append(f"leaves the buffers {briefly(kept)} as they were")


def _shared_weight_warnings(model: nn.Module, matches: Modules) -> list[str]:
    own = {each for module in matches.values() for each in module.parameters()}
    named = model.named_parameters(remove_duplicate=False)
    tied = [name for name, each in named if each in own and not is_inside(name, matches)]
    return [f"also reaches {briefly(tied)}, through shared weights"] * bool(tied)
