"""Choose the statements that run outside the loop over single steps, and those that run twice.

Time is cut into segments of a few steps. A large product that needs no state runs for a whole
segment before its steps, and one that no state needs runs after them, so that its weights are
fetched once. A large value that is cheap to compute stays off the tape and is computed again.
"""

from collections.abc import Collection, Iterable, Mapping

from ablate.models.compiler.ir import Node
from ablate.models.compiler.statements import Assignment, Kernel

_MOST_REPEATED_WORK = 12  # for each element, in additions


def hoisted(
    filling: Mapping[Node, list[Assignment]],
    carried: Collection[Node],
    needed: Iterable[Node],
    least: float,
    is_backward: bool,
) -> tuple[list[Assignment], list[Assignment], list[Assignment]]:
    """Divide a pass's statements into those before a segment's steps, in each step, and after.

    `filling` has the statements of each buffer, in order. `carried` go to the next step, and each
    step must also compute those `needed`. Layers with fewer than `least` weights stay in the step.
    """
    sources = _sources(each for own in filling.values() for each in own)
    layers = {t for t, own in filling.items() if any(each.weights >= least for each in own)}
    received = "d_new_state" if is_backward else "state"
    inputs = {each for own in sources.values() for each in own if each.op == "input"}
    passed_on = {*carried, *(each for each in inputs if each.attribute[0] == received)}
    early = _with_sources(layers - _with_users(passed_on, sources), sources)
    late = _with_users(layers - early - _with_sources([*carried, *needed], sources), sources)
    if is_backward and any(sources[each] & passed_on for each in late):
        late = set()  # the state's gradient is kept for one step only
    first, main, last = (
        [each for target, own in filling.items() if target in stage for each in own]
        for stage in (early, filling.keys() - early - late, late)
    )
    return first, main, last


def repeatable(kernels: list[Kernel], least: float) -> set[Node]:
    """Return the buffers of `least` elements or more that cost less to compute than to save.

    They are all elementwise, so that computing one again gives the same bits.
    """
    writers: dict[Node, list[Assignment]] = {}
    for each in (statement for kernel in kernels for statement in kernel):
        writers.setdefault(each.target, []).append(each)
    return {
        target
        for target, own in writers.items()
        if target.size >= least
        and all(each.kind == "set" for each in own)
        and sum(each.work for each in own) <= _MOST_REPEATED_WORK * target.size
    }


def again(kernels: list[Kernel], wanted: Iterable[Node], among: set[Node]) -> list[Kernel]:
    """Return the parts of `kernels` that compute `wanted`, and what they read `among` these."""
    sources = _sources(each for kernel in kernels for each in kernel if each.target in among)
    targets = _with_sources(wanted, sources)
    parts = [[each for each in kernel if each.target in targets] for kernel in kernels]
    return [part for part in parts if part]


def _sources(statements: Iterable[Assignment]) -> dict[Node, set[Node]]:
    """Map each buffer that the statements write to those that it is computed from."""
    sources: dict[Node, set[Node]] = {}
    for each in statements:
        sources.setdefault(each.target, set()).update(buffer for buffer, _ in each.loads())
    return sources


def _with_sources(wanted: Iterable[Node], sources: Mapping[Node, set[Node]]) -> set[Node]:
    found: set[Node] = set()
    pending = list(wanted)
    while pending:
        if (each := pending.pop()) in sources and each not in found:
            found.add(each)
            pending += sources[each]
    return found


def _with_users(given: Iterable[Node], sources: Mapping[Node, set[Node]]) -> set[Node]:
    found = set(given)
    for target, own in sources.items():
        if own & found:
            found.add(target)
    return found
