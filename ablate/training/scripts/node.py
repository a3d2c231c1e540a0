"""Running a run's command on one machine. Slurm runs this module on each further node.

There it reads its `Order` from one line of input, and prints its events as lines of JSON. The end
of its input asks it to stop.
"""

import json
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ablate.config.options import VISIBLE
from ablate.training.scripts import process
from ablate.training.scripts.call import CALL
from ablate.training.scripts.pipes import Pipes
from ablate.training.scripts.ranks import Ranks, Tell, as_stream, open_door
from ablate.training.watch.ranks import MEETING
from ablate.training.watch.script import SETTINGS

_OF_THE_NODE = ("SLURMD_NODENAME", "HOSTNAME", "TMPDIR")
SAVING_SECONDS = 8.0  # A launcher gives a run that it stops a little longer.


class Order(NamedTuple):
    """What each node of a run is to do. It may hold secrets."""

    words: list[str]
    folder: str
    env: dict[str, str]
    label: str
    port: int
    nodes: int
    address: str  # of the first node, if there are several


@contextmanager
def meeting_place() -> Iterator[Path]:
    """Yield a private folder on this machine's own disk, for named pipes."""
    local = "/tmp" if os.access("/tmp", os.W_OK) else None
    # Nothing in a folder with this ending counts as a run's input.
    with TemporaryDirectory(".lock", "ablate-", local, ignore_cleanup_errors=True) as place:
        yield Path(place)


def run_here(
    order: Order,
    node: int,
    place: Path,
    pipes: Pipes,
    *,
    tell: Tell,
    should_stop: Callable[[], bool],
    others: Sequence[process.Party],
) -> int | None:
    """Run the command as `process.run` does, and `tell` what it and its ranks print and do."""
    meeting = {"place": str(place), "node": node}
    meeting |= {name: getattr(order, name) for name in ("port", "nodes", "address")}
    env = order.env | {MEETING: json.dumps(meeting)}
    if order.nodes > 1:
        env |= dict.fromkeys(("NODE_RANK", "PET_NODE_RANK", "SLURM_NODEID"), str(node))
    has_ranks = False

    def note(kind: str, *fields: Any) -> None:
        nonlocal has_ranks
        has_ranks |= kind == "began"
        tell(kind, *fields)

    open_door(place, node, pipes, note)
    try:
        return process.run(
            order.words,
            Path(order.folder),
            env,
            pipes,
            label=order.label,
            hear=as_stream(f"-node{node}" if node else "", tell),
            should_stop=should_stop,
            others=others,
        )
    finally:
        if has_ranks:  # torchrun starts each in a session of its own.
            process.end_strays(MEETING, env[MEETING])


def _has_hung_up() -> bool:
    """Whether the first node has closed our input. From then on, this process's time is limited."""
    is_closed = bool(select.select([sys.stdin], [], [], 0)[0])
    if is_closed and not signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
        signal.setitimer(signal.ITIMER_REAL, SAVING_SECONDS)
    return is_closed


def _as_here(env: dict[str, str], journal: Path) -> dict[str, str]:
    """Return the first node's variables, changed to fit this one."""
    env = env | {name: os.environ[name] for name in _OF_THE_NODE if name in os.environ}
    if VISIBLE in env and VISIBLE in os.environ:
        env[VISIBLE] = ",".join(os.environ[VISIBLE].split(",")[: env[VISIBLE].count(",") + 1])
    # A shared disk may lose lines that several machines add to one file.
    env[SETTINGS] = json.dumps(json.loads(env[SETTINGS]) | {"journal": str(journal)})
    if CALL in env:  # Only the first rank speaks for a function.
        env[CALL] = json.dumps(json.loads(env[CALL]) | {"record": os.devnull})
    return env


def main(node: int) -> None:
    # Slurm signals every process of a job. The first node hears it too, and says when to stop.
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    order, ranks = Order(*json.loads(sys.stdin.readline())), Ranks()

    def tell(kind: str, *fields: Any) -> None:
        if kind not in ("lines", "journal", "exit"):
            ranks.tell(kind, *fields)
        print(json.dumps([kind, *fields]), flush=True)

    with meeting_place() as place:
        (journal := place / "journal").touch()
        order = order._replace(env=_as_here(order.env, journal))
        with Pipes() as pipes:
            code = run_here(
                order, node, place, pipes, tell=tell, should_stop=_has_hung_up, others=[ranks]
            )
        tell("journal", journal.read_text("utf-8", "replace"))
    tell("exit", code)


if __name__ == "__main__":
    main(int(sys.argv[1]))
