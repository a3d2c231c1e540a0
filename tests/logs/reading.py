"""Reading made-up logs, for the tests of this folder."""

from ablate.logs import PrintedLines
from ablate.logs.choice import curve_of
from ablate.logs.curves import Wanted
from ablate.logs.formats import read_logs
from ablate.logs.stream import Lines


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(folder, metric, files=(), printed="", **options):
    """Return the curve of a run that wrote `files` into `folder`, and printed `printed`."""
    wanted, lines, stream = Wanted(metric, **options), PrintedLines(options.get("pattern")), Lines()
    for chunk in (printed.encode(), b""):
        lines.feed(stream.take(chunk).decode())
    lines.end()
    write(folder, dict(files))
    paths = [path for path in folder.rglob("*") if path.is_file()] if folder else []
    logs, faults = read_logs(paths, wanted, folder, lines.log(metric))
    return curve_of(logs, wanted, faults)


def read_printed(text, metric, **options):
    return read(None, metric, printed=text, **options)


def values(curve, metric):
    steps, numbers = curve.metrics[metric]
    return dict(zip(steps.tolist(), numbers.tolist(), strict=True))


def events(*scalars):
    """Return an event file of (tag, step, value) in that order. A tag of None is a `purge_step`."""
    from io import BytesIO

    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    file = BytesIO()
    for time, (tag, step, value) in enumerate(scalars):
        summary = {"summary": {"value": [{"tag": tag, "simple_value": value}]}}
        content = summary if tag else {"session_log": {"status": "START"}}
        RecordWriter(file).write(Event(wall_time=time, step=step, **content).SerializeToString())
    return file.getvalue()
