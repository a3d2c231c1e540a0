"""Running a script on all the nodes of its run, with a port of its own, and keeping its output."""

import json
import math
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, Self

from ablate.config.options import VISIBLE
from ablate.config.secrets import redact
from ablate.errors import InputError
from ablate.runs.files import writing
from ablate.runs.signals import describe_exit
from ablate.training.project.uses import JOURNAL, read_journal
from ablate.training.scripts import node, process
from ablate.training.scripts.call import CALL
from ablate.training.scripts.pipes import Pipes, by_entry
from ablate.training.scripts.ports import reserved_port
from ablate.training.scripts.ranks import Rank, Ranks, Tell, as_stream
from ablate.training.scripts.settings import PORT, ScriptConfig
from ablate.training.scripts.streams import log_of, other_logs
from ablate.training.scripts.workspace import ScriptRun

# The variables of the step that we are in, which would shape the one that we start.
_OF_THIS_STEP = re.compile(rf"SLURM_(?!CONF|JOB_?ID$|CLUSTERS|JWT).*|SRUN_.*|PMIX?_.*|{VISIBLE}")
_SIGNAL_SECONDS = 2.0  # A node may end on Slurm's signal just before we hear of it.
_APART = (
    "its {} nodes did not join in one group, so each would train alone. Start it with torchrun, "
    "or give Lightning num_nodes=${{nodes}}."
)


def follow(
    job: ScriptRun,
    words: list[str],
    folder: Path,
    env: dict[str, str],
    *,
    hear: Callable[[bytes], None],
    should_stop: Callable[[], bool],
) -> int:
    """Run the command `words` in `folder`, and pass its own and rank 0's lines to `hear`.

    Other ranks have their own logs. Return the exit code, or minus the number of the signal that
    killed it. If a rank or another node has died, the code is not 0, and `hear` is told the cause.
    """
    run, ranks = job.folder.path, Ranks(job.config.nodes)
    for log in () if log_of(run, "").exists() else other_logs(run):  # of a forgotten attempt
        log.unlink()
        process.cut_out(log).unlink(missing_ok=True)

    def tell(kind: str, *fields: Any) -> None:
        if kind == "journal":
            with (run / JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write(*fields)
        elif kind != "lines":
            ranks.tell(kind, *fields)
        elif stream := fields[0]:
            with writing(log := log_of(run, stream)):
                process.append(log, redact(fields[1].encode("latin-1"), job.secrets))
        else:
            hear(fields[1].encode("latin-1"))

    with (
        reserved_port() as port,
        node.meeting_place() as place,
        Pipes() as pipes,
        ExitStack() as stack,
    ):
        order = _order(job, words, folder, env, port)
        others = [
            stack.enter_context(_Node(at, order, pipes, tell)) for at in range(1, order.nodes)
        ]
        code = node.run_here(
            order, 0, place, pipes, tell=tell, should_stop=should_stop, others=[ranks, *others]
        )
        # From here on, ranks and nodes die because we end them.
        dead, failed = ranks.first_dead(), [each for each in others if each.code]
    if should_stop():
        return code or 0
    if ranks.is_split or (order.nodes > 1 and code == 0 and _trained_alone(run, ranks)):
        cause = f"Error: {_APART.format(order.nodes)}"
    elif dead:
        cause = _death_of(dead, run)
    elif failed:
        cause = _failure_of(failed[0], run)
    else:
        return code or 0
    hear(f"{cause}\n".encode(errors="replace"))
    return code or 1


def _order(
    job: ScriptRun, words: list[str], folder: Path, env: dict[str, str], port: int
) -> node.Order:
    """Return the command with the run's port in it, and the variables by which ranks meet."""
    config = job.config
    address = _own_address() if config.nodes > 1 else ""
    ours = _variables(config, address)
    env = env | {name: value for name, value in ours.items() if name not in config.env}
    if CALL in env:  # A function gets a number.
        env[CALL] = env[CALL].replace(json.dumps(PORT), PORT)
    words = [word.replace(PORT, str(port)) for word in words]
    for name in {*ours, *config.env, CALL} & env.keys():
        env[name] = env[name].replace(PORT, str(port))
    return node.Order(words, str(folder), env, job.spec.label, port, config.nodes, address)


def _variables(config: ScriptConfig, address: str) -> dict[str, str]:
    """Return what tells torch and its launchers of the run. torchrun reads options as `PET_*`."""
    variables = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), PORT)
    if config.gpus_per_run:
        variables["PET_NPROC_PER_NODE"] = str(config.gpus_per_run // config.nodes)
    if config.nodes > 1:
        variables |= dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), address)
        variables |= dict.fromkeys(("PET_NNODES", "SLURM_NNODES"), str(config.nodes))
        variables["PET_RDZV_ENDPOINT"] = f"{address}:{PORT}"
    return variables


