"""Finding the modules of a model that an edit's pattern matches."""

from collections.abc import Container, Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from torch import nn

from ablate.errors import InputError

Modules = dict[str, nn.Module]  # by path; the model's own is empty
_MOST_SHOWN = 6


class EditRefused(InputError):
    """An error whose message already names the edit at fault."""


def modules_of(model: nn.Module) -> Modules:
    """Return a model's modules by path. One that is shared is listed under each of its paths."""
    return dict(model.named_modules(remove_duplicate=False))


def matching(pattern: str, modules: Mapping[str, nn.Module]) -> Modules:
    """Return the modules that match `pattern`: a glob on their paths, optionally with `:CLASS`."""
    names, _, kind = pattern.partition(":")
    return {
        path: module
        for path, module in modules.items()
        if fnmatchcase(path, names) and (not kind or _is_of(module, kind))
    }


def _is_of(module: nn.Module, kind: str) -> bool:
    classes = (each for each in type(module).__mro__ if each not in (nn.Module, object))
    return any(fnmatchcase(each.__name__, kind) for each in classes)


def owners(path: str) -> list[str]:
    """Return the paths of the ancestors of the module at `path`, outermost first."""
    parts = path.split(".") if path else []
    return [".".join(parts[:depth]) for depth in range(len(parts))]


def is_inside(path: str, others: Container[str]) -> bool:
    return any(owner in others for owner in owners(path))


def outermost(modules: Modules) -> Modules:
    return {path: module for path, module in modules.items() if not is_inside(path, modules)}


def put(model: nn.Module, path: str, module: nn.Module) -> None:
    parent, _, name = path.rpartition(".")
    setattr(model.get_submodule(parent), name, module)


def briefly(paths: Iterable[str]) -> str:
    names = [path or "the whole model" for path in paths]
    if len(names) <= _MOST_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_SHOWN - 2])}, ... {names[-1]} ({len(names):,} in all)"


def near_names(pattern: str, model: nn.Module) -> str:
    """Return a sentence that suggests what a pattern that matches no module may have meant."""
    modules = {path: module for path, module in modules_of(model).items() if path}
    if not modules:
        return "The model has no modules inside it."
    names, _, kind = pattern.partition(":")
    if kind and (named := matching(names, modules)):
        classes = sorted({type(module).__name__ for module in named.values()})
        nearest = get_close_matches(kind, classes)
        return f"The classes {'nearest' if nearest else 'there'} are {briefly(nearest or classes)}."
    for guess in (f"*.{names}", f"*:{names}", names.removesuffix(".*"), names.partition(".")[2]):
        if guess.strip("*") and (found := matching(guess, modules)):
            return f"Did you mean {guess}{f':{kind}' * bool(kind)}? That names {briefly(found)}."
    for name, _ in model.named_parameters():
        if fnmatchcase(name, names):
            return f"{name} is a parameter. Name the module that holds it."
    bare = names.replace("*", "").strip(".")
    endings = {".".join(path.split(".")[-bare.count(".") - 1 :]): path for path in modules}
    nearest = get_close_matches(bare, modules, cutoff=0.7) or [
        endings[each] for each in get_close_matches(bare, endings)
    ]
    if nearest:
        return f"The nearest names are {', '.join(nearest)}."
    return f"The model holds {briefly(name for name, _ in model.named_children())}."
