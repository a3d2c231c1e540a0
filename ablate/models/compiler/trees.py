"""Tensors in tuples, named tuples, lists and dicts."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor

Tree: TypeAlias = Any
Outline: TypeAlias = Hashable  # a tree without its leaves


def flatten(tree: Tree) -> tuple[list[Any], Outline]:
    """Return the leaves and the outline. None is part of the outline."""
    leaves: list[Any] = []
    return leaves, _outline(tree, leaves)


def _outline(node: Tree, leaves: list[Any]) -> Outline:
    if isinstance(node, tuple | list):
        return type(node), None, tuple([_outline(each, leaves) for each in node])
    if isinstance(node, dict):
        return type(node), tuple(node), tuple([_outline(each, leaves) for each in node.values()])
    if node is None:
        return None
    leaves.append(node)
    return ...


def ordered_like(tree: Tree, outline: Any) -> Tree:
    """`tree`, with the keys of its dicts in the outline's order wherever they are the same keys."""
    if outline in (None, ...) or type(tree) is not outline[0] or len(tree) != len(outline[2]):
        return tree
    kind, keys, branches = outline
    if keys is not None and tree.keys() != set(keys):
        return tree
    children = tree if keys is None else [tree[key] for key in keys]
    return _branch(kind, keys, list(map(ordered_like, children, branches)))


def unflatten(leaves: Iterable[Any], outline: Outline) -> Tree:
    return _filled(outline, iter(leaves))


def _filled(outline: Any, leaves: Iterator[Any]) -> Tree:
    if outline is ...:
        return next(leaves)
    if outline is None:
        return None
    kind, keys, branches = outline
    return _branch(kind, keys, [_filled(branch, leaves) for branch in branches])


def _branch(kind: Any, keys: tuple[Hashable, ...] | None, children: list[Tree]) -> Tree:
    if keys is not None:
        mapping = kind()
        mapping.update(zip(keys, children, strict=True))
        return mapping
    return kind._make(children) if hasattr(kind, "_make") else kind(children)


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    leaves, outline = flatten(tree)
    return unflatten((function(x) if isinstance(x, Tensor) else x for x in leaves), outline)
