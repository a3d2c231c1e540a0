"""Each file is written, and read back after scrubbing, by the library that owns its format."""

import gzip
import json
import pickle
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import torch
import yaml
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter

from ablate.runs import scrub as module
from ablate.runs.scrub import holds, scrub

SECRET = "hf_madeUp12345"
STARS = "*" * len(SECRET)
ARGS = {"token": SECRET, "lr": 0.1}


def scrubbed(path, values=(SECRET,)):
    assert holds(path, values)
    scrub([path], values)
    assert not holds(path, values) and SECRET.encode() not in path.read_bytes()
    return path


def test_text_and_pickles_stay_readable(tmp_path):
    for name, dump, load, left in [
        ("args.json", lambda args: json.dumps(args).encode(), json.loads, STARS),
        ("config.yaml", lambda args: yaml.dump(args).encode(), yaml.safe_load, "x" * len(SECRET)),
        ("args.pkl", pickle.dumps, pickle.loads, STARS),
    ]:
        (tmp_path / name).write_bytes(dump(ARGS))
        assert load(scrubbed(tmp_path / name).read_bytes()) == {"token": left, "lr": 0.1}


def test_a_checkpoint_keeps_its_weights(tmp_path):
    weights = torch.arange(1000.0)
    torch.save({"args": ARGS, "weights": weights}, path := tmp_path / "last.pt")
    for mapped in (False, True):
        loaded = torch.load(path if mapped else scrubbed(path), mmap=mapped)
        assert loaded["args"]["token"] == STARS and loaded["weights"].equal(weights)
    assert zipfile.ZipFile(path).testzip() is None


def test_compressed_files_are_looked_into(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", args=np.bytes_(f"{SECRET} " * 9), x=np.arange(5))
    with np.load(scrubbed(tmp_path / "a.npz")) as loaded:
        assert loaded["args"] == f"{STARS} ".encode() * 9 and loaded["x"].sum() == 10
    (tmp_path / "log.gz").write_bytes(gzip.compress(f"{SECRET} {SECRET}".encode()))
    assert (
        gzip.decompress(scrubbed(tmp_path / "log.gz").read_bytes()).decode().split() == [STARS] * 2
    )


def test_tensorboard_reads_on_past_a_scrubbed_record(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("args", SECRET)
        writer.add_scalar("loss", 0.5, 1)
    events = LegacyEventFileLoader(str(scrubbed(next(tmp_path.iterdir())))).Load()
    text, loss = (value for event in events for value in event.summary.value)
    assert text.tensor.string_val == [STARS.encode()] and loss.simple_value == 0.5


def test_a_database_stays_sound(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "mlflow.db")) as database, database:
        database.execute("CREATE TABLE params (key PRIMARY KEY, value)")
        database.executemany("INSERT INTO params VALUES (?, ?)", ARGS.items())
    with closing(sqlite3.connect(scrubbed(path))) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert dict(database.execute("SELECT * FROM params")) == {"token": STARS, "lr": 0.1}


def test_a_secret_is_found_wherever_a_large_file_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_CHUNK", 32)
    monkeypatch.setattr(module, "_OVERLAP", 16)
    for start in range(70):
        (path := tmp_path / "big").write_text(f"{'.' * start}{SECRET}{'.' * 40}")
        assert scrubbed(path).read_text() == f"{'.' * start}{STARS}{'.' * 40}"


def test_a_weak_password_leaves_the_metrics_alone(tmp_path):
    (path := tmp_path / "log.txt").write_text("password='test' pin_key=1234 test loss 0.1234\n")
    text = scrubbed(path, ["test", "1234"]).read_text()
    assert text == "password='****' pin_key=**** test loss 0.1234\n"


def test_the_users_own_file_is_never_changed_through_a_link(tmp_path):
    (mine := tmp_path / "mine").write_text(SECRET)
    (tmp_path / "soft").symlink_to(mine)
    (tmp_path / "hard").hardlink_to(mine)
    scrub([tmp_path / "soft", tmp_path / "hard"], [SECRET])
    assert (mine.read_text(), (tmp_path / "hard").read_text()) == (SECRET, STARS)
