"""Write one statement of a plan as a CUDA loop that the threads of a block share.

No result depends on the order in which threads run: each element has one writer, and the terms of
a sum are added in a fixed order.
"""

import math
from collections.abc import Mapping, Sequence

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Shape, Strides
from ablate.models.compiler.plan import Place, is_literal
from ablate.models.compiler.statements import Assignment

WARP = 32  # threads that can exchange values without a barrier

HELPERS = """\
// Returns a float whose bits, read as an int, sort as torch does: -0 equals 0, and NaN is largest.
__device__ inline float sort_key(float x, bool is_descending) {
  const int bits = __float_as_int(x), size = bits & 0x7fffffff;
  const int key = x != x ? 0x7ffffffe : bits < 0 ? -size : size;
  return __int_as_float(is_descending ? -key : key);
}
// Clamps an index, so that a bad one reads no foreign memory before its fault is reported.
__device__ inline int within(float x, int size) {
  return x > 0 ? (x < size - 1 ? (int) x : size - 1) : 0;
}
"""

_FORMS = {
    **{op: f"{op}f({{0}})" for op in ("sqrt", "floor", "ceil", "trunc", "exp", "log")},
    "abs": "fabsf({0})",
    "round": "nearbyintf({0})",
    "copy": "{0}",
    "place": "{0}",
    "neg": "-{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "mul_add": "fmaf({0}, {1}, {2})",
    "mul_sub": "fmaf({0}, {1}, -{2})",
    "sub_mul": "fmaf(-{0}, {1}, {2})",
    "maximum": "{1} > {0} || {1} != {1} ? {1} : {0}",
    "minimum": "{1} < {0} || {1} != {1} ? {1} : {0}",
    "where": "{0} != 0 ? {1} : {2}",
    "less": "{0} < {1}",
    "at_most": "{0} <= {1}",
    "equal": "{0} == {1}",
    "unequal": "{0} != {1}",
    "and": "{0} != 0 && {1} != 0",
    "or": "{0} != 0 || {1} != 0",
    "not": "{0} == 0",
    "precedes": "__float_as_int({0}) - ({2} != 0) < __float_as_int({1})",
}
_COMBINE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_START = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}
_FLOATS_IN_A_SECTOR = 8  # the least that a GPU reads from its memory at once


