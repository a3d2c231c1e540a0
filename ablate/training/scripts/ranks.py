"""Hearing a run's ranks, and judging whether one has died."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ablate.training.scripts.pipes import Pipes, Reader, by_entry, by_line
from ablate.training.scripts.process import Party
from ablate.training.watch.ranks import DOOR, LINES, NEWS

Tell = Callable[..., None]  # takes the kind of an event and its fields, all of which JSON can hold

GRACE_SECONDS = 10.0  # after a rank's death, for its launcher to end the others or restart it
_LINGERING_SECONDS = 30.0  # for the other ranks to end after the command and rank 0 have
_SAVING_SECONDS = 5.0  # the same for a run that was asked to stop
_ECHO_SECONDS = 0.1  # The others may raise an error over a rank before it is seen to be gone.


def open_door(place: Path, node: int, pipes: Pipes, tell: Tell) -> None:
    """Listen for the ranks that start on this machine, and `tell` what they print and do."""

    def admit(start: str, number: int, process: int, command: str, is_copy: bool) -> None:
        key, stream = f"{node}:{start}", str(number) if number or is_copy else ""
        tell("began", key, number, node, process, command)
        tell("lines", stream, "")
        news, lines = (os.open(start + end, os.O_RDONLY | os.O_NONBLOCK) for end in (NEWS, LINES))
        told = by_entry(lambda kind, *fields: tell(kind, key, *fields))
        pipes.add(news, told, closed=partial(tell, "gone", key))
        pipes.add(lines, as_stream(stream, tell))

    def answer(kind: str, *fields: Any) -> None:
        if kind == "came":
            admit(*fields)
        else:
            tell(kind, node, *fields)

    os.mkfifo(place / DOOR)
    pipes.add(os.open(place / DOOR, os.O_RDWR), by_entry(answer))


def as_stream(stream: str, tell: Tell) -> Reader:
    """Return a reader of a pipe that tells its lines as those of a stream."""
    return by_line(lambda lines: tell("lines", stream, lines.decode("latin-1")))


@dataclass
class Rank:
    """One process that is or was a rank."""

    number: int
    node: int
    process: int
    command: str
    began_at: float = field(default_factory=time.monotonic)
    size: int | None = None  # of the group, once it has set out to join one
    fault: str = ""
    failed_at: float = math.inf
    has_ended: bool = False  # as a Python does that is not killed
    is_dismissed: bool = False  # by another of the run's processes, as at a time limit
    is_gone: bool = False

    def restarts(self, dead: "Rank") -> bool:
        """Whether this takes the place of a rank that died. One that never joined was a helper."""
        is_same = dead.size is None or self.command == dead.command
        return self.number == dead.number and self.began_at > dead.began_at and is_same


class Ranks(Party):
    """What is known of a run's ranks, on all its nodes."""

    def __init__(self, nodes: int = 1) -> None:
        self._nodes = nodes
        self._ranks: dict[str, Rank] = {}
        self._dead: list[Rank] = []  # those that no other process has restarted
        self._is_stopping = False
        self._waits_until = math.inf
        self.is_split = False  # whether the nodes have formed groups of their own

    @property
    def have_joined(self) -> bool:
        return any(rank.size for rank in self._ranks.values())

    def tell(self, kind: str, *fields: Any) -> None:
        """Take in an event that `open_door` has told."""
        if kind == "began":
            self._ranks[fields[0]] = rank = Rank(*fields[1:])
            self._dead = [each for each in self._dead if not rank.restarts(each)]
        elif kind == "dismissed":
            for rank in self._living():
                rank.is_dismissed |= (rank.node, rank.process) == fields and not rank.fault
        else:
            self._note(self._ranks[fields[0]], kind, *fields[1:])

    def _note(self, rank: Rank, kind: str, *fields: Any) -> None:
        now = time.monotonic()
        if kind == "joined":
            (rank.size,) = fields
            self.is_split |= self._nodes > 1 and self._is_out_of_place(rank)
        elif kind == "failed" and not (rank.fault or rank.is_dismissed):
            (rank.fault,), rank.failed_at = fields, now
        elif kind == "ended":
            rank.has_ended = True
        elif kind == "gone":
            rank.is_gone = True
            if not (rank.has_ended or rank.fault or rank.is_dismissed):
                rank.failed_at = now - _ECHO_SECONDS
            is_replaced = any(other.restarts(rank) for other in self._ranks.values())
            self._dead += [rank] * (rank.failed_at < math.inf and not is_replaced)

    def first_dead(self) -> Rank | None:
        """Return the rank whose death came first, and so explains those of the others."""
        dying = [rank for rank in self._living() if rank.fault and self._dead]
        return min([*self._dead, *dying], key=lambda rank: rank.failed_at, default=None)

    def is_at_work(self) -> bool:
        now, living = time.monotonic(), self._living()
        if not self._is_stopping and any(rank.number == 0 and rank.size for rank in living):
            return True
        patience = _SAVING_SECONDS if self._is_stopping else _LINGERING_SECONDS
        self._waits_until = min(self._waits_until, now + patience)
        return bool(living) and now < self._waits_until

    def has_failed(self) -> bool:
        if not (dead := self.first_dead()):
            return self.is_split
        long_ago = time.monotonic() - GRACE_SECONDS
        return any(max(dead.failed_at, rank.began_at) < long_ago for rank in self._living())

    def ask_to_stop(self) -> None:
        self._is_stopping = True  # Their launcher passes the signal on.

    def _living(self) -> list[Rank]:
        return [rank for rank in self._ranks.values() if not rank.is_gone]

    def _is_out_of_place(self, rank: Rank) -> bool:
        """Whether a rank's group has no room for it, or has had that rank on another node."""
        twins = (each for each in self._living() if each.size and each.number == rank.number)
        is_too_small = 0 < (rank.size or 0) < max(self._nodes, rank.number + 1)
        return is_too_small or any(each.node != rank.node for each in twins)
