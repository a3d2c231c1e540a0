"""Ablation studies: which switch helps, by how much, and how sure that is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ablate.errors import InputError, RunsFailed

if TYPE_CHECKING:
    from ablate.cli.clean import clean_results
    from ablate.cli.compare import compare
    from ablate.cli.explain import explain
    from ablate.cli.init import init_study
    from ablate.cli.inspect import inspect_runs
    from ablate.cli.load import load_model
    from ablate.cli.log import show_log
    from ablate.cli.report import load_results, make_report
    from ablate.cli.show import show_run
    from ablate.cli.status import show_status
    from ablate.cli.stop import stop_runs
    from ablate.cli.study import Study, Tables
    from ablate.cli.sweep import run_sweep
    from ablate.cli.train import train_run
    from ablate.cli.ui import serve_ui
    from ablate.interfaces import Batch, Measurement, Subject, Task, TrainedRun
    from ablate.models.baselines import LSTM, RNN
    from ablate.models.compiler.scan import scan
    from ablate.models.dnc import DNC
    from ablate.models.switched_lstm import SwitchedLSTM
    from ablate.training.supervised.task import Supervised
    from ablate.training.weights import load_run

__all__ = [
    "DNC",
    "LSTM",
    "RNN",
    "Batch",
    "InputError",
    "Measurement",
    "RunsFailed",
    "Study",
    "Subject",
    "Supervised",
    "SwitchedLSTM",
    "Tables",
    "Task",
    "TrainedRun",
    "clean_results",
    "compare",
    "explain",
    "init_study",
    "inspect_runs",
    "load_model",
    "load_results",
    "load_run",
    "make_report",
    "run_sweep",
    "scan",
    "serve_ui",
    "show_log",
    "show_run",
    "show_status",
    "stop_runs",
    "train_run",
]

# Imported on first use, so that `ablate --help` and reports never wait for torch.
_HOMES = {
    "DNC": "ablate.models.dnc",
    "LSTM": "ablate.models.baselines",
    "RNN": "ablate.models.baselines",
    "Batch": "ablate.interfaces",
    "Measurement": "ablate.interfaces",
    "Study": "ablate.cli.study",
    "Subject": "ablate.interfaces",
    "Supervised": "ablate.training.supervised.task",
    "SwitchedLSTM": "ablate.models.switched_lstm",
    "Tables": "ablate.cli.study",
    "Task": "ablate.interfaces",
    "TrainedRun": "ablate.interfaces",
    "clean_results": "ablate.cli.clean",
    "compare": "ablate.cli.compare",
    "explain": "ablate.cli.explain",
    "init_study": "ablate.cli.init",
    "inspect_runs": "ablate.cli.inspect",
    "load_model": "ablate.cli.load",
    "load_results": "ablate.cli.report",
    "load_run": "ablate.training.weights",
    "make_report": "ablate.cli.report",
    "run_sweep": "ablate.cli.sweep",
    "scan": "ablate.models.compiler.scan",
    "serve_ui": "ablate.cli.ui",
    "show_log": "ablate.cli.log",
    "show_run": "ablate.cli.show",
    "show_status": "ablate.cli.status",
    "stop_runs": "ablate.cli.stop",
    "train_run": "ablate.cli.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ablate' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(_HOMES[name]), name)
    return found
