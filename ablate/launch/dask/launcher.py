"""The launcher for machines that share no disk with this one. The folders here stay the record."""

import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from ablate.config.options import Dask, Options
from ablate.console import count
from ablate.errors import InputError
from ablate.launch.dask.away import Away, Landed, Lanes
from ablate.launch.dask.hardware import Hardware, Queue, Seed, hardware_of, seed_of
from ablate.launch.dask.host import Host
from ablate.launch.dask.hosts import PATIENCE_SECONDS, Hosts, Lost, Workers
from ablate.launch.dask.messages import Forget, Happened, Stop, Update
from ablate.launch.dask.options import require_usable
from ablate.launch.failures import is_held_back, wind_up
from ablate.launch.launcher import HELD_BACK, INTERRUPTED, Event, Failed, Launcher, Reply, Trained
from ablate.launch.local import LocalLauncher
from ablate.runs.folder import Result, RunFolder
from ablate.runs.manifest import read_manifests
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.runner import CheckMode
from ablate.training.status import status

_BUSY_SECONDS = 1.0  # between tries at a run that another sweep holds
_MOST_LOSSES = 3  # of one run's machine, after which the run is taken to be the cause
_SWITCH_SECONDS = 0.0002


class DaskLauncher(Launcher):
    """Trains on a Dask cluster's workers, each of which has a local launcher of its own."""

    def __init__(self, options: Options, specs: Sequence[RunSpec], stop: StopRequest) -> None:
        """`specs` are the study's runs with their stages, as far as they are known."""
        super().__init__(stop)
        assert isinstance(options.launcher, Dask)
        self._options, self._dask, self._specs = options, options.launcher, specs
        require_usable(self._dask)
        self._known = {spec.run_id: spec for spec in specs}
        self._hosts: Hosts | None = None
        self._while_open = ExitStack()
        self._expected: dict[str, RunSpec] = {}  # by pair: what later waves will train
        self._queue, self._away = Queue(), dict[str, Away]()
        self._waiting: set[str] = set()
        self._busy: list[RunSpec] = []  # held by another sweep ...
        self._retry_at = 0.0  # ... until this time
        self._stopped: set[str] = set()
        self._losses = Counter[str]()
        self._events: list[tuple[RunSpec, Event]] = []
        self._members: dict[Seed, set[str]] = defaultdict(set)  # the ids of each seed's runs
        self._has_finished = False
        self._seen_at: dict[Hardware, float] = {}  # when each kind was last there

    def validate(self, specs: Sequence[RunSpec]) -> None:
        self._expected |= {spec.pair: spec for spec in specs}

    def submit(self, specs: Sequence[RunSpec], *, study: str, fail_fast: bool = False) -> None:
        self._stopped, self._has_finished = set(), False
        self._losses.clear()
        hosts = self._supplied(specs)
        self._known |= {spec.run_id: spec for spec in specs}
        self._members.clear()
        # The manifest also has the runs that `only` leaves out.
        latest = read_manifests(specs[0].results_dir, study)[-1:] if study else []
        for member in (*specs, *(latest[0].members if latest else self._specs)):
            self._members[member.task, member.seed].add(member.run_id)
        kinds = [host.hardware for host in hosts.ready]
        self._seen_at = dict.fromkeys([*kinds, *self._seen_at], time.monotonic())
        self._queue.kinds.clear()
        for spec in {seed_of(spec): spec for spec in specs if not self.stop}.values():
            if fault := self._bind(spec):
                raise InputError(f"{spec.label}: {fault}.")
        self._waiting |= {spec.run_id for spec in specs}
        self._queue.add(spec for spec in specs if not self._fetch(spec, hosts.ready))

    def poll(self) -> list[tuple[RunSpec, Event]]:
        if self._hosts and self._waiting:
            self._start_runs(self._hosts)
            for host, message in self._hosts.messages() if not self._events else ():
                self._follow(self._hosts, host, message)
            self._start_runs(self._hosts)
        events, self._events = self._events, []
        return events

    def cancel(self) -> None:
        self.stop_runs(self._waiting)

    def stop_runs(self, run_ids: Collection[str]) -> None:
        if not (new := self._waiting.intersection(run_ids) - self._stopped):
            return
        self._stopped |= new
        self._queue.add(self._busy)
        self._busy.clear()
        for spec in self._queue.remove(new):
            self._end(spec, INTERRUPTED)
        for host in {self._away[run_id].host for run_id in new & self._away.keys()}:
            host.channel.send(Stop(new & host.runs.keys()))

    def check(self, specs: Sequence[RunSpec], mode: CheckMode) -> Iterator[tuple[RunSpec, Event]]:
        threads = max((spec.config.threads for spec in specs), default=1)
        with LocalLauncher(1, threads, self.stop) as local:
            yield from local.check(specs, "elsewhere" if mode == "here" else mode)

    def workers_for(self, specs: Sequence[RunSpec]) -> int:
        guess = (len(self._dask.hosts) or 1) * (self._options.workers or 1)
        return min(sum(h.slots for h in self._hosts.ready) if self._hosts else guess, len(specs))

    def describe(self, specs: Sequence[RunSpec]) -> str:
        hosts = self._dask.hosts
        if not hosts:
            return f"the cluster at {self._dask.address}"
        return " and ".join(hosts) if len(hosts) < 3 else count(len(hosts), "host")

    def close(self) -> None:
        self._while_open.close()
        self._hosts = None
        while self._away:
            self._away.popitem()[1].release(is_lost=True)

    def connect(self) -> Workers:
        """Return the cluster. It takes a second to import Dask, so nothing else here does."""
        from ablate.launch.dask.cluster import Cluster

        return Cluster(self._dask)

    def _supplied(self, specs: Sequence[RunSpec]) -> Hosts:
        """Return the hosts, once they have been sent what these runs need, and been checked."""
        if not self._hosts:
            _make_room(self._while_open)
            samples = list({spec.pair: spec for spec in self._specs}.values())
            self._hosts = Hosts(self.connect(), self._options, samples)
            self._lanes = Lanes(self._hosts.luggage, self._hosts.report)
            self._while_open.callback(self._lanes.close)
            self._while_open.callback(self._hosts.close)
        pairs = {stage.pair for spec in specs for stage in spec.chain}
        later = [spec for pair, spec in self._expected.items() if pair not in pairs]
        if load := self._hosts.luggage.pack([*specs, *later], _finished_runs(self._specs)):
            self._hosts.supply(load, self.stop)
        return self._hosts

    def _bind(self, spec: RunSpec) -> str:
        """Bind a run's seed to the kind of machine that began it. Say so if there is none such."""
        seed = seed_of(spec)
        for run_id in () if "hardware" in self._dask.may_differ else sorted(self._members[seed]):
            if not (used := hardware_of(RunFolder(spec.results_dir, run_id))):
                continue
            if kind := next((each for each in self._seen_at if each.fits(used)), None):
                self._queue.kinds[seed] = kind
                return ""
            if not (run_id in self._known and status(self._known[run_id]).starts_afresh):
                return (
                    f"its seed began on {used}, which no host has, and a change of hardware could "
                    "pass for an effect. Add such a host, train the seed anew with again=true "
                    f"'only.seeds=[{spec.seed}]', or add 'launcher.may_differ=[hardware]'"
                )
        return ""

    def _fetch(self, spec: RunSpec, hosts: list[Host]) -> bool:
        """Ask for a run that finished after its sweep was killed. Return whether a host has it."""
        for host in (each for each in hosts if spec.run_id in each.finished):
            host.finished.discard(spec.run_id)
            # If its folder here is gone, the user has set it aside to have it trained again.
            if spec.folder.path.exists() and (away := self._claim(spec, host)):
                away.fetch()
                return True
            host.channel.send(Forget(spec.run_id))
        return False

    def _claim(self, spec: RunSpec, host: Host) -> Away | None:
        with ExitStack() as lock:
            if not lock.enter_context(spec.folder.claim(patience=0)):
                return None
            self._away[spec.run_id] = Away(spec, host, lock.pop_all())
        return self._away[spec.run_id]

    def _start_runs(self, hosts: Hosts) -> None:
        """Fill the free slots, a run for each host in turn."""
        now, ready = time.monotonic(), hosts.ready
        if self._busy and now >= self._retry_at:
            self._queue.add(self._busy)
            self._busy.clear()
        self._seen_at |= dict.fromkeys((host.hardware for host in ready), now)
        if gone := [k for k, at in self._seen_at.items() if now - at > PATIENCE_SECONDS]:
            self._give_up(gone)
        free = sorted((host for host in ready if host.free > 0), key=lambda host: -host.free)
        while free := [host for host in free if host.free > 0 and self._start_one(host)]:
            pass

    def _start_one(self, host: Host) -> bool:
        """Deal with the next run that this host may train. Return False if there is none."""
        if not (spec := self._queue.take(host.hardware)):
            return False
        if is_held_back(spec):
            self._end(spec, HELD_BACK)
        elif not (away := self._claim(spec, host)):
            self._busy.append(spec)
            self._retry_at = time.monotonic() + _BUSY_SECONDS
        elif spec.folder.path.exists() and (now := status(spec, spec.folder.read())).is_done:
            self._away.pop(spec.run_id).release()
            self._end(spec, Trained("already done"))
        else:
            if spec.folder.path.exists() and now.starts_afresh:
                spec.folder.set_aside()
            away.train()
        return True

    def _give_up(self, gone: list[Hardware]) -> None:
        """Wait no longer for some kinds of machine. Their seeds go elsewhere, unless begun."""
        self._seen_at = {kind: at for kind, at in self._seen_at.items() if kind not in gone}
        if not self._seen_at:
            raise InputError("No host is left. The same command goes on from what has come back.")
        for spec in self._queue.stranded(self._seen_at):
            if fault := self._bind(spec):
                self._end(spec, Failed(fault, is_refusal=True, is_recorded=True))
            else:
                self._queue.add([spec])

    def _follow(self, hosts: Hosts, host: Host, message: object) -> None:
        match message:
            case Lost():
                for run_id in reversed(host.runs):
                    self._lanes.pass_on(self._away[run_id], None)
            case Happened(run_id, event) if run_id in host.runs and self._is_news(event):
                self._events.append((self._away[run_id].spec, event))
            case Update(run_id) if run_id in host.runs:
                if message.reply:  # Its slot need not wait for the disk here.
                    host.runs[run_id] = 0
                self._lanes.pass_on(self._away[run_id], message)
            case Landed(_, Exception() as error):
                raise error
            case Landed(away, reply) if self._away.get(away.spec.run_id) is away:
                assert not isinstance(reply, Exception)
                del self._away[away.spec.run_id]
                away.release(is_lost=reply is None)
                if reply is None:
                    self._take_back(away.spec)
                    return
                del hosts.losses[host.name]
                host.channel.send(Forget(away.spec.run_id))
                if away.is_fetched and not status(away.spec).is_done:
                    self._requeue(away.spec)
                else:
                    self._conclude(away.spec, reply)

    def _take_back(self, spec: RunSpec) -> None:
        """Have a lost host's run go on elsewhere, from what has come back of it."""
        self._losses[spec.run_id] += 1
        if self._losses[spec.run_id] < _MOST_LOSSES:
            self._requeue(spec)
        else:
            self._conclude(spec, Failed(f"its machine was lost {_MOST_LOSSES} times as it ran"))

    def _requeue(self, spec: RunSpec) -> None:
        if spec.run_id in self._stopped:
            self._end(spec, INTERRUPTED)
        else:
            self._queue.put_back(spec)

    def _conclude(self, spec: RunSpec, reply: Reply) -> None:
        wind_up(spec, reply, is_first=not self._has_finished)
        self._has_finished |= reply == Trained("finished")
        self._end(spec, reply)

    def _end(self, spec: RunSpec, reply: Reply) -> None:
        self._waiting.discard(spec.run_id)
        self._events.append((spec, reply))


def _finished_runs(specs: Iterable[RunSpec]) -> dict[str, Result]:
    """Return the result of one finished run, which is not stale, of each pair that has one."""
    results, tried = dict[str, Result](), set[str]()
    for spec in specs:
        if spec.pair not in tried and spec.folder.path.exists() and (run := status(spec)).is_done:
            tried.add(spec.pair)
            results |= {spec.pair: run.result} if run.result and not run.is_stale else {}
    return results


def _make_room(stack: ExitStack) -> None:
    """Let this process follow thousands of runs, until `stack` is closed."""
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # Each run under way takes a file, for its lock.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(most, 2**16)), most))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (usual, most))
    # After each call to the system, a thread waits this long for one that computes, as MLflow's.
    stack.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(_SWITCH_SECONDS)
