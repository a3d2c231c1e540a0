"""Write results.tar.xz, with the commands of release 454cf8e. Run it with that release's Python:

    python tests/release/454cf8e/make_results.py /tmp/study

The folder must not exist yet. MLflow stores its path, so choose one that says nothing.
"""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import ablate

HERE = Path(__file__).resolve().parent
ABLATE = (sys.executable, "-m", "ablate")
STOPPED = {"stopped_loop": "Net", "stopped_script": "Line"}
STOP_AT = 7


def run(*command):
    subprocess.run([*command, "workers=1"], check=True)


def stop_last_run(study, name):
    """Finish three of the study's four runs, and stop the fourth as Ctrl-C would."""
    sweep = (*ABLATE, "sweep", f"study={study}.yaml")
    run(*sweep, "only.seeds=[0]")
    run(*sweep, f"only.variants=[{name}]")

    log = Path.cwd().with_suffix(".steps")
    held = os.environ | {"STEPS_LOG": str(log), "HOLD_AT": str(STOP_AT)}
    with subprocess.Popen([*sweep, "workers=1"], env=held) as process:
        while not (log.exists() and str(STOP_AT) in log.read_text().split()):
            assert process.poll() is None, "The sweep ended before the step to stop at."
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        time.sleep(3)  # for the request to reach the run
        log.unlink()
    assert process.returncode == 128 + signal.SIGINT
    run(*ABLATE, "report", f"study={study}.yaml")


def packed(entry):
    """Leave out the owner, and the pages and figures, which are nine tenths of the size."""
    if entry.name.endswith((".png", ".pdf", ".html")):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(folder):
    shutil.copytree(HERE / "studies", folder)
    os.chdir(folder)
    os.environ["LOGNAME"] = "user"  # MLflow's runs name their owner.
    for study in ("tuned", "function", "data_set"):
        run(*ABLATE, "sweep", f"study={study}.yaml")
    run(sys.executable, "in_python.py")
    for study, name in STOPPED.items():
        stop_last_run(study, name)
    for study in STOPPED:
        run(*ABLATE, "sweep", f"study={study}.yaml", "results_dir=unbroken")

    installed = str(Path(ablate.__file__).parents[1])
    for journal in Path().glob("results/runs/*/.journal"):  # These name ablate's own files.
        journal.write_text(journal.read_text().replace(installed, "/opt"))

    unbroken = [
        *Path().glob("unbroken/runs/*/metrics.jsonl"),
        *Path().glob("unbroken/*/effects.csv"),
    ]
    with tarfile.open(HERE / "results.tar.xz", "w:xz") as archive:
        for path in [Path("results"), *sorted(unbroken)]:
            archive.add(path, filter=packed)


if __name__ == "__main__":
    main(sys.argv[1])
