"""A run whose result would be wrong fails, with a fix that works, and harms nothing."""

import re
import subprocess
import sys

import pytest
import yaml

from ablate.launch.launcher import HELD_BACK
from ablate.training.project import layout
from tests.support.bench import REPORT

ONE = {"switches": {}, "seeds": 1}
RESUMING = {
    "overwrites": (
        "work_dirs/latest",
        "python train.py",
        "done = int(open(F).read()) if os.path.exists(F) else 0\nopen(F, 'w').write('9')",
    ),
    "replaces": (
        "state.json",
        "python train.py",
        "done = json.load(open(F)) if os.path.exists(F) else 0\n"
        "open('t', 'w').write('9'); os.replace('t', F)",
    ),
    "numbers its checkpoints": (
        "out/checkpoint-4/state",
        "python train.py",
        "done = max([int(p.read_text()) for p in Path().glob('out/*/state')], default=0)\n"
        "os.makedirs('out/checkpoint-9'); open('out/checkpoint-9/state', 'w').write('9')",
    ),
    "skips what is done": (
        "out/model.pkl",
        "python train.py",
        "done = int(open(F).read()) if os.path.exists(F) else 0",
    ),
    "adds to its predictions": (
        "answers",
        "python train.py",
        "done = int(open(F).read()) if os.path.exists(F) else 0\nopen(F, 'a').write('9')",
    ),
    "is a shell": (
        "saved",
        "bash -c 'cat saved > n; echo 9 > t; mv t saved; python train.py --seed=0'",
        "done = int(open('n').read() or 0)",
    ),
}


@pytest.mark.parametrize("how", RESUMING)
def test_a_run_that_resumes_an_earlier_one_stops_the_sweep_with_both_answers(bench, how):
    file, command, code = RESUMING[how]
    bench.put(file, "4")
    bench.script(f"F = {file!r}\n{code}\nscore = done\n{REPORT}")
    bench.write({"script": command})
    question, *others = bench.train_here().values()
    assert f"it read {file}," in question
    assert others == [HELD_BACK.summary] * 3
    assert "failed" not in bench.states()
    afresh, resumed = (yaml.safe_load(line) for line in re.findall("`(.*?)`", question))
    for answer, score in ((afresh, 0), (resumed, 4)):
        bench.write({"script": command} | answer, **ONE)
        assert (bench.train_here(), bench.finals()) == ({}, [score])
    assert (bench.folder / file).read_text() == "4"


def test_a_file_that_is_written_and_then_read_raises_no_question_and_is_no_input(bench):
    for name in ("best", "prepared"):
        bench.put(name, "by hand")
    bench.script(
        f"open('best', 'w').write('new'); open('best').read(), open('prepared').read()\n"
        f"time.sleep(0.02); open('best', 'w').write('newer')\n{REPORT}"
    )
    bench.put("run.sh", 'echo new > prepared; cat prepared; python train.py "$@"')
    bench.write({"script": "bash run.sh"}, **ONE)
    assert bench.train_here() == {}
    for name in ("best", "prepared"):
        bench.put(name, "by hand again")
    assert bench.stale() == []


def test_of_a_log_that_was_there_only_what_the_run_added_is_read(bench):
    bench.put("curve.csv", "epoch,accuracy\n1,0.1\n2,0.2\n")
    bench.script('open("curve.csv", "a").write(f"1,{score}\\n")')
    bench.write(**ONE)
    assert bench.train_here() == {}
    assert bench.jobs()[0].folder.read().rows == [{"step": 1, "accuracy": 0.5}]