class Loops:
    """Writes statements as loops for a block of `threads`, given where their buffers lie.

    `numbers` collects the constants that are passed at each launch, so that a changed temperature,
    say, gives the same source.
    """

    def __init__(self, places: Mapping[Node, Place], threads: int) -> None:
        self._places, self._threads = places, threads
        self.numbers: dict[Node, int] = {}

    def each(self, size: int, counter: str = "n") -> str:
        """Return the head of a loop that deals the numbers below `size` out to the threads."""
        return f"for (int {counter} = thread; {counter} < {size}; {counter} += {self._threads})"

    def of(self, statement: Assignment) -> str:
        """Return the loop that carries out a statement."""
        lines, names = self._formula(statement)
        if statement.address is not None:
            return self._scatter(statement, statement.address, lines, names)
        target = self._element(statement.target, _offset(statement.place))
        if statement.kind != "set":
            return self._reduction(statement, lines, names, target)
        domain = statement.domain
        counters, value = _counters("n", range(len(domain)), domain), names[statement.formula]
        return f"{self.each(math.prod(domain))} {{ {counters} {lines} {target} = {value}; }}"

    def _reduction(
        self, statement: Assignment, lines: str, names: Mapping[Node, str], target: str
    ) -> str:
        """A team of threads makes each result. A cumulative one is the work of a single thread."""
        domain, kind = statement.domain, statement.kind.removeprefix("running ")
        is_running, combine = kind != statement.kind, _FORMS[_COMBINE[kind]]
        reduced = [loop for loop, step in enumerate(statement.place.steps) if not step]
        inner = [statement.along] if is_running else reduced
        outer = [loop for loop in range(len(domain)) if loop not in inner]
        terms, results = _size(inner, domain), _size(outer, domain)
        team = 1 if is_running else self._team(statement, inner[-1], terms, results)

        total = combine.format("total", names[statement.formula])
        if kind == "sum" and statement.formula.op == "mul":
            total = _FORMS["mul_add"].format(*map(names.get, statement.formula.arguments), "total")
        store = f"{target} = total;"
        exchanges = "".join(
            f"{{ const float other = __shfl_xor_sync(0xffffffff, total, {2**power}); "
            f"total = {combine.format('total', 'other')}; }}\n  "
            for power in range(team.bit_length() - 1)
        )
        # A whole warp must take part in an exchange, so spare threads repeat others' work.
        members = results if team == 1 else -(-results * team // WARP) * WARP
        return (
            f"{self.each(members, 'm')} {{ const int n = m / {team}; "
            f"{_counters('n', outer, domain)} float total = {_literal(_START[kind])};\n"
            f"  for (int k = m % {team}; k < {terms}; k += {team}) {{ "
            f"{_counters('k', inner, domain)} {lines} total = {total}; {store * is_running} }}\n"
            f"  {exchanges}"
            + ("}" if is_running else f"if (m % {team} == 0 && n < {results}) {store} }}")
        )

    def _team(self, statement: Assignment, loop: int, terms: int, results: int) -> int:
        """Return how many threads share one result of a reduction, whose last loop is `loop`.

        That is as many as would idle, and enough for neighbours to read a matrix's row together.
        """
        matrices = [place for _, place in statement.loads() if place and all(place.steps)]
        is_along_rows = any(place.steps[loop] == 1 for place in matrices)
        for_rows = min(_FLOATS_IN_A_SECTOR, terms // 2) * is_along_rows
        return _power_of_two_up_to(min(WARP, terms, max(self._threads // results, for_rows)))

    def _scatter(
        self, statement: Assignment, address: Node, lines: str, names: Mapping[Node, str]
    ) -> str:
        """Indices may repeat, so a team goes through them in order, and each address has one owner.

        Loops whose counter is itself an index cannot meet at an address, and get a team each.
        """
        domain, lookup = statement.domain, address.attribute
        counted = [
            [loop for loop, step in enumerate(index.attribute.steps) if step]
            for index, stride in zip(address.arguments, lookup.strides.steps, strict=True)
            if index.op == "position" and stride
        ]
        outer = [loop for loop in range(len(domain)) if [loop] in counted]
        inner = [loop for loop in range(len(domain)) if loop not in outer]
        team = max(1, min(self._threads // _size(outer, domain), _size(inner, domain)))
        target = self._element(statement.target, names[address])
        sign = "+=" if statement.kind == "scatter sum" else "="
        return (
            f"{self.each(_size(outer, domain) * team, 'm')} {{ const int n = m / {team}; "
            f"{_counters('n', outer, domain)}\n"
            f"  for (int k = 0; k < {_size(inner, domain)}; k++) {{ "
            f"{_counters('k', inner, domain)} {lines} if ({names[address]} % {team} == m % {team}) "
            f"{target} {sign} {names[statement.formula]}; }} }}"
        )

    def _formula(self, statement: Assignment) -> tuple[str, dict[Node, str]]:
        """Return the lines that compute a statement's scalars, and the variable that holds each."""
        names: dict[Node, str] = {}
        lines = []
        for scalar in statement.scalars():
            value = self._value(scalar, [names[each] for each in scalar.arguments])
            names[scalar] = f"v{len(names)}"
            kind = "int" if scalar.op == "address" else "float"
            lines.append(f"const {kind} {names[scalar]} = {value};")
        return " ".join(lines), names

    def _value(self, scalar: Node, arguments: list[str]) -> str:
        op, attribute = scalar.op, scalar.attribute
        if (number := ir.value_of(scalar)) is not None:
            if is_literal(scalar):
                return _literal(number)
            return f"given.numbers[{self.numbers.setdefault(scalar, len(self.numbers))}]"
        if op in ("load", "gather"):
            index = _offset(attribute[1]) if op == "load" else arguments[0]
            return self._element(attribute[0], index)
        if op == "position":
            return _offset(attribute)
        if op == "address":
            axes = zip(arguments, attribute.strides.steps, attribute.sizes, strict=True)
            terms = [f"{step} * within({index}, {size})" for index, step, size in axes if step]
            return " + ".join([str(attribute.strides.offset), *terms])
        if op == "library":
            return f"{attribute}({', '.join(arguments)})"
        if op == "sort_key":
            return f"sort_key({arguments[0]}, {int(attribute)})"
        return _FORMS[op].format(*arguments)

    def _element(self, buffer: Node, index: str) -> str:
        if buffer.op == "shared":
            return f"__ldg(shared{buffer.attribute} + ({index}))"  # through the read-only cache
        place = self._places[buffer]
        return f"{place.region}[{place.offset} + {index}]"


def _size(loops: Sequence[int], domain: Shape) -> int:
    return math.prod(domain[loop] for loop in loops)


def _power_of_two_up_to(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def _counters(flat: str, loops: Sequence[int], domain: Shape) -> str:
    """Return the lines that split the number `flat` over `loops`, the last of them fastest."""
    return " ".join(
        f"const int i{loop} = (unsigned) {flat} / {_size(loops[n + 1 :], domain)} % {domain[loop]};"
        for n, loop in enumerate(loops)
    )


def _offset(place: Strides) -> str:
    terms = [f"{step} * i{loop}" for loop, step in enumerate(place.steps) if step]
    return " + ".join([str(place.offset), *terms])


def _literal(value: float) -> str:
    if math.isfinite(value):
        return f"{value!r}f"
    if math.isnan(value):
        return "__int_as_float(0x7fc00000)"
    return f"{'-' * (value < 0)}__int_as_float(0x7f800000)"
