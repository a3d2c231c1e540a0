"""What a user sees while code compiles: in their own process, and in a worker."""

import io
import re

import numba
import pytest
from rich.console import Console

from ablate.models.simd import progress
from ablate.models.simd.progress import compiling
from ablate.models.simd.runtime import loading
from tests.support.lab import train

STARTED = "Compiling {}. Later runs load it from the cache."
COMPILES_IN_A_RUN = """
        if self.steps == 2:
            from ablate.models.simd.progress import compiling

            with compiling("the toy"):
                time.sleep(self.faults.get("compiling", 0))
                if self.faults.get("dies"):
                    os.kill(os.getpid(), signal.SIGKILL)
        fault = self"""


def notices(output):
    return [re.sub(r"\d+ (s|min)", "N", line) for line in re.findall("Compiling .*", output)]


def start_and_end(what):
    return [STARTED.format(what), f"Compiling {what} took N."]


def test_a_log_gets_two_plain_lines_for_the_outermost_block(capsys):
    with compiling("[a] cell"), compiling("its part"):
        assert capsys.readouterr() == ("", STARTED.format("[a] cell") + "\n")
    assert notices(capsys.readouterr().err) == ["Compiling [a] cell took N."]


def test_a_failure_is_not_called_complete(capsys):
    with pytest.raises(KeyError), compiling("one"):
        raise KeyError
    with compiling("two"):
        pass
    assert notices(capsys.readouterr().err) == [STARTED.format("one"), *start_and_end("two")]


def test_a_terminal_gets_a_spinner_with_the_time(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, width=100, _environ={})
    monkeypatch.setattr(progress, "errors", terminal)
    with compiling("a cell"):
        pass
    assert re.search(r"Compiling a cell.*\d:\d\d:\d\d", terminal.file.getvalue())


def test_code_that_is_ready_shows_nothing(capsys):
    double = numba.njit(lambda x: 2 * x)
    for expected in (start_and_end("it"), []):
        with loading("it"):
            double(1)
        assert notices(capsys.readouterr().err) == expected


def test_the_pool_shows_what_a_run_compiles_and_stops_its_clock(lab, pool, capfd):
    lab.edit("\n        fault = self", COMPILES_IN_A_RUN)
    lab.misbehave(compiling=4)
    assert train(pool, lab.jobs("timeout=3")[:1]) == {}
    assert notices(capfd.readouterr().err)[-2:] == start_and_end("the toy")

    lab.misbehave(dies=True)
    assert len(train(pool, lab.jobs()[1:2])) == 1
    assert notices(capfd.readouterr().err) == [STARTED.format("the toy")]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_command_says_once_that_the_kernel_compiles(lab, command):
    settings = {"model": "dnc", "task": "copy", "train.steps": 2, "train.eval_every": 2}
    lab.write(base=settings, switches={})
    lab.environment["NUMBA_CACHE_DIR"] = str(lab.folder / "cache")
    as_arguments = [f"{key}={value}" for key, value in settings.items()]
    arguments = as_arguments if command == "train" else ["study=toy.yaml", "workers=2"]

    shown = [line for line in notices(lab.run(command, *arguments)) if "kernel" in line]
    assert shown == start_and_end("the DNC's kernel")
    assert notices(lab.run(command, *arguments, "results_dir=again")) == []
