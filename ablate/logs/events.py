"""The source for TensorBoard's event files.

The `tensorboard` package decodes each event. Its own loader is not used: it imports TensorFlow
where that is installed, and elsewhere sums every byte of every image in Python.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from ablate.errors import InputError, install_command
from ablate.logs.curves import EVENTS, MIB, CurveSource, Log, Points, Series, Wanted
from ablate.logs.names import SPLITS, fold

# Each attempt at a run gets such a folder, from Lightning, PyTorch or Keras's tutorials.
ATTEMPT = re.compile(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-.*|\d{8}-\d{6}")
_FRAME = struct.Struct("<QI")  # a record's length, and a checksum of that
_CHECKSUM_BYTES = 4
_LARGEST_SCALARS = 2**20  # A longer record is an image, a graph or a sound.
_TENSOR_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # by TensorFlow's number for the type

Written = list[tuple[float, int, float]]  # the time, the step and the value


class EventsSource(CurveSource):
    """The scalars in a run's TensorBoard event files."""

    max_bytes = 16 * 1024 * MIB  # Images make up most of such a file, and are stepped over.
    is_binary = joins_files = True

    def __init__(self, files: Sequence[Path], wanted: Wanted) -> None:
        super().__init__(sorted(files), wanted)
        self._scalars: dict[Path, dict[str, Written]] = {p: defaultdict(list) for p in self.files}
        self._offsets = {path: wanted.earlier_bytes(path) for path in files}  # of the next records
        self._purges: dict[Path, list[tuple[float, int]]] = defaultdict(list)  # time and step
        self._cut_off: set[Path] = set()

    @classmethod
    def owns_name(cls, path: Path) -> bool:
        is_marker = path.name.endswith((".profile-empty", ".sagemaker-uploaded"))
        return "tfevents" in path.name and not is_marker

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        try:
            from google.protobuf.message import DecodeError
            from tensorboard.compat.proto.event_pb2 import Event
        except ImportError:
            raise InputError(f"reading it needs `{install_command('tensorboard')}`.") from None
        start = end = self._offsets[path]
        size, scalars = path.stat().st_size, self._scalars[path]
        try:
            for record, after in _records(path, start, size):
                event, end = Event.FromString(record), after
                entries = event.summary.value[:]  # A list is quicker to go through.
                if not entries and event.session_log.status == event.session_log.START:
                    self._purges[path.parent].append((event.wall_time, event.step))  # `purge_step`
                for entry in entries:
                    if (value := entry.simple_value or _scalar(entry)) is not None:
                        scalars[entry.tag].append((event.wall_time, event.step, value))
        except (DecodeError, struct.error):
            raise InputError("it is damaged, or is no event file. Copy it again.") from None
        finally:
            self._offsets[path] = end
        if is_finished and end < size:
            self._cut_off.add(path)
        return end > start

    def logs(self) -> list[Log]:
        """Return one log for each log folder, with the sub-folders that belong to it."""
        runs: dict[Path, dict[tuple[str, str], Written]] = defaultdict(lambda: defaultdict(list))
        files: dict[Path, dict[Path, None]] = defaultdict(dict)
        for path, scalars in self._scalars.items():
            folder = path.parent.name
            for tag, written in scalars.items():
                part = folder.removeprefix(f"{tag.replace('/', '_')}_")  # as `add_scalars` has it
                if part != folder and len(scalars) == 1:
                    home, key = path.parent.parent, (f"{tag}/{part}", "")
                elif fold(folder) in SPLITS:
                    home, key = path.parent.parent, (tag, folder)
                else:
                    home, key = path.parent, (tag, "")
                for time, step in self._purges[path.parent]:
                    written = [each for each in written if each[0] >= time or each[1] < step]
                home = home.parent if ATTEMPT.fullmatch(home.name) else home
                runs[home][key] += written
                files[home][path] = None
        notice = "The last event is cut off, and is left out."
        return [
            Log(EVENTS, [*paths], _series(runs[home]), [notice for _ in self._cut_off & {*paths}])
            for home, paths in files.items()
        ]


def _records(path: Path, offset: int, size: int) -> Iterator[tuple[bytes, int]]:
    """Yield (data, end offset) for each complete TFRecord between bytes `offset` and `size`.

    The data is empty for a record that is too long to hold scalars.
    """
    checksums: dict[int, int] = {}
    with path.open("rb") as file:
        file.seek(offset)
        while offset + _FRAME.size <= size:
            length, checksum = _FRAME.unpack(file.read(_FRAME.size))
            if length > 2**32 or checksums.setdefault(length, checksum) != checksum:
                raise struct.error
            offset += _FRAME.size + length + _CHECKSUM_BYTES
            if offset > size:
                return
            if length > _LARGEST_SCALARS:
                yield b"", file.seek(offset)
            else:
                yield file.read(length + _CHECKSUM_BYTES)[:length], offset


def _series(written: dict[tuple[str, str], Written]) -> list[Series]:
    series = []
    for (tag, split), events in ((key, events) for key, events in written.items() if events):
        _, steps, values = zip(*sorted(events, key=itemgetter(0)), strict=True)
        counts_epochs = bool(split) and tag.startswith("epoch_")  # Keras
        points = Points.of(values, None, steps) if counts_epochs else Points.of(values, steps)
        series.append(Series(tag, points, split.lower()))
    return series


def _scalar(entry: Any) -> float | None:
    kind = entry.WhichOneof("value")
    if kind == "simple_value":
        return float(entry.simple_value)
    tensor = entry.tensor
    if kind != "tensor" or tensor.tensor_shape.dim or tensor.dtype not in _TENSOR_FORMATS:
        return None
    if entry.metadata.plugin_data.plugin_name not in ("", "scalars"):
        return None
    if tensor.tensor_content:
        return float(struct.unpack(_TENSOR_FORMATS[tensor.dtype], tensor.tensor_content)[0])
    return float([*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val, 0][0])
