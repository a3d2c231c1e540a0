"""Pytrees: tensors nested in tuples, named tuples, lists and dicts."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor

Tree: TypeAlias = Any
TreeSpec: TypeAlias = Hashable  # a tree without its leaves


def flatten(tree: Tree) -> tuple[list[Any], TreeSpec]:
    """Return a tree's leaves, and its structure. None counts as structure, not as a leaf."""
    leaves: list[Any] = []
    return leaves, _spec_of(tree, leaves)


def _spec_of(node: Tree, leaves: list[Any]) -> TreeSpec:
    if isinstance(node, tuple | list):
        return type(node), None, tuple([_spec_of(each, leaves) for each in node])
    if isinstance(node, dict):
        return type(node), tuple(node), tuple([_spec_of(each, leaves) for each in node.values()])
    if node is None:
        return None
    leaves.append(node)
    return ...


def ordered_like(tree: Tree, spec: Any) -> Tree:
    """Return `tree` with its dicts' keys in the order of `spec`, where the keys are the same."""
    if spec in (None, ...) or type(tree) is not spec[0] or len(tree) != len(spec[2]):
        return tree
    kind, keys, branches = spec
    if keys is not None and tree.keys() != set(keys):
        return tree
    children = tree if keys is None else [tree[key] for key in keys]
    return _branch(kind, keys, list(map(ordered_like, children, branches)))


def unflatten(leaves: Iterable[Any], spec: TreeSpec) -> Tree:
    return _filled(spec, iter(leaves))


def _filled(spec: Any, leaves: Iterator[Any]) -> Tree:
    if spec is ...:
        return next(leaves)
    if spec is None:
        return None
    kind, keys, branches = spec
    return _branch(kind, keys, [_filled(branch, leaves) for branch in branches])


def _branch(kind: Any, keys: tuple[Hashable, ...] | None, children: list[Tree]) -> Tree:
    if keys is not None:
        mapping = kind()
        mapping.update(zip(keys, children, strict=True))
        return mapping
    return kind._make(children) if hasattr(kind, "_make") else kind(children)


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    leaves, spec = flatten(tree)
    return unflatten((function(x) if isinstance(x, Tensor) else x for x in leaves), spec)
