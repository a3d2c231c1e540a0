"""A launcher that trains in the caller's own process, for tests."""

import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from ablate.launch.failures import failure, is_held_back, wind_up
from ablate.launch.launcher import HELD_BACK, INTERRUPTED, Event, Launcher, Reply, Trained
from ablate.launch.orders import Action, Order, perform, take_turns
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.runner import CheckMode, Loader
from ablate.training.runners import runner_for


class InProcessLauncher(Launcher):
    """Trains one run in each `poll`. It starts no worker, and so has no isolation or time limit."""

    def __init__(self, stop: StopRequest) -> None:
        super().__init__(stop)
        self._queue: deque[RunSpec] = deque()
        self._stopped: set[str] = set()
        self._has_finished = False

    def submit(self, specs: Sequence[RunSpec], *, study: str, fail_fast: bool = False) -> None:
        self._queue += specs
        self._stopped, self._has_finished = set(), False

    def poll(self) -> list[tuple[RunSpec, Event]]:
        if not self._queue:
            return []
        spec = self._queue.popleft()
        if (is_stopped := spec.run_id in self._stopped) or is_held_back(spec):
            return [(spec, INTERRUPTED if is_stopped else HELD_BACK)]
        events: list[Event] = []
        reply = take_turns(partial(self._turn, spec, "train", events))
        if reply == Trained("busy"):
            self._queue.append(spec)
            return []
        wind_up(spec, reply, is_first=not self._has_finished)
        self._has_finished |= isinstance(reply, Trained)
        return [(spec, event) for event in (*events, reply) if self._is_news(event)]

    def cancel(self) -> None:
        self.stop_runs([spec.run_id for spec in self._queue])

    def stop_runs(self, run_ids: Collection[str]) -> None:
        self._stopped.update(run_ids)

    def check(self, specs: Sequence[RunSpec], mode: CheckMode) -> Iterator[tuple[RunSpec, Event]]:
        for spec in specs:
            events: list[Event] = []
            reply = self._turn(spec, mode, events)
            yield from ((spec, event) for event in (*events, reply) if self._is_news(event))

    def workers_for(self, specs: Sequence[RunSpec]) -> int:
        return 1

    def describe(self, specs: Sequence[RunSpec]) -> str:
        return "1 worker"

    def _turn(self, planned: RunSpec, action: Action, events: list[Event]) -> Reply:
        spec = Order(planned.to_json(), action).spec()  # with nothing read yet, as a worker has it
        with ExitStack() as stack:
            if loader := runner_for(spec).loader(with_probes=action != "train"):
                _unload(spec, loader)
                stack.callback(_unload, spec, loader)
                stack.callback(sys.path_importer_cache.clear)
                for name in ("path", "path_hooks"):  # A variant's own code redirects imports.
                    stack.callback(setattr, sys, name, list(getattr(sys, name)))
                stack.enter_context(loader.watching())
                try:
                    loader.import_code()
                except (Exception, SystemExit) as error:
                    return failure(error, spec)
            return perform(spec, action, events.append, self.stop)


def _unload(spec: RunSpec, loader: Loader) -> None:
    """Drop the user's modules from `sys.modules`, so that the next import sees any edits."""
    for name in loader.modules():
        top = spec.code_dir / name.partition(".")[0]
        if top.is_dir() or top.with_suffix(".py").is_file():
            sys.modules.pop(name, None)
