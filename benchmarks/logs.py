"""Processor time and peak memory of reading other tools' logs into tidy tables.

Usage: python benchmarks/logs.py [logs ...] [--writer csv|jsonl|text|events], in multiples of 10.
The default is 1000 10000, each log of 1,000 rows.
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ablate

ROWS = 1_000
VARIANTS = 10
METRICS = ["train_loss", "val_loss", "val_accuracy"]
FILES = {"csv": "metrics.csv", "jsonl": "log.jsonl", "text": "train.log", "events": "a.tfevents.0"}


def make_log(writer: str, seed: int, path: Path) -> None:
    values = np.random.default_rng(seed).random((ROWS, len(METRICS))).tolist()
    rows = [{"step": n, **dict(zip(METRICS, row, strict=True))} for n, row in enumerate(values)]
    if writer == "events":
        write_events(rows, path)
        return
    lines = {
        "csv": [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)],
        "jsonl": map(json.dumps, rows),
        "text": (", ".join(f"{name}: {value}" for name, value in row.items()) for row in rows),
    }[writer]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_events(rows: list[dict[str, float]], path: Path) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("wb") as file:
        for row in rows:
            for name in METRICS:
                summary = {"value": [{"tag": name, "simple_value": row[name]}]}
                event = Event(wall_time=row["step"], step=row["step"], summary=summary)
                RecordWriter(file).write(event.SerializeToString())


def measure(logs: int, writer: str) -> str:
    with TemporaryDirectory() as scratch:
        for variant in range(VARIANTS):
            original = Path(scratch, f"original{variant}")
            make_log(writer, variant, original)
            for seed in range(logs // VARIANTS):
                folder = Path(scratch, f"v{variant}", f"seed{seed}")
                folder.mkdir(parents=True)
                (folder / FILES[writer]).hardlink_to(original)
        source = f"source={scratch}/{{variant}}/seed{{seed}}/{FILES[writer]}"
        start = time.process_time()
        results = ablate.load_results(source, "metric=val_loss")
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{len(results.runs):>7,} {len(results.curves):>11,} {seconds:>7.1f} {megabytes:>8,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=int, default=[1_000, 10_000])
    parser.add_argument("--writer", choices=FILES, default="csv")
    arguments = parser.parse_args()
    print(f"{'logs':>7} {'values':>11} {'read s':>7} {'peak MB':>8}")
    # A new process for each size, so that each has a peak of its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(partial(measure, writer=arguments.writer), arguments.logs):
            print(line, flush=True)


if __name__ == "__main__":
    main()
