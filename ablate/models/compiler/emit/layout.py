"""What the machine code and its caller agree on: the table of tensors, and the memory's parts."""

import hashlib
from itertools import accumulate

from ablate.models.compiler.emit.groups import Group
from ablate.models.compiler.emit.totals import Totals
from ablate.models.compiler.ir import Node
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import STATE_TENSORS, Name, StepPlan, is_literal
from ablate.models.compiler.statements import Assignment
from ablate.models.simd.compiler import LANES

SEGMENT = 8  # steps; a power of two


class CallLayout:
    """A compiled step's calling convention, and its cache key. Sizes count floats."""

    def __init__(self, plan: StepPlan, graph: Graph, group: Group) -> None:
        self.plan, self.group, self.totals = plan, group, Totals(plan, graph, group)
        stages, ports = [stage for own in plan.passes for stage in own.stages], plan.ports
        names = [("zeros", 0), ("numbers", 0), *(("shared", n) for n in range(len(graph.shared)))]
        names += [(kind, port.name[1]) for kind in STATE_TENSORS for port in plan.state]
        names += [*(port.name for port in ports), ("totals", 0)]
        self.slots: dict[Name, int] = {name: slot for slot, name in enumerate(names)}
        self.longest_row = max((port.size for port in (*ports, *plan.state)), default=0)

        # Of one sample's regions. An odd number of registers spreads the samples over the cache.
        self.sizes = {
            region: size if group.is_interleaved or not size else size | LANES
            for region, size in plan.sizes.items()
        }
        whole = {region: size * group.samples for region, size in self.sizes.items()}
        self.frame, self.large = whole["frame"], whole["large"]
        parts = {
            "scratch": whole["scratch"],
            "local": self.sizes["scratch"] * (not group.is_interleaved),
            "gradient": 2 * whole["gradient"],
            "segment": SEGMENT * whole["segment"],
            "large": (SEGMENT if plan.replay else 2) * whole["large"],
            "sums": self.totals.sums_size,
            "rows": self.totals.capacity * self.totals.row_size,
            "unread": self.longest_row,
        }
        *starts, self.work = accumulate((-(-n // 16) * 16 for n in parts.values()), initial=0)
        self.starts = dict(zip(parts, starts, strict=True))  # in a thread's working memory

        self.numbers: dict[Node, int] = {}
        described: list[object] = [names, group, plan.state, plan.d_state, parts, self.sizes]
        described += [self.totals.description, SEGMENT]
        for own in plan.passes:
            described += [
                each and (each.reads, each.writes) for each in (own.before, own, own.after)
            ]
        for kernels in (plan.replay, *(stage.kernels for stage in stages)):
            described.append([[self._describe(each) for each in kernel] for kernel in kernels])
        self.digest = hashlib.sha256(repr(described).encode()).hexdigest()

    def apart(self, region: str) -> int:
        """Return the floats from one sample's copy of a region to the next sample's."""
        return 1 if self.group.is_interleaved else self.sizes[region.rpartition("_")[2]]

    def tape(self, steps: int) -> tuple[int, int]:
        """Return the size of a group's frames for these steps, and that of its large states."""
        segments = -(-steps // SEGMENT)
        return (segments * SEGMENT + 1) * self.frame, (segments + 1) * self.large

    def _describe(self, statement: Assignment) -> object:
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