@pytest.mark.parametrize(
    "action",
    [
        "open(F).read(); open(F, 'w')",
        "open(F).read(); open(F + '.t', 'w'); os.replace(F + '.t', F)",
        "open(F).read(); __import__('shutil').rmtree(os.path.dirname(F))",
        "open(F, 'r+').write('5')",
        "os.symlink(PROJECT + '/train.py', 'mine'); open('mine', 'w')",
        "open(PROJECT + '/new', 'w')",
        "open(PROJECT + '/train.py', 'a')",
        "open(OUTSIDE + '/site-packages/mine.pth', 'w')",
    ],
)
def test_python_may_not_change_what_is_the_users_by_an_absolute_path(bench, action):
    file = bench.put("../scratch/pre/state", "4")
    (bench.outside / "site-packages").mkdir()
    bench.script(f"F, PROJECT = {str(file)!r}, {str(bench.folder)!r}\n{action}\n{REPORT}")
    bench.write(**ONE)
    before = bench.contents()
    [failure] = bench.train_here().values()
    assert "ablate keeps runs from" in failure
    assert {path: bench.contents()[path] for path in before} == before
    assert not (bench.folder / "new").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo new > large", "large changed while it ran"),
        ("echo new > many/1", "many/1 changed while it ran"),
        ('cat "$1/state"; sleep 0.02; echo 5 > "$1/state"', "state changed while it ran"),
        ("rm many/1", "many/ changed while it ran"),
        ("find many -type f", "Write `find -L`"),
    ],
)
def test_a_shell_that_writes_through_a_link_or_misses_one_stops_the_sweep(
    bench, monkeypatch, command, cause
):
    monkeypatch.setattr(layout, "MOST_COPIES", 10)
    monkeypatch.setattr(layout, "LARGEST_COPY", 500)
    for name in ("large", "../scratch/state", *(f"many/{number}" for number in range(20))):
        bench.put(name, "x" * 1000)
    bench.put("run.sh", f"{command}\necho accuracy=0.5")
    bench.write({"script": f"bash run.sh {bench.folder.parent}/scratch"})
    failure, *others = bench.train_here().values()
    assert cause in failure
    assert others == [HELD_BACK.summary] * 3


@pytest.mark.parametrize(
    ("wrapper", "ending", "cause"),
    [
        ("python train.py $@; echo done", "raise MemoryError('full')", "MemoryError: full"),
        ('echo accuracy=0.5; perl -e "exit 3" -- "$@"; true', "", "exited with 3"),
        ("python train.py $@ | cat", "sys.exit(3)", "exit(3)"),
        ("python train.py $@; true", "os.kill(os.getpid(), 9)", "Killed"),
        ("python train.py $@ || python train.py $@ --resume=1", "assert args.resume", None),
        ("python -c 'import no_such_package'; python train.py $@", "sys.exit(0)", None),
        (
            "python train.py $@; python train.py --no-such-plot; true",
            "print('Aborted exits: 0')",
            None,
        ),
    ],
)
def test_a_crash_counts_though_its_wrapper_exits_with_0(bench, wrapper, ending, cause):
    bench.script(f"if args.resume or {cause!r} or 'exit' in {ending!r}: {REPORT}{ending}")
    bench.put("run.sh", wrapper)
    bench.write({"script": "bash run.sh"}, **ONE)
    failures = list(bench.train_here().values())
    assert (cause in failures[0] and bench.states() == ["failed"]) if cause else not failures


def test_a_run_installs_into_an_environment_of_its_own(bench):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", bench.folder / ".venv"], check=True
    )
    [packages] = bench.folder.glob(".venv/lib/*/site-packages")
    (packages / "theirs.py").write_text("BONUS = 1")
    bench.put("src/mine.py", "BONUS = 2")
    (packages / "mine.pth").write_text(f"{bench.folder}/src")
    bench.script(f"""
        import mine, theirs
        assert "results" in mine.__file__ and "results" in sys.prefix
        score = mine.BONUS + theirs.BONUS
        {REPORT}""")
    installing = 'for each in .venv/lib/*/site-packages; do echo "$PWD" > $each/mine.pth; done'
    bench.put("run.sh", f'. .venv/bin/activate; {installing}; python train.py "$@"')
    bench.write({"script": "bash run.sh"}, **ONE)
    before = bench.contents()
    assert (bench.train_here(), bench.finals()) == ({}, [3])
    assert bench.contents() == before
    assert not (bench.jobs()[0].folder / "work").exists()


def test_credentials_and_ignored_files_reach_a_run_and_stay_out_of_the_results(bench):
    secret = "Zk81mQ0x77TtpA"
    files = ["kaggle.json", ".env", "deploy.pem", "local.yaml", "private/notes.json", "conf.yaml"]
    for name in files:
        bench.put(name, f"api_key: {secret}" if name == "conf.yaml" else secret)
    bench.put(".gitignore", "local.yaml\nprivate/")
    subprocess.run(["git", "init", "-q"], cwd=bench.folder, check=True)
    bench.script(f"score = sum(len(open(name).read()) >= 14 for name in {files})\n{REPORT}")
    bench.write(**ONE)
    assert (bench.train_here(), bench.finals()) == ({}, [6])
    stored = [path for path in bench.results.rglob("*") if path.is_file()]
    assert [path for path in stored if secret.encode() in path.read_bytes()] == []


