"""The weights' gradients that the machine code adds up itself, over all samples and steps.

A plain sum, such as a bias's gradient, is added to at each step. The factors of a product, such
as a linear layer's gradient, are gathered as rows, and multiplied whenever their block is full.
Other totals are left to torch.
"""

from itertools import accumulate

from ablate.models.compiler import ir
from ablate.models.compiler.emit.groups import Group
from ablate.models.compiler.ir import Node, Shape, Strides
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import Name, Port, StepPlan
from ablate.models.compiler.statements import Assignment
from ablate.models.simd.compiler import LANES

GATHERED = ir.node("input", (), (), ("gathered", 0))  # the rows, or the sums so far

_BLOCK = 32_768  # floats, which stay in the cache until they are multiplied
_WIDE = 2_048  # floats in a row
_MOST_ROWS = 256


class Totals:
    """The statements that finish the totals. Each reads `GATHERED`, and adds to its own part."""

    def __init__(self, plan: StepPlan, graph: Graph, group: Group) -> None:
        ports = {port.name: port for port in (plan.backward.writes if plan.backward else [])}
        totals = list(zip(graph.totals.values(), plan.total_operands, strict=True))
        summed = [ports[n] for total, names in totals if total.is_plain_sum for n in names]
        factors = [ports[n] for total, names in totals if total.is_product for n in names]
        self.sum_starts, sums_size = _side_by_side(summed)
        self.row_starts, row_size = _side_by_side(factors)
        self.sums_size, self.row_size = sums_size * group.unit, row_size and row_size | LANES
        # Gradients that outgrow the cache are fetched once for each block, so it must be taller.
        # A convolution has many terms in each row, so fewer rows will do.
        terms = min((t.operands[0].shape[0] for t, _ in totals if t.is_product), default=1)
        fewest = max((128 if row_size > _WIDE else 64) // max(terms, 1), LANES, group.samples)
        self.capacity = min(max(_BLOCK // max(row_size, 1), fewest), _MOST_ROWS)

        sizes: dict[Name, int] = {}
        self.sums: dict[Name, Assignment] = {}
        self.products: dict[Name, Assignment] = {}
        self.for_torch: dict[Name, int] = {}  # the ports that other totals need, and their sizes
        for number, (total, names) in enumerate(totals):
            name, shapes = ("totals", number), [each.shape for each in total.operands]
            if any(0 in shape for shape in shapes) or not (total.is_plain_sum or total.is_product):
                self.for_torch |= {each: ports[each].size for each in names}
            elif total.is_plain_sum:
                sizes[name] = ports[names[0]].size
                sums = Strides((group.unit, 1), self.sum_starts[names[0]] * group.unit)
                self.sums[name] = _total((sizes[name], group.unit), (1, 0), [sums])
            else:
                (terms_each, matrices, n), (_, _, m) = shapes
                sizes[name] = matrices * n * m
                left = Strides((self.row_size, matrices * n, n, 1, 0), self.row_starts[names[0]])
                right = Strides((self.row_size, matrices * m, m, 0, 1), self.row_starts[names[1]])
                domain = self.capacity, terms_each, matrices, n, m
                self.products[name] = _total(domain, (0, 0, n * m, m, 1), [left, right])

        # All lie in one tensor. Those of whole registers go first, so that they are aligned.
        self.sizes = dict(sorted(sizes.items(), key=lambda item: item[1] % LANES > 0))
        *starts, self.size = accumulate(self.sizes.values(), initial=0)
        self.starts = dict(zip(self.sizes, starts, strict=True))

    @property
    def description(self) -> object:
        """All that the machine code depends on."""
        statements = [*self.sums.values(), *self.products.values()]
        reads = [[each.attribute for each in own.scalars()] for own in statements]
        return self.sizes, self.for_torch, [each.domain for each in statements], reads


def _side_by_side(ports: list[Port]) -> tuple[dict[Name, int], int]:
    """Return where each port starts if each takes whole registers, and the size of all."""
    sizes = {port.name: -(-port.size // LANES) * LANES for port in ports}
    *starts, size = accumulate(sizes.values(), initial=0)
    return dict(zip(sizes, starts, strict=True)), size


def _total(domain: Shape, steps: Shape, factors: list[Strides]) -> Assignment:
    loops = [loop for loop, size in enumerate(domain) if size > 1]

    def kept(place: Strides) -> Strides:
        return Strides(tuple(place.steps[loop] for loop in loops), place.offset)

    loads: list[Node] = [ir.node("load", (), (), (GATHERED, kept(each))) for each in factors]
    formula = ir.node("mul", loads, ()) if len(loads) > 1 else loads[0]
    target = ir.node("input", (), (), ("totals", 0))
    return Assignment("sum", target, kept(Strides(steps)), tuple(domain[n] for n in loops), formula)
