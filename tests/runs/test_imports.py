"""An edit makes a run stale by whatever route the run reached the code. An upgrade does not."""

import json
import shutil
import sys

import pytest

from ablate.launch.local import LocalLauncher
from ablate.runs.signals import StopRequest
from ablate.study.sweep import settle_stale
from ablate.training.status import status
from ablate.training.watch.places import is_users
from tests.support.lab import STUDY, Lab, train

HELPER = "def act(x):\n    return 1 * x\n"
MODEL = """\
import importlib, importlib.util, os, sys
import toy
HERE = os.path.dirname(__file__)
def from_file(path):
    spec = importlib.util.spec_from_file_location("anonymous", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
def on_path(folder):
    sys.path.insert(0, folder)
    return __import__("helper")
class Net(toy.Net):
    def forward(self, inputs):
        return {}.act(super().forward(inputs))
"""
ROUTES = {
    "blocks/helper.py": 'importlib.import_module("blocks.helper")',
    "lib/helper.py": 'on_path(HERE + "/lib")',
    "../sibling/helper.py": 'on_path(HERE + "/../sibling")',
    "plug-ins/helper.py": 'from_file(HERE + "/plug-ins/helper.py")',
}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def lab_with(folder, route, target="net.Net"):
    lab = Lab(folder / "project" / "study")
    put(lab.folder / "net.py", MODEL.format(route))
    lab.write(base=STUDY["base"] | {"model": {"_target_": target}}, switches={}, seeds=1)
    return lab


def changes(lab):
    [job] = lab.jobs()
    return status(job).changes


@pytest.mark.parametrize("file", ROUTES)
def test_an_edit_is_seen_by_any_route_and_after_a_move(tmp_path, pool, file):
    lab = lab_with(tmp_path, ROUTES[file])
    put(lab.folder / file, HELPER)
    assert train(pool, lab.jobs()) == {}
    first = lab.curves()

    shutil.copytree(tmp_path / "project", tmp_path / "copy" / "project")
    lab = lab_with(tmp_path / "copy", ROUTES[file])
    put(lab.folder / file, f"{HELPER}# a comment\n")
    assert changes(lab) == []
    put(lab.folder / file, HELPER.replace("1", "2"))
    assert len(changes(lab)) == 1

    settle_stale([status(job) for job in lab.jobs("stale=keep")])
    assert not status(lab.jobs()[0]).is_outdated
    put(lab.folder / file, HELPER.replace("1", "3"))
    assert status(lab.jobs()[0]).is_outdated
    assert train(pool, lab.jobs("stale=rerun")) == {}
    assert changes(lab) == []
    assert lab.curves() != first


@pytest.mark.slow
def test_pythonpath_and_an_editable_install_are_followed(tmp_path, monkeypatch):
    lab = lab_with(tmp_path, '__import__("outer")')
    for folder, factor in (("v1", "1"), ("v2", "2")):
        put(tmp_path / folder / "outer.py", "from inner import act\n")
        put(tmp_path / folder / "inner.py", HELPER.replace("1", factor))
    # Both come to this: a folder on `sys.path`, outside the study's.
    with monkeypatch.context() as patch, LocalLauncher(1, 1, StopRequest()) as pool:
        patch.syspath_prepend(tmp_path / "v1")
        assert train(pool, lab.jobs()) == {}
        assert changes(lab) == []
        patch.syspath_prepend(tmp_path / "v2")
        assert changes(lab) == [f"{tmp_path}/v1/inner.py"]
    assert changes(lab) == []
    put(tmp_path / "v1" / "inner.py", HELPER.replace("1", "3"))
    assert changes(lab) == [f"{tmp_path}/v1/inner.py"]


@pytest.mark.slow
@pytest.mark.parametrize("is_from_a_folder", [False, True])
def test_a_new_version_of_a_library_makes_nothing_stale(tmp_path, monkeypatch, is_from_a_folder):
    packages = tmp_path / "site-packages"

    def install(version, factor):
        shutil.rmtree(packages, ignore_errors=True)
        code = f"import toy\n__version__ = '{version}'\nFACTOR = {factor}\nNet = toy.Net\n"
        put(packages / "shelf" / "__init__.py", code)
        info = packages / f"shelf-{version}.dist-info"
        put(info / "METADATA", f"Name: shelf\nVersion: {version}\n")
        put(info / "RECORD", "shelf/__init__.py,,\n")
        if is_from_a_folder:
            put(info / "direct_url.json", json.dumps({"url": "file:///shelf", "dir_info": {}}))

    install("1.0", 1)
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])
    lab = lab_with(tmp_path, "", "shelf.Net")
    with LocalLauncher(1, 1, StopRequest()) as pool:
        assert train(pool, [job := lab.jobs()[0]]) == {}
    assert job.folder.read_result().libraries["shelf"] == "1.0"

    install("2.0", 2)
    assert changes(lab) == []
    # The release of format 1 had a digest of the library in the fingerprint.
    install("1.0", 2)  # The user's own package, edited and installed again.
    assert changes(lab) == ([f"{packages}/shelf/**/*.py"] if is_from_a_folder else [])


def test_an_edit_to_a_probes_helper_measures_again_and_trains_nothing(lab, pool):
    probe = "import ablate\ndef probe(run):\n    yield ablate.Measurement('n', __import__('n').N)\n"
    put(lab.folder / "mine.py", probe)
    lab.write(probes={"n": {"_target_": "mine.probe"}}, switches={}, seeds=1)
    for number in (1, 2):
        put(lab.folder / "n.py", f"N = {number}\n")
        [job] = lab.jobs()
        assert not status(job).is_done
        assert train(pool, [job]) == {}
        assert status(job).readings["n"].values == [("n", None, number)]
    assert lab.steps_taken() == 40


def test_what_torch_compiles_is_not_the_users_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    assert is_users(f"{tmp_path}/net.py")
    assert not is_users(f"{tmp_path}/compiled/ab/kernel.main.so")
