import pytest

from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.study.file import StudyFile
from ablate.study.request import STUDY_KEYS, read_request


def read(*arguments):
    return read_request(arguments, SWEEP_OPTIONS)


def test_a_command_line_is_sorted_into_options_study_and_settings():
    request = read("study=paper", "study.seeds=3", "workers=2", "+optimizer.lr=1e-3", "model=lstm")
    assert (request.options.study, request.options.workers) == ("paper", 2)
    assert request.study_overrides == {"seeds": 3}
    assert request.run_overrides == {"optimizer.lr": 0.001, "model": "lstm"}


@pytest.mark.parametrize("value", ["[0,1,2]", "0,1,2", "range(3)", "[0, 1, 2]"])
def test_a_list_may_be_typed_in_any_of_hydras_ways(value):
    assert read(f"only.seeds={value}").options.only.seeds == [0, 1, 2]


@pytest.mark.parametrize("name", ["2027", "1e5", "true", "résultats d'été", "a (copy)", "x=y,z"])
def test_a_folder_name_stays_text(name):
    assert read(f"results_dir={name}").options.results.name == name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("[DNC-M,DNC]", ["DNC-M", "DNC"]),
        ("['Net without norm']", ["Net without norm"]),
        ("[Net without norm,Net]", ["Net without norm", "Net"]),
        ("[DNC-M cells=32]", ["DNC-M cells=32"]),
        ("Net +norm", ["Net +norm"]),
        ("DNC cells=16,DNC cells=32", ["DNC cells=16", "DNC cells=32"]),
    ],
)
def test_variants_can_be_named_as_the_report_shows_them(names, expected):
    assert read(f"only.variants={names}").options.only.variants == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("wrokers=2", "Did you mean workers"),
        ("+wrokers=2", "Did you mean workers"),
        ("only.task=[copy]", "Did you mean tasks"),
        ("seeds=3", r"Write study\.seeds=\.\.\., or only\.seeds=\["),
        ("tune.trials=4", r"Write study\.tune\.trials=\.\.\.\.$"),
        ("workers=0", "workers cannot be 0"),
        ("workers=true", "workers cannot be True"),
        ("stale=maybe", "'ask', 'rerun' or 'keep'"),
        ("paper", "key=value"),
        ("model=dnc,lstm", "only `ablate train -m`"),
        ("launcher.gpus=1", "Add launcher=slurm"),
        ("launcher=slrum", "Did you mean slurm"),
    ],
)
def test_bad_options_are_named(argument, message):
    with pytest.raises(InputError, match=message):
        read(argument)


@pytest.mark.parametrize("text", ["'a b'", "'a\n#SBATCH --x'", "'$(id)'", "'a;b'", "'a\n'"])
def test_text_for_a_job_script_is_one_plain_word(text):
    with pytest.raises(InputError, match=r"launcher\.partition cannot be"):
        read("launcher=slurm", f"launcher.partition={text}")


def test_the_keys_that_are_pointed_to_the_study_are_the_studys():
    assert set(STUDY_KEYS) <= StudyFile.model_fields.keys()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("~/data/babi.tar.gz", "/home/me/data/babi.tar.gz"),
        ("~", "/home/me"),
        ("[~/a, ~/données]", ["/home/me/a", "/home/me/données"]),
        ("/data/set (2)/lr=0.1/#3~", "/data/set (2)/lr=0.1/#3~"),
        ("data/old ~/a", "data/old ~/a"),
        ("s3://bucket/a?part=1&b=2", "s3://bucket/a?part=1&b=2"),
        ("'~/a'", "~/a"),
        ("[a/b,'c/d=1',int(3)]", ["a/b", "c/d=1", 3]),
    ],
)
def test_a_path_is_read_as_it_is_typed(typed, meant, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert read(f"task.path={typed}").run_overrides == {"task.path": meant}


def test_a_launchers_path_is_left_for_the_host_to_expand():
    request = read("launcher=dask", "launcher.hosts=[box]", "launcher.python=~/venv/bin/python")
    assert request.options.launcher.python == "~/venv/bin/python"