def test_sruns_task_variables_do_not_reach_a_script(bench, monkeypatch):
    for name in ("SLURM_NTASKS", "SLURM_PROCID", "SLURM_CPUS_PER_TASK"):
        monkeypatch.setenv(name, "1")
    bench.script(
        f"assert [n for n in os.environ if 'SLURM_' in n] == ['SLURM_CPUS_PER_TASK']\n{REPORT}"
    )
    bench.write(**ONE)
    assert bench.train_here() == {}


def test_a_functions_other_ranks_reach_it_and_only_the_first_is_scored(bench):
    bench.put("ranks.py", """
        import os, subprocess, sys
        def main(run):
            if rank := int(os.environ.get("LOCAL_RANK", 0)):
                open("joined", "w")
            else:
                again = [sys.executable, "-m", sys.modules["__main__"].__spec__.name]
                subprocess.run(again, env=os.environ | {"LOCAL_RANK": "1"}, check=True)
            run.log(1 + rank, accuracy=os.path.exists("joined") / (2 + rank))
    """)  # fmt: skip
    bench.write({"script": None, "function": "ranks.main", "args": None}, **ONE)
    assert (bench.train_here(), bench.finals()) == ({}, [0.5])


def test_a_resumed_run_still_sees_a_linked_folder_in_which_it_wrote(bench):
    for number in range(3):
        bench.put(f"../disk/{number}.csv", "")
    (bench.folder / "data").symlink_to(bench.folder.parent / "disk")
    bench.script(
        f"open('data/vocab', 'w'); assert args.resume; score = len(os.listdir('data'))\n{REPORT}"
    )
    bench.write({"resume_args": {"resume": "yes"}}, **ONE)
    assert bench.train_here()
    assert (bench.train_here(), bench.finals()) == ({}, [4])


def test_a_log_that_a_shell_writes_anew_is_read_whole_though_it_starts_as_before(bench):
    bench.put("log.csv", "epoch,accuracy\n1,0.1\n")
    bench.put("run.sh", "printf 'epoch,accuracy\\n1,0.1\\n2,0.2\\n' > log.csv")
    bench.write({"script": "bash run.sh"}, **ONE)
    assert bench.train_here() == {}
    assert [row["accuracy"] for row in bench.jobs()[0].folder.read().rows] == [0.1, 0.2]


def test_a_shell_that_goes_to_the_projects_own_path_stays_in_the_copy(bench):
    bench.put("run.sh", f'cd {bench.folder}\npython train.py "$@" | tee train.log')
    bench.write({"script": "bash run.sh"}, **ONE)
    before = bench.contents()
    assert (bench.train_here(), bench.finals()) == ({}, [0.5])
    assert bench.contents() == before


def test_the_secrets_in_a_projects_own_files_are_taken_out_of_what_a_run_leaves(bench):
    secrets = [f"{number}f8a7b6c5d4e3f2a1b0c9f8a" for number in range(5)]
    bench.put(".env", f"EPOCHS=3\nWANDB_API_KEY={secrets[0]}\n")
    bench.put("conf/token", secrets[1])
    bench.put("a.py", f'import os\nos.environ["HUB_API_KEY"] = "{secrets[2]}"\n')
    bench.put("b.py", f'api_key: str = "{secrets[3]}"\n')
    bench.put("c.py", f'parser.add_argument("--api-key", default="{secrets[4]}")\n')
    bench.put(
        "run.sh", 'cat .env conf/token ?.py | tee all; cp -rL conf kept; python train.py "$@"'
    )
    bench.write({"script": "bash run.sh"}, **ONE)
    assert bench.train_here() == {}
    stored = b"".join(path.read_bytes() for path in bench.results.rglob("*") if path.is_file())
    assert b"EPOCHS=3" in stored
    assert [each for each in secrets if each.encode() in stored] == []


def test_listing_an_output_keeps_the_runs_that_never_used_it(bench):
    bench.put("notes", "1")
    bench.script(f"score += args.wide and os.path.exists('notes')\n{REPORT}")
    assert bench.train_here() == {}
    assert bench.states("outputs=[notes]") == ["finished", "waiting"] * 2