def _own_address() -> str:
    """Return the address by which Slurm reaches this node. Its name may be only an alias."""
    if not (name := os.environ.get("SLURMD_NODENAME")):
        raise InputError("A run on several nodes needs Slurm. Add launcher=slurm.")
    shown = subprocess.run(["scontrol", "show", "node", name], capture_output=True, text=True)
    found = re.search(r"\bNodeAddr=(\S+)", shown.stdout)
    return found[1] if found else socket.gethostname()


def _trained_alone(run: Path, ranks: Ranks) -> bool:
    """Whether torch trained without a group. Other libraries' groups cannot be seen."""
    journal = read_journal((run / JOURNAL).read_text("utf-8", "replace"))
    return bool(journal.trainable_parameters) and not ranks.have_joined


def _death_of(rank: Rank, run: Path) -> str:
    if not rank.fault:
        return f"Error: rank {rank.number} was killed, as for lack of memory, or crashed."
    traceback = _traceback(log_of(run, str(rank.number))) if rank.number else []
    return "\n".join([*traceback, f"{rank.fault} (rank {rank.number})"])


def _failure_of(other: "_Node", run: Path) -> str:
    log = log_of(run, f"-node{other.number}")
    said = "".join(f": {line}" for line in process.last_lines(log)[-1:])
    ending = f"Error: on node {other.number} it {describe_exit(other.code or 0)}{said}"
    return "\n".join([*_traceback(log), ending])


def _traceback(log: Path) -> list[str]:
    """Return the traceback at the end of a log, without the scores that may come before it."""
    lines = process.last_lines(log)
    return list(dropwhile(lambda line: "Traceback (" not in line and 'File "' not in line, lines))


class _Node(process.Party):
    """A further node of the run, on which `srun` has started the module `node`."""

    def __init__(self, number: int, order: node.Order, pipes: Pipes, tell: Tell) -> None:
        self.number, self._pipes, self._tell = number, pipes, tell
        self.code: int | None = None
        self._ended_at = math.inf
        cpus = os.environ.get("SLURM_CPUS_PER_TASK", "1")
        step = ["--overlap", "--nodes=1", "--ntasks=1", f"--relative={number}", f"-c{cpus}"]
        program = [sys.executable, "-P", "-m", node.__name__, str(number)]
        env = {k: value for k, value in os.environ.items() if not _OF_THIS_STEP.fullmatch(k)}
        events = pipes.new(by_entry(self._hear), closed=partial(self._end, None))
        errors = pipes.new(as_stream(f"-node{number}", tell))
        words = ["srun", "--quiet", "--export=ALL", *step, *program]
        self._srun = process.start(words, Path(order.folder), env, subprocess.PIPE, events, errors)
        assert self._srun.stdin
        self._orders = self._srun.stdin
        with suppress(BrokenPipeError):  # Its log says why.
            self._orders.write(f"{json.dumps(order)}\n".encode())
            self._orders.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_stop()
        deadline = time.monotonic() + node.SAVING_SECONDS + _SIGNAL_SECONDS
        while self._srun.poll() is None and time.monotonic() < deadline:
            self._pipes.read(0.02)
        self._srun.terminate()  # It then kills its step.
        self._srun.wait()

    def is_at_work(self) -> bool:
        return self.code is None

    def has_failed(self) -> bool:
        return bool(self.code) and time.monotonic() > self._ended_at + _SIGNAL_SECONDS

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self._orders.close()

    def _hear(self, kind: str, *fields: Any) -> None:
        if kind == "exit":
            self._end(*fields)
        else:
            self._tell(kind, *fields)

    def _end(self, code: int | None) -> None:
        if self.code is None:
            self.code, self._ended_at = 1 if code is None else code, time.monotonic()
