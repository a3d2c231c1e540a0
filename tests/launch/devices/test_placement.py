"""Which GPU each worker gets. The GPUs are only names, and the workers are real."""

import shutil
import subprocess
from collections import Counter

import psutil
import pytest

from ablate import run_sweep, show_status, train_run
from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.launch import slurm
from ablate.launch.launchers import open_launcher
from ablate.launch.placement import choose_gpus, gpus_of_workers
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from ablate.training.runners import runner_for

VISIBLE = "CUDA_VISIBLE_DEVICES"
# It waits until `TOGETHER` runs have begun, so that these are known to have shared the time.
REPORTS_ITS_GPU = """
    gpu, together = os.environ["CUDA_VISIBLE_DEVICES"], int(os.environ.get("TOGETHER", 1))
    Path(OUTSIDE, f"{gpu} {args.seed} {args.wide}").touch()
    for _ in range(6000):
        if len(os.listdir(OUTSIDE)) >= together:
            print(f"epoch 1: accuracy={score}")
            break
        time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch):
    monkeypatch.setenv(VISIBLE, "GPU-a,GPU-b,GPU-c")


def pool_of(bench, *overrides):
    options = read_request(bench.arguments(*overrides), SWEEP_OPTIONS).options
    return open_launcher(options, bench.grid(*overrides).runs, StopRequest())


def gpus_seen(bench):
    return Counter(path.name.split()[0] for path in bench.outside.iterdir())


@pytest.mark.parametrize(
    ("visible", "devices", "runs", "expected"),
    [
        ("4,6,7", [2, 0], 1, ["7", "4"]),
        ("4, 6", "auto", 2, ["4", "6", "4", "6"]),
        ("GPU-1f,MIG-GPU-2e/1/0", [1], 1, ["MIG-GPU-2e/1/0"]),
        ("0,2,-1,1", "auto", 1, ["0", "2"]),
    ],
)
def test_numbers_count_within_the_visible_gpus(monkeypatch, visible, devices, runs, expected):
    monkeypatch.setenv(VISIBLE, visible)
    assert gpus_of_workers(devices, runs) == expected


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_without_a_gpu_nothing_trains(bench, monkeypatch, visible):
    monkeypatch.setenv(VISIBLE, visible)
    with pytest.raises(InputError, match="devices= needs a GPU"):
        run_sweep(*bench.arguments("devices=auto"))
    assert not bench.results.exists()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("status", [0, 100])
def test_the_driver_is_asked_in_another_process(tmp_path, monkeypatch, status):
    source = f"int cuInit(int f) {{ return {status}; }} int cuDeviceGetCount(int *n) {{ *n = 2; }}"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv(VISIBLE)
    if status:
        with pytest.raises(InputError, match="CUDA finds none"):
            gpus_of_workers("auto", 1)
    else:
        assert gpus_of_workers("auto", 1) == ["0", "1"]


def test_workers_have_their_own_gpus_and_a_dead_one_passes_its_gpu_on(bench, monkeypatch):
    monkeypatch.setenv("TOGETHER", "2")
    bench.script(REPORTS_ITS_GPU)
    with pool_of(bench, "devices=[2,0]") as pool:
        assert bench.train_on(pool, "only.seeds=[0]") == {}
        assert gpus_seen(bench) == {"GPU-c": 1, "GPU-a": 1}

        [first] = [
            w.process
            for w in pool._workers
            if psutil.Process(w.process.pid).environ()[VISIBLE] == "GPU-c"
        ]
        first.kill()
        first.wait()
        for path in bench.outside.iterdir():
            path.unlink()
        assert bench.train_on(pool) == {}
        assert gpus_seen(bench) == {"GPU-c": 1, "GPU-a": 1}


@pytest.mark.slow
def test_a_sweep_shares_gpus_and_other_commands_take_its_arguments(bench):
    bench.script(REPORTS_ITS_GPU)
    bench.environment = {"TOGETHER": "4"}
    options = ("devices=0,1", "runs_per_device=2")
    assert "Training 4 on 4 workers" in bench.sweep(*options)
    assert gpus_seen(bench) == {"GPU-a": 2, "GPU-b": 2}
    bench.environment |= {VISIBLE: ""}
    assert "4 of 4 runs done" in bench.run_here("status", "study=toy.yaml", *options)
    bench.run_here("report", "study=toy.yaml", *options)
    assert "ablate sweep study=toy.yaml\n" in (bench.results / "toy/report.md").read_text()
    assert "Nothing to train" in bench.sweep_here()


@pytest.mark.slow
def test_a_function_is_told_its_device(bench):
    bench.write({"script": None, "function": "train.main", "args": {}}, switches={}, seeds=1)
    body = """
        import os
        def main(run):
            assert (run.device, os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda", "GPU-b")
            return 1
    """
    bench.script(body, header="")
    with pool_of(bench, "devices=[1]") as pool:
        assert bench.train_on(pool, "devices=[1]") == {}


@pytest.mark.slow
def test_our_loop_is_checked_on_a_workers_gpu_and_never_falls_back_to_the_cpu(lab):
    note = "(HERE / 'gpu').write_text(os.environ['CUDA_VISIBLE_DEVICES'])"
    lab.edit("FAULT_STEP = 15", f"FAULT_STEP = 15\n{note}")
    output = lab.sweep("devices=[1]", code=2)
    assert "finds no device cuda on this machine" in output
    assert (lab.folder / "gpu").read_text() == "GPU-b"
    assert lab.steps_taken() == 0


@pytest.mark.slow
def test_a_slurm_job_spreads_its_cells_over_the_gpus_that_it_was_given(bench, monkeypatch):
    monkeypatch.setenv(VISIBLE, "2,3")
    monkeypatch.setenv("TOGETHER", "4")
    bench.script(REPORTS_ITS_GPU)
    jobs = bench.frozen("launcher=slurm", "devices=auto", "runs_per_device=2")
    (file := bench.results / "specs.jsonl").write_text("\n".join(job.to_json() for job in jobs))
    slurm.SlurmJob(str(file), slice(0, 4), cpus=1, fail_fast=False, by_gpu=True)()
    assert gpus_seen(bench) == {"2": 2, "3": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((), "2 workers on each of 3 GPUs, with CUDA_VISIBLE_DEVICES=GPU-a or GPU-b or GPU-c."),
        (("launcher=slurm",), "Each job starts 2 workers on each GPU that Slurm gives it."),
    ],
)
def test_a_dry_run_says_how_workers_are_placed(bench, options, said):
    assert said in bench.sweep("dry_run=true", "devices=auto", "runs_per_device=2", *options)


def test_devices_change_the_device_and_no_run_id(lab):
    placed = lab.grid("devices=[0,1]", "runs_per_device=2")
    assert {spec.config.device for spec in placed.runs} == {"cuda"}
    assert placed.members() == lab.grid().members()
    assert placed.plan == lab.grid().plan
    assert show_status(*lab.arguments("devices=[7]", "runs_per_device=2")) == {"waiting": 4}


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        ({}, "devices=2", r"give auto, or a list of GPUs' numbers such as \[0,1\], not 2"),
        ({}, "devices=[]", "give auto"),
        ({}, "devices=[-1]", "give auto"),
        ({}, "devices=[0,0]", "names a GPU twice"),
        ({}, "devices=[3]", "only 3 GPUs. Give numbers up to 2"),
        ({}, "devices=[0] runs_per_device=0", "runs_per_device cannot be 0"),
        ({}, "runs_per_device=2", "needs devices"),
        ({}, "devices=[0,1] workers=4", "make 2 workers, not 4"),
        ({}, "devices=[0,1] device=cpu", "has device=cpu"),
        ({}, "devices=[0,1] device=cuda:1", "has device=cuda:1"),
        ({}, "devices=[0,1] launcher=slurm", "Slurm chooses"),
        ({"device": "cpu"}, "devices=auto", "has device=cpu"),
        ({"env": {VISIBLE: None}}, "devices=auto", "its env sets"),
        ({"args": {"on": "${device}"}}, "devices=auto", "Add device=cuda"),
        ({"devices": [0, 1]}, "", "devices belongs to a machine"),
        ({}, "gpus_per_run=0", "gpus_per_run cannot be 0"),
        ({"args": {"n": "${gpus}"}}, "gpus_per_run=all", "gpus_per_run"),
        ({}, "gpus_per_run=4", "needs 4 GPUs on one machine, and the sweep has 3"),
        ({}, "gpus_per_run=2 devices=[1] runs_per_device=2", "the sweep has 1"),
        ({}, "gpus_per_run=2 device=cpu", "has device=cpu, but gpus_per_run="),
        ({}, "gpus_per_run=3 launcher=slurm launcher.nodes=2", "a multiple of 2"),
        ({"nodes_per_run": 2}, "", "runs on 2 nodes. Add launcher=slurm"),
    ],
)
def test_contradictions_are_refused(bench, base, options, message):
    bench.write(base)
    with pytest.raises(InputError, match=message):
        run_sweep(*bench.arguments(*options.split()))


@pytest.mark.parametrize(
    ("slots", "taken", "number", "expected"),
    [
        ("0123", [], 2, "0,1"),
        ("0123", ["0,1"], 2, "2,3"),
        ("0123", ["1", "2"], 2, "0,3"),
        ("0123", ["0,1", "2"], 2, None),
        ("012012", ["0,1"], 2, "0,2"),
        ("0101", ["0", "0"], 2, None),
    ],
)
def test_a_run_takes_different_gpus_that_have_room(slots, taken, number, expected):
    assert choose_gpus(list(slots), taken, number) == expected


@pytest.mark.slow
def test_runs_of_different_sizes_share_a_machine(bench, monkeypatch):
    monkeypatch.setenv("TOGETHER", "2")
    switches = {"W": {"gpus_per_run": 1}}
    bench.write({"gpus_per_run": 2, "env": {"N": "${gpus}"}}, switches=switches, seeds=1)
    count = "    assert len(gpu.split(',')) == int(os.environ['N'])"
    bench.script(REPORTS_ITS_GPU + count)
    with pool_of(bench) as pool:
        assert bench.train_on(pool) == {}
        assert gpus_seen(bench) == {"GPU-a,GPU-b": 1, "GPU-c": 1}
        assert bench.train_on(pool, "args.resume=no", "study.base.gpus_per_run=3") == {}
        assert gpus_seen(bench)["GPU-a,GPU-b,GPU-c"] == 1


def test_numbers_of_gpus_and_nodes_are_part_of_a_runs_id_and_nothing_else_of_its_place(bench, lab):
    def first(project, options):
        return project.jobs(*options.split())[0].run_id

    sizes = ["", "gpus_per_run=1", "gpus_per_run=2", "gpus_per_run=4"]
    sizes += [f"{size} launcher=slurm launcher.nodes=2" for size in ("", "gpus_per_run=4")]
    assert len({first(bench, size) for size in sizes}) == len(sizes)
    assert first(bench, "gpus_per_run=2 launcher=slurm launcher.gpus=8") == first(bench, sizes[2])
    assert first(lab, "") == first(lab, "gpus_per_run=1") != first(lab, "gpus_per_run=2")


def test_a_stage_has_one_node_and_the_gpus_of_one(bench):
    args = {"gpus": "${gpus}", "nodes": "${nodes}"}
    stages = {name: {"script": f"python {name}.py", "args": args} for name in ("before", "after")}
    stages["after"]["gpus_per_run"] = 1
    bench.write({"args": args | {"seed": "${seed}"}, "gpus_per_run": 8} | stages)
    chain = bench.jobs("launcher=slurm", "launcher.nodes=2")[0].chain
    shapes = [(s.config.args["gpus"], s.config.args["nodes"], s.config.device) for s in chain]
    assert shapes == [(4, 1, "cuda"), (4, 2, "cuda"), (1, 1, "cuda")]


@pytest.mark.parametrize("line", ["srun torchrun train.py", "torchrun --standalone train.py"])
def test_a_command_that_chooses_its_own_nodes_is_not_spread(bench, line):
    bench.write({"script": "bash job.sh", "nodes_per_run": 2})
    bench.put("job.sh", f"# Submit it with srun.\n{line}\n")
    with pytest.raises(InputError, match=r"Take `(srun|--standalone)` out"):
        runner_for(bench.jobs()[0]).check("elsewhere")


def test_the_command_line_may_settle_what_the_study_says(bench):
    bench.write({"device": "cpu", "args": {"on": "${device}"}})
    with pool_of(bench, "devices=[0,1]", "device=cuda", "workers=2") as pool:
        assert pool.size == 2


def test_one_run_takes_a_device_and_not_devices():
    with pytest.raises(InputError, match="device=cuda:1"):
        train_run("devices=[0,1]")
