"""TensorBoard's event files.

The `tensorboard` package decodes each event. Its own loader is not used: it imports TensorFlow
where that is installed, and elsewhere sums every byte of every image in Python.
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ablate.errors import InputError, install_command, naming
from ablate.logs.log import MAX_EVENT_BYTES, Points, Reading, check_size
from ablate.logs.names import SPLITS, fold

WRITER = "TensorBoard events"
_FRAME = struct.Struct("<QI")  # a record's length, and a checksum of that
_CHECKSUM_BYTES = 4
_LARGEST_SCALARS = 2**20  # A longer record is an image, a graph or a sound.
_TENSOR_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # by TensorFlow's number for the type

Written = list[tuple[float, int, float]]  # the time, the step and the value


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith(
        (".profile-empty", ".sagemaker-uploaded")
    )


def read_events(paths: Collection[Path]) -> list[Reading]:
    """Return one reading for each log folder, with the sub-folders that belong to it."""
    runs: dict[Path, dict[tuple[str, str], Written]] = defaultdict(lambda: defaultdict(list))
    files: dict[Path, list[Path]] = defaultdict(list)
    notices: dict[Path, list[str]] = defaultdict(list)
    for path in sorted(paths):
        with naming(path.name) if len(paths) > 1 else nullcontext():  # The caller names one.
            scalars, is_whole = _scalars(path)
        folder = path.parent.name
        homes = set()
        for tag, written in scalars.items():
            part = folder.removeprefix(f"{tag.replace('/', '_')}_")  # as `add_scalars` names it
            if part != folder and len(scalars) == 1:
                home, key = path.parent.parent, (f"{tag}/{part}", "")
            elif fold(folder) in SPLITS:
                home, key = path.parent.parent, (tag, folder)
            else:
                home, key = path.parent, (tag, "")
            runs[home][key] += written
            homes.add(home)
        for home in homes:
            files[home].append(path)
            notices[home] += [] if is_whole else ["The last event is cut off, and is left out."]
    return [Reading(WRITER, files[home], _series(runs[home]), notices[home]) for home in runs]


def _series(written: dict[tuple[str, str], Written]) -> dict[str, Points]:
    tags = [tag for tag, _ in written]
    series = {}
    for (tag, split), events in written.items():
        _, steps, values = zip(*sorted(events, key=lambda event: event[0]), strict=True)
        name = f"{split}/{tag}" if split and tags.count(tag) > 1 else tag
        counts_epochs = bool(split) and tag.startswith("epoch_")  # Keras
        series[name] = Points.of(values, None, steps) if counts_epochs else Points.of(values, steps)
    return series


def _scalars(path: Path) -> tuple[dict[str, Written], bool]:
    """Return each tag's events, and whether the file ends where a record does."""
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise InputError(f"reading it needs `{install_command('tensorboard')}`.") from None
    check_size(path, MAX_EVENT_BYTES)
    scalars: dict[str, Written] = defaultdict(list)
    try:
        for record in _records(path):
            event = Event.FromString(record)
            for entry in event.summary.value:
                if (value := _scalar(entry)) is not None:
                    scalars[entry.tag].append((event.wall_time, event.step, value))
    except EOFError:
        return scalars, False
    except (DecodeError, struct.error):
        raise InputError("it is damaged, or is no event file. Copy it again.") from None
    return scalars, True


def _records(path: Path) -> Iterator[bytes]:
    left = path.stat().st_size
    checksums: dict[int, int] = {}
    with path.open("rb") as file:
        while left:
            if left < _FRAME.size:
                raise EOFError
            length, checksum = _FRAME.unpack(file.read(_FRAME.size))
            if length > 2**32 or checksums.setdefault(length, checksum) != checksum:
                raise struct.error
            left -= _FRAME.size + length + _CHECKSUM_BYTES
            if left < 0:
                raise EOFError
            if length > _LARGEST_SCALARS:
                file.seek(length + _CHECKSUM_BYTES, 1)
            else:
                yield file.read(length + _CHECKSUM_BYTES)[:length]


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
