"""`ablate explain`, on histories whose commits' true gains are known."""

from pathlib import Path

import pandas as pd
import pytest


def commit(project, subject, old, new, *, is_news=False):
    news = {"NEWS.md": f"{Path('NEWS.md').read_text()}{subject}\n"} if is_news else {}
    return project.commit({"model.py": (old, new)} | news, subject)


def findings(project, answer):
    """Return each part's subjects, with its verdict or else its status, and whether it is kept."""
    return {
        " + ".join(project.git("log", "-1", "--format=%s", each) for each in part["commits"]): (
            part["verdict"] if part["status"] == "tested" else part["status"],
            part["kept"],
        )
        for part in answer["comparisons"]
    }


def gains_after(project, start, patch):
    project.git("checkout", "-q", "--detach", start)
    project.git("apply", patch)
    exec(Path("model.py").read_text(), names := {})
    return names["gains"]()


def seeds_in(folder):
    return set(pd.read_csv(Path(folder) / "runs.csv")["seed"])


@pytest.mark.slow
def test_twelve_commits_are_named_rightly_and_the_patch_applies(project):
    project.git("tag", "v1")
    commit(project, "help", "A = 0", "A = 4", is_news=True)
    project.commit({"README.md": "A model.\n"}, "docs 1")
    commit(project, "define", "C = 0", "def extra(): return 0.001\nC = 0.0")
    commit(project, "nothing 1", "D = 0", "D = 0.001", is_news=True)
    commit(project, "hurt", "E = 0", "E = -4", is_news=True)
    project.commit({"README.md": "A good model.\n"}, "docs 2")
    commit(project, "nothing 2", "F = 0", "F = 0.001")
    commit(project, "use", "D, E, F]", "D, E, F, extra()]")
    project.commit({"train.py": ("import model", "import model\n\nUNUSED = 1")}, "nothing 3")
    commit(project, "help too", "B = 0", "B = 4", is_news=True)
    project.commit({"train.py": ("noise * step / 3", "step / 3 * noise")}, "nothing 4")
    project.commit({"docs/guide.md": "Run it.\n"}, "docs 3")
    before = project.everything()
    answer = project.ask("explain", "v1..HEAD", "within=1", "results_dir=../results")

    assert project.everything() == before
    found = findings(project, answer)
    assert {found.pop(f"nothing {n}") for n in "1234"} <= {
        ("negligible", False),
        ("not estimable", False),
    }
    assert found == {
        "help": ("helps", True),
        "help too": ("helps", True),
        "hurt": ("hurts", False),
        "define + use": ("negligible", False),
        **{f"docs {n}": ("same code", False) for n in "123"},
    }
    assert "docs" not in "".join(pd.read_csv(Path(answer["report"]) / "runs.csv")["variant"])
    checks = {each["variant"]: each["difference"] for each in answer["checks"]}
    assert checks == pytest.approx(
        {"the start": -8, "all commits": -4, "all that do not hurt": 0}, abs=0.5
    )
    assert seeds_in(answer["report"]).isdisjoint(seeds_in(answer["report"] + "-check"))
    assert Path(answer["patch"]).parent == Path(answer["report"])
    assert gains_after(project, "v1", answer["patch"]) == [4, 4, 0, 0, 0, 0]
    assert project.git("status", "--short") == " M model.py"


def test_commits_that_edit_one_line_are_one_group(project):
    commit(project, "first", "A = 0", "A = 1")
    project.commit({"NEWS.md": "1\n"}, "docs")
    commit(project, "second", "A = 1", "A = 5")
    answer = project.ask("explain", "HEAD~3..HEAD", "seeds=3")
    found = findings(project, answer)
    assert found == {"first + second": ("helps", True), "docs": ("same code", False)}
    assert sorted(project.trained()) == [0] * 6 + [5] * 6
    assert gains_after(project, "HEAD~3", answer["patch"])[0] == 5


@pytest.mark.slow
def test_commits_that_stand_in_for_each_other_are_not_both_lost(project):
    commit(project, "either", "return [A, B,", "return [max(A, B), A / 1e9, B / 1e9,")
    commit(project, "one", "A = 0", "A = 5")
    commit(project, "other", "B = 0", "B = 5")
    commit(project, "hurt", "C = 0", "C = -5")
    answer = project.ask("explain", "HEAD~3..HEAD", "seeds=4")
    assert findings(project, answer) == {
        "one": ("open", True),
        "other": ("open", True),
        "hurt": ("hurts", False),
    }
    assert sum(gains_after(project, "HEAD~3", answer["patch"])) == pytest.approx(5)


@pytest.mark.slow
def test_a_commit_without_which_nothing_runs_is_kept(project):
    project.commit({"model.py": ("def gains", "def gians")}, "Break")
    commit(project, "mend", "def gians", "def gains")
    commit(project, "hurt", "A = 0", "A = -5")
    answer = project.ask("explain", "HEAD~2..HEAD", "seeds=3")
    assert findings(project, answer) == {"mend": ("needed", True), "hurt": ("hurts", False)}
    assert gains_after(project, "HEAD~2", answer["patch"]) == [0] * 6


@pytest.mark.slow
def test_a_branch_that_merged_its_base_is_explained_against_that_base(project):
    project.branch("idea", {"model.py": ("A = 0", "A = 5")})
    commit(project, "meanwhile", "B = 0", "B = -2")
    project.git("checkout", "-q", "idea")
    project.git("merge", "--no-edit", "main")
    answer = project.ask("explain", "main..idea", "seeds=3")
    assert findings(project, answer) == {"Try idea": ("helps", True)}
    assert gains_after(project, "main", answer["patch"])[:2] == [5, -2]


@pytest.mark.slow
def test_there_is_no_patch_if_nothing_helps(project):
    commit(project, "hurt", "A = 0", "A = -5")
    answer = project.ask("explain", "HEAD^!", "seeds=3")
    assert (answer["patch"], [each["verdict"] for each in answer["checks"]]) == (None, ["helps"])


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("HEAD", 2, "no range of commits"),
        ("HEAD~ HEAD", 2, "Name one range"),
        ("HEAD..HEAD~", 2, "Put the older end first"),
        ("v9..HEAD", 2, "no revision v9"),
        ("HEAD^! require=helps", 2, "no setting require"),
        ("HEAD^! seeds=2", 2, "at least 3 seeds"),
        ("HEAD^!", 1, "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_explained_is_named(project, arguments, code, message):
    commit(project, "crash", "A = 0", "A = 1 / 0")
    assert message in project.ask("explain", *arguments.split(), code=code)["error"]
