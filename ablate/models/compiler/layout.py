"""What the machine code and its caller agree on, and a digest of all that shapes the code."""

import hashlib
import math

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node
from ablate.models.compiler.plan import Name, Plan
from ablate.models.compiler.statements import Statement

_STATE_TENSORS = ("state", "last_state", "d_last_state", "d_state")


def is_literal(number: Node) -> bool:
    """Other constants are read at run time, so that an annealed one needs no new code."""
    value = ir.value_of(number)
    return value is not None and (value in (0, 0.5, 1, -1, 2) or not math.isfinite(value))


class Layout:
    def __init__(self, plan: Plan, shared: int) -> None:
        self.plan = plan
        ports = [port for own in plan.passes for port in (*own.reads, *own.writes)]
        names = [("zeros", 0), ("numbers", 0), *(("shared", n) for n in range(shared))]
        names += [(kind, port.name[1]) for kind in _STATE_TENSORS for port in plan.state]
        names += [port.name for port in ports]
        self.slots: dict[Name, int] = {name: slot for slot, name in enumerate(names)}
        self.longest_row = max((port.size for port in (*ports, *plan.state)), default=0)

        # Scratch memory holds the kernels' buffers, two gradients of the state, and then a row
        # for idle lanes to write to.
        self.unread_row = plan.scratch + 2 * plan.state_size
        self.scratch = self.unread_row + self.longest_row

        self.numbers: dict[Node, int] = {}
        described: list[object] = [names, plan.state, plan.frame, plan.scratch]
        for own in plan.passes:
            described += [own.reads, own.writes]
            described += [[self._describe(each) for each in kernel] for kernel in own.kernels]
        self.digest = hashlib.sha256(repr(described).encode()).hexdigest()

    def _describe(self, statement: Statement) -> object:
        order = {each: place for place, each in enumerate(statement.scalars())}
        formula = [(e.op, self._attribute(e), [order[a] for a in e.arguments]) for e in order]
        target = self._buffer(statement.target), statement.place, statement.along
        return statement.kind, statement.domain, target, order[statement.formula], formula

    def _attribute(self, scalar: Node) -> object:
        if scalar.op == "number" and not is_literal(scalar):
            return self.numbers.setdefault(scalar, len(self.numbers))
        if scalar.op in ("load", "gather"):
            return self._buffer(scalar.attribute[0]), scalar.attribute[1:]
        return scalar.attribute

    def _buffer(self, of: Node) -> object:
        return (of.attribute if of.op == "shared" else self.plan.places[of]), of.size
