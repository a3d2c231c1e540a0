"""`optimizer.groups`: settings of their own for the parameters that a pattern matches."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from ablate.errors import InputError, suggest

Groups = Mapping[str, Mapping[str, Any]]  # by pattern


def is_groups(value: object) -> bool:
    """Whether it is ours. A user's optimiser may have an option `groups` of another form."""
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def own_settings(model: nn.Module, groups: Groups) -> dict[int, dict[str, Any]]:
    """Return settings by the `id` of a parameter. A narrower pattern wins over a wider one."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    matched: dict[str, set[int]] = {}
    for pattern in map(str, groups):
        names = [n for n in parameters if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
        if not names:
            tops = dict.fromkeys(f"{n.split('.')[0]}.*" if "." in n else n for n in parameters)
            raise InputError(
                f"optimizer.groups: no parameter matches {pattern}. {suggest(pattern, tops)}"
            )
        matched[pattern] = {id(parameters[name]) for name in names}

    given = {str(pattern): options for pattern, options in groups.items()}
    for pattern, options in given.items():  # torch checks only an optimiser's defaults.
        if negative := [k for k, v in options.items() if isinstance(v, int | float) and v < 0]:
            raise InputError(f"optimizer.groups: {pattern} has a negative {negative[0]}.")
    widest_first = sorted(matched, key=lambda pattern: (-len(matched[pattern]), pattern))
    settings: dict[int, dict[str, Any]] = {}
    for place, pattern in enumerate(widest_first):
        for wider in widest_first[:place]:
            disputed = [k for k, v in given[pattern].items() if given[wider].get(k, v) != v]
            overlaps = matched[pattern] & matched[wider] and not matched[pattern] < matched[wider]
            if disputed and overlaps:
                raise InputError(
                    f"optimizer.groups: {wider} and {pattern} give some parameters two values of "
                    f"{disputed[0]}, and neither lies within the other. Narrow one."
                )
        for parameter in matched[pattern]:
            settings.setdefault(parameter, {}).update(given[pattern])
    return settings
