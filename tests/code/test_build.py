"""A variant's code is what git gives by hand, and the user's repository is only read."""

import hashlib
import os
import shlex
import shutil
from pathlib import Path

import pytest

from ablate.code import kept
from ablate.code.build import Builder
from ablate.code.changes import Conflict
from ablate.code.git import Repository
from ablate.errors import InputError
from tests.support.history import History

LINES = "".join(f"{name} = 0\n" for name in "ABCDEFGHIJKL")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("history"), {"src/model.py": LINES, "README": "x\n"})
    history.branch("a", {"src/model.py": ("A = 0", "A = 1")})
    history.branch("on-a", {"src/model.py": ("A = 1", "A = 2")}, start="a")
    history.branch("clash", {"src/model.py": ("A = 0", "A = 3")})
    history.branch("c", {"src/model.py": ("C = 0", "C = 1"), "new.py": "", "README": None})
    history.branch("c", {"src/model.py": ("F = 0", "F = 1")})
    history.commit({"src/model.py": ("L = 0", "L = 1")})
    return history


@pytest.fixture
def history(template, tmp_path):
    copy = object.__new__(History)
    copy.root = Path(shutil.copytree(template.root, tmp_path / "my project"))
    return copy


def build(history, commit=None, changes={}, constants={}):  # noqa: B006
    return Builder(Repository(history.root / "src")).build(commit, changes, constants)


def changed(code, path="src/model.py"):
    return [line for line in Path(code.overlay[path]).read_text().splitlines() if "= 0" not in line]


@pytest.mark.parametrize(
    ("commit", "changes", "commands"),
    [
        (None, ["a", "c"], ["merge a", "merge c"]),
        (None, ["on-a", "a"], ["merge a", "merge on-a"]),
        (None, ["c^!"], ["cherry-pick c"]),
        (None, ["a..on-a", "a^!"], ["cherry-pick a on-a"]),
        (None, ["main..c"], ["merge c"]),
        (None, [{"revert": "HEAD"}], ["revert HEAD"]),
        ("on-a", [{"revert": "a^!"}, {"revert": "on-a^!"}], ["checkout on-a~0", "revert on-a a"]),
        (None, [{"revert": "c"}, "c"], []),
        ("a", ["c"], ["checkout a~0", "merge c"]),
        (":/Try clash", [], ["checkout clash~0"]),
    ],
)
def test_the_tree_is_the_one_made_by_hand(history, commit, changes, commands):
    code = build(history, commit, {str(at): change for at, change in enumerate(changes)})
    assert code.tree == history.by_hand(*commands)


def test_the_working_tree_counts_with_its_edits_and_nothing_of_the_users_changes(history):
    history.git("update-index", "--split-index")
    history.write({"src/model.py": ("I = 0", "I = 1"), "data.csv": "1", "mine.py": "N = 1\n"})
    before = history.everything()
    code = build(history, changes={"c": "c"}, constants={"A": 5, "N": 2})
    assert changed(code) == ["A = 5", "C = 1", "F = 1", "I = 1", "L = 1"]
    assert changed(code, "mine.py") == ["N = 2"]
    assert code.overlay.keys() == {"src/model.py", "mine.py", "new.py", "README"}
    assert code.overlay["README"] is None
    at_head = build(history, "HEAD")
    assert (changed(at_head), list(at_head.overlay)) == (["L = 1"], ["src/model.py"])
    assert history.everything() == before


def test_an_edit_that_the_index_is_told_to_overlook_counts(history):
    history.git("update-index", "--assume-unchanged", "src/model.py")
    history.write({"src/model.py": ("I = 0", "I = 1")})
    assert changed(build(history, constants={"A": 5})) == ["A = 5", "I = 1", "L = 1"]


def test_equal_code_has_one_tree(history):
    assert len({build(history, name).tree for name in (None, ".", "HEAD", "main")}) == 1
    before = build(history, changes={"x": "c"}).tree
    history.git("rebase", "-q", "main", "c")
    history.git("checkout", "-q", "main")
    history.git("branch", "-m", "c", "renamed")
    assert build(history, changes={"y": "renamed"}).tree == before


def test_a_merged_branch_is_reverted_whole(history):
    before = build(history).tree
    history.git("merge", "-q", "c")
    assert build(history, changes={"x": {"revert": "c"}}).tree == before
    assert build(history, changes={"x": {"revert": "HEAD^!"}}).tree == before
    some = build(history, changes={"x": {"revert": "c", "paths": ["README"]}})
    assert list(some.overlay) == ["README"]


def test_a_conflict_names_the_two_changes_and_the_file(history):
    with pytest.raises(Conflict) as caught:
        build(history, changes={"x": "a", "innocent": "c~1", "y": "clash"})
    assert (caught.value.names, caught.value.files) == (["x", "y"], ["src/model.py"])


