"""The contract of `CurveSource`. A new format adds a writer to `WRITERS`, and must pass it."""

import io
import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from ablate.errors import InputError
from ablate.logs.choice import curve_of
from ablate.logs.curves import Wanted
from ablate.logs.events import EventsSource
from ablate.logs.formats import FORMATS, format_of
from ablate.logs.mlflow import MlflowSource
from ablate.logs.tables import CsvSource, JsonLinesSource, JsonSource
from ablate.logs.text import TextSource
from ablate.training.scripts.metrics import FunctionSource
from tests.support.tracking import client_for, start_database

POINTS = [(10, 0.875), (20, 0.625), (30, 0.375)]
WANTED = Wanted("loss")


class Appending:
    """Writes a log in which each point is a record after the last."""

    head = b""

    def __init__(self, folder):
        self.path = folder / self.name

    def content(self, points):
        return self.head + b"".join(self.record(*point) for point in points)

    def write(self, points):
        self.path.write_bytes(self.content(points))

    @contextmanager
    def half_written(self, points):
        """Hold the log as it is just before the end of the last of `points` is written."""
        self.path.write_bytes(self.content(points)[:-3])
        yield
        self.write(points)


class Text(Appending):
    name, source = "train.log", TextSource

    def record(self, step, loss):
        return f"\N{BLACK RIGHT-POINTING TRIANGLE} step {step} loss {loss}\r\n".encode()


class Csv(Appending):
    name, source, head = "metrics.csv", CsvSource, b"step,loss\n"

    def record(self, step, loss):
        return f"{step},{loss}\n".encode()


class CsvWithNotes(Csv):
    head = b"step,loss,note\n"

    def record(self, step, loss):
        return f'{step},{loss},"two\nlines"\n'.encode()


class JsonLines(Appending):
    name, source = "log.jsonl", JsonLinesSource

    def record(self, step, loss):
        return json.dumps({"step": step, "loss": loss}).encode() + b"\n"


class TrainerState(Appending):
    name, source = "trainer_state.json", JsonSource

    def content(self, points):
        history = [{"step": step, "loss": loss} for step, loss in points]
        return json.dumps({"log_history": history}, indent=2).encode()


class Function(Appending):
    name, source = "function.jsonl", FunctionSource

    def record(self, step, loss):
        return json.dumps({"step": step, "metrics": {"loss": loss}}).encode() + b"\n"


class Events(Appending):
    name, source = "events.out.tfevents.0", EventsSource

    def record(self, step, loss):
        pytest.importorskip("tensorboard")
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(step=step, summary={"value": [{"tag": "loss", "simple_value": loss}]})
        RecordWriter(file := io.BytesIO()).write(event.SerializeToString())
        return file.getvalue()


class Mlflow:
    source = MlflowSource

    def __init__(self, folder):
        self.path, self.run = folder / "mlflow.db", None

    def write(self, points):
        start_database(self.path)
        client = client_for(self.path.parent)
        self.run = self.run or client.create_run("0").info.run_id
        for step, loss in points[len(client.get_metric_history(self.run, "loss")) :]:
            client.log_metric(self.run, "loss", loss, step=step)

    @contextmanager
    def half_written(self, points):
        self.write(points[:-1])
        with closing(sqlite3.connect(self.path)) as database, database:  # commits at its end
            database.execute(
                "INSERT INTO metrics (run_uuid, key, step, value, is_nan, timestamp) "
                "SELECT run_uuid, key, ?, ?, 0, max(timestamp) + 1 FROM metrics",
                points[-1],
            )
            yield


WRITERS = [Text, Csv, CsvWithNotes, JsonLines, TrainerState, Function, Events, Mlflow]


@pytest.fixture(params=WRITERS)
def writer(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture
def source(writer):
    return writer.source([writer.path], WANTED)


def points_of(logs):
    found = [curve_of([log], WANTED) for log in logs if log.series]
    assert not any(curve.notices for curve in found)
    return [(row["step"], row["loss"]) for curve in found for row in curve.rows]


def test_every_format_is_held_to_the_contract_and_is_found(tmp_path):
    assert {each.source for each in WRITERS} == {*FORMATS, FunctionSource}
    for writer in (each(tmp_path) for each in WRITERS if each.source in FORMATS):
        writer.path.touch()
        assert format_of(writer.path, WANTED) is writer.source


def test_a_log_that_has_not_begun_has_nothing_and_is_not_created(source, tmp_path):
    assert not source.poll()
    assert points_of(source.logs()) == []
    with pytest.raises(OSError):
        source.read()
    assert not list(tmp_path.iterdir())


def test_each_poll_of_a_growing_log_adds_its_new_points(writer, source):
    for count in (1, 2, 3):
        writer.write(POINTS[:count])
        assert source.poll()
        assert points_of(source.logs()) == POINTS[:count]


def test_a_poll_with_nothing_new_changes_nothing(writer, source):
    writer.write(POINTS)
    before = {path: path.read_bytes() for path in writer.path.parent.iterdir()}
    assert source.poll()
    assert not source.poll()
    assert not source.poll(is_finished=True)
    assert points_of(source.logs()) == POINTS
    assert {path: path.read_bytes() for path in writer.path.parent.iterdir()} == before


def test_a_half_written_record_waits_for_its_end(writer, source):
    writer.write(POINTS[:2])
    source.poll()
    with writer.half_written(POINTS):
        assert not source.poll()
        assert points_of(source.logs()) == POINTS[:2]
    assert source.poll()
    assert points_of(source.logs()) == POINTS


def test_polling_in_pieces_equals_reading_at_once(writer, source):
    for count in (2, 3):
        with writer.half_written(POINTS[:count]):
            source.poll()
    assert points_of(source.read()) == points_of(writer.source([writer.path], WANTED).read())
    assert points_of(source.logs()) == POINTS


@pytest.mark.parametrize("kind", [each for each in WRITERS if issubclass(each, Appending)])
def test_a_file_cut_at_any_byte_never_gives_a_false_point(kind, tmp_path):
    writer = kind(tmp_path)
    source, content = writer.source([writer.path], WANTED), writer.content(POINTS)
    for size in range(len(content) + 1):
        writer.path.write_bytes(content[:size])
        source.poll()
        seen = points_of(source.logs())
        assert seen == POINTS[: len(seen)]
    assert points_of(source.read()) == POINTS


def test_a_file_past_the_limit_is_refused(writer, source, monkeypatch):
    writer.write(POINTS)
    monkeypatch.setattr(writer.source, "max_bytes", 10)
    with pytest.raises(InputError, match="the limit for such a log"):
        source.poll()
