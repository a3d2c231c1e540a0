"""Lowering rules: one function for each torch operation, which builds its nodes in the graph.

A rule takes the operation's own arguments, with a `Value` for each tensor. It returns a `Value`
with the result's elements in order. The result's shape and dtype are applied afterwards, so
`keepdim` needs no code. Views, factories and operations on weights alone need no rule.
"""

from ablate.models.compiler.rules import (  # noqa: F401 - importing them registers their rules
    activations,
    composites,
    cuda,
    elementwise,
    indexing,
    reductions,
)
from ablate.models.compiler.values import COMPOSITES, RULES

__all__ = ["COMPOSITES", "RULES"]