SAVED = {
    "as it is": lambda text: text.encode() + b"\n",
    "without the last newline": str.encode,
    "by Notepad": lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_patch_merges_with_a_change_in_its_context(history, saved):
    (history.root / "src/a.diff").write_bytes(SAVED[saved](history.git("diff", "main...a")))
    assert build(history, changes={"a": "a.diff", "c": "c"}).tree == history.by_hand(
        "merge a", "merge c"
    )


@pytest.mark.parametrize(
    "command",
    ["diff --no-prefix main...a", "diff --relative=src main...a", "format-patch --stdout -1 a"],
)
def test_a_patch_of_any_usual_form_applies(history, command):
    history.write({"src/a.patch": history.git(*command.split())})
    assert changed(build(history, changes={"a": "a.patch"})) == ["A = 1", "L = 1"]
    assert changed(build(history, "a", {"a": {"revert": "a.patch"}})) == []


def test_constants_and_patches_need_no_repository(tmp_path):
    (tmp_path / "train.py").write_text("N = 1\n")
    (tmp_path / "a.yaml").write_text("n: 1\n")
    (tmp_path / "p.diff").write_text("--- a.yaml\n+++ a.yaml\n@@ -1 +1 @@\n-n: 1\n+n: 2\n")
    builder = Builder(Repository(tmp_path))
    code = builder.build(None, {"p": "p.diff"}, {"N": 3})
    assert (changed(code, "train.py"), changed(code, "a.yaml")) == (["N = 3"], ["n: 2"])
    with pytest.raises(InputError, match="main needs a git repository"):
        builder.build("main")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("clsh", "changes.x: There is no revision clsh .* Did you mean clash"),
        ("main..--all", "looks like an option"),
        ("HEAD:README", "no revision HEAD:README"),
        ("gone.diff", "no patch file"),
        ("model.py", "model.py is no patch"),
        ("old.diff", "changes.x: the patch does not apply to src/model.py"),
        ("outside.diff", r"does not apply .*\.\./up"),
        ("a..on-a", "changes.x conflicts with the code .* in src/model.py"),
        ({"revert": "main"}, "does not record where the branch main began"),
    ],
)
def test_a_bad_change_is_refused(history, change, message):
    history.write(
        {
            "src/old.diff": "--- a/src/model.py\n+++ b/src/model.py\n@@ -1 +1 @@\n-Z = 0\n+Z = 1\n",
            "src/outside.diff": "--- /dev/null\n+++ b/../up\n@@ -0,0 +1 @@\n+x\n",
        }
    )
    with pytest.raises(InputError, match=message):
        build(history, changes={"x": change})


def test_modes_links_and_line_endings_are_those_of_a_checkout(history):
    history.git("checkout", "-qb", "odd")
    history.write({"run.sh": "true\n", "é\n.bat": "a\n", ".gitattributes": "*.bat eol=crlf\n"})
    (history.root / "run.sh").chmod(0o755)
    (history.root / "link").symlink_to("run.sh")
    history.git("add", "-A")
    history.commit({})
    history.git("checkout", "-q", "main")
    overlay = build(history, "odd").overlay
    assert os.access(overlay["run.sh"], os.X_OK)
    assert Path(overlay["link"]).readlink() == Path("run.sh")
    assert Path(overlay["é\n.bat"]).read_bytes() == b"a\r\n"


def test_a_submodule_is_shared_or_refused_by_name(history):
    inner = History(history.root / "lib", {"x.py": ""})
    history.git("add", "lib")
    history.commit({})
    assert list(build(history, changes={"a": "a"}).overlay) == ["src/model.py"]
    inner.commit({"x.py": "moved"})
    with pytest.raises(InputError, match="the submodule lib differs"):
        build(history, "HEAD")


def test_a_large_file_is_filled_in_or_refused_by_name(history):
    name = hashlib.sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 7\n"
    history.branch("big", {"w.bin": pointer})
    with pytest.raises(InputError, match=r"w\.bin is a pointer"):
        build(history, "big")
    history.write({f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}": "weights"})
    assert Path(build(history, "big").overlay["w.bin"]).read_text() == "weights"


def test_a_linked_worktree_is_read_from_inside_a_hook(history, tmp_path, monkeypatch):
    history.git("worktree", "add", "-q", str(tmp_path / "linked"), "a")
    monkeypatch.setenv("GIT_DIR", str(history.root / ".git"))
    code = Builder(Repository(tmp_path / "linked")).build(constants={"B": 1})
    assert changed(code) == ["A = 1", "B = 1"]


def test_kept_code_lacks_private_and_large_files_and_says_so(history, tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "LARGEST_KEPT", 100)
    history.commit({"big.csv": "1" * 101, "token.py": "private"})
    repository = Repository(history.root)
    trees = [Builder(repository).build(changes={"x": name}).tree for name in ("a", "c")]
    for tree in trees:
        kept.keep(repository, [tree], tmp_path / "results", lambda _, text: text == b"private")
    history.git(*shlex.split(kept.checkout_command(tmp_path / "results", trees[1]))[1:])
    clone = ("-C", f"code-{trees[1][:10]}")
    assert history.git(*clone, "ls-files").split() == ["new.py", "src/model.py"]
    assert history.git(*clone, "log", "--format=%b").split()[-2:] == ["big.csv", "token.py"]
