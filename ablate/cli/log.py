"""`ablate log`: print a run's output, and follow it if asked to."""

import codecs
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ablate.cli.output import json_answer
from ablate.cli.status import OPTIONS
from ablate.console import warn
from ablate.errors import InputError
from ablate.launch.slurm import queued
from ablate.runs.files import Damaged
from ablate.runs.folder import OUTPUT, Row, RunFolder
from ablate.runs.sweeps import has_sweep
from ablate.study.request import Request
from ablate.study.swept import read_choice, recalled, stored_run
from ablate.training.runners import parse_settings

_POLL_SECONDS = 0.25
_POLLS_TO_A_QUEUE_CHECK = 20
_KNOWN_BYTES = 256  # of what was last read, by which it is found again in a log that was cut


def show_log(*arguments: str) -> None:
    """Print a run's output, as `ablate log` does.

    Args:
        *arguments: The command's arguments: the start of a run's id, or `only.*` options that
            leave one run. With `follow=true`, it returns once the run has ended.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> folder = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> ablate.show_log(folder.name)
        step 2: ...
    """
    with json_answer(arguments) as answer:
        request = read_choice(arguments, [*OPTIONS, "follow"])
        options, folder = request.options, _find(request)
        if options.format == "json":
            parts: list[str] = []
            _copy(folder, parts.append, follows=options.follow)
            answer |= {"id": folder.run_id, "text": "".join(parts)}
            return
        try:
            _copy(folder, _write, follows=options.follow)
        except BrokenPipeError:  # as from `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


main = show_log


def _find(request: Request) -> RunFolder:
    if folder := stored_run(request):  # Its study need not be planned, nor even be here.
        return folder
    with recalled(request) as study:
        return study.plan().the_run().folder


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _copy(folder: RunFolder, write: Callable[[str], None], *, follows: bool) -> None:
    """Pass the run's output to `write`, and with `follows` go on until it has ended."""
    tail, evaluations, polls = _Tail(folder / OUTPUT), _Evaluations(folder), 0
    is_queued = False
    while True:
        if follows and polls % _POLLS_TO_A_QUEUE_CHECK == 0:
            is_queued = folder.run_id in queued(folder.results_dir)
        # This is asked first, so that the last words of a run that ends now are not missed.
        goes_on = follows and _goes_on(folder, is_queued=is_queued)
        if text := evaluations.new() + tail.new():
            write(text)
        if not goes_on:
            break
        polls += 1
        time.sleep(_POLL_SECONDS)
    if not (result := folder.read().result):
        if follows:
            raise InputError(f"{folder.run_id} has not begun, and no sweep is about to start it.")
        warn(f"{folder.run_id} has not begun. With follow=true, this waits for it.")
    elif result.state == "failed":
        warn(f"{folder.run_id} failed: {result.error}")
    if others := sorted(set(folder.path.glob("output*.log")) - {folder / OUTPUT}):
        warn(f"Its other ranks wrote {', '.join(each.name for each in others)}, in {folder.path}")


def _goes_on(folder: RunFolder, *, is_queued: bool) -> bool:
    """Return whether the run is being trained, or has yet to begin in a sweep that is under way."""
    if (folder / "result.json").exists():
        return folder.is_claimed()
    return not folder.is_stopped and (is_queued or has_sweep(folder.results_dir))


class _Tail:
    """Reads a log as it grows. It may lose its middle to its cap, or be begun anew."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._last = path, 0, b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def new(self) -> str:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._last))
            if file.read(len(self._last)) != self._last:
                file.seek(0)
                place = file.read().rfind(self._last)
                file.seek(0 if place < 0 else place + len(self._last))
            content = file.read()
            self._offset = file.tell()
            self._last = (self._last + content)[-min(_KNOWN_BYTES, self._offset) :]
            self._last *= bool(self._offset)
            return self._decoder.decode(content)
        return ""


class _Evaluations:
    """Gives the evaluations of a run of our own loop as lines. A script prints its own."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._step = folder, -1.0
        self._signature: object = None

    def new(self) -> str:
        if (signature := self._folder.signature()) == self._signature:
            return ""
        self._signature = signature
        try:
            if not self._folder.read_config(parse_settings).has_network:
                return ""
        except Damaged:
            return ""
        result, rows, _ = self._folder.read()
        new = [row for row in rows if row["step"] > self._step]
        self._step = new[-1]["step"] if new else self._step
        return "".join(_line(row, result.unit if result else "step") for row in new)


def _line(row: Row, unit: str) -> str:
    values = ", ".join(f"{name} {value:.6g}" for name, value in row.items() if name != "step")
    return f"{unit} {row['step']}: {values}\n"
