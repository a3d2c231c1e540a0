"""The manual as plain Markdown: its links, its length, and the commands that it shows."""

import ast
import re
import shlex
import tomllib

import pytest

from ablate.config.options import SWEEP_OPTIONS, Options
from tests.manual.keys import tables
from tests.manual.pages import PAGES, ROOT, blocks, prose

GUIDE = sorted(ROOT.glob("docs/guide/**/*.md"))
HELP = tomllib.loads((ROOT / "ablate/cli/templates/help.toml").read_text("utf-8"))
KEYS = {key.partition(".")[0] for table in tables().values() for key in table}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_each_link_names_a_file_and_a_heading_that_exist():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "results/README.md"]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {name}#{anchor}")
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    sources = [
        *ROOT.glob("ablate/**/*.py"),
        *ROOT.glob("benchmarks/*.py"),
        *ROOT.glob("conf/*/*.yaml"),
    ]
    text = "".join(path.read_text("utf-8") for path in sources)
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_guide_can_be_read_in_an_hour():
    assert 5_000 < sum(len(page.read_text("utf-8").split()) for page in GUIDE) <= 15_000


def test_each_job_opens_with_an_example():
    jobs = [page for page in GUIDE if page.parent.name == "guide" and page.stem != "when-to-use"]
    openings = {page.name: page.read_text("utf-8").partition("\n```")[0] for page in jobs}
    assert [name for name, text in openings.items() if len(text.split()) > 80] == []


def test_each_python_block_compiles():
    programs = [(page, text) for page in PAGES for text in blocks(page, "python")]
    assert all(ast.parse(text, page).body for page, text in programs) and programs


def faults_of(line):
    """Return the command's name if there is no such command, or else its unknown options."""
    name, *arguments = shlex.split(line, comments=True)[1:]
    if name not in HELP["commands"]:
        return [name]
    if name in ("init", "train"):  # They pass their keys on, to a model and to Hydra.
        return []
    page = HELP["commands"][name]
    lists = [(HELP["shared"] | page)[each] for each in page.get("lists", ["options"])]
    listed = " ".join(f"{key} {text}" for each in lists for key, text in each.items())
    known = set(re.findall(r"\w+", listed)) | {*SWEEP_OPTIONS, "seed"}
    known |= KEYS - Options.model_fields.keys()
    given = (re.match(r"[~+]*(\w+)[^=]*=", each) for each in arguments)
    return [found[1] for found in given if found and found[1] not in known]


def test_each_command_takes_the_options_that_it_is_shown_with():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"(?:^ *|&& )(ablate .*?)(?= &&| \|| +\d?>|$)", text, re.MULTILINE)
    assert len(lines) > 50
    assert {line: found for line in lines if (found := faults_of(line))} == {}


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("ablate swep study=s.yaml", "swep"),
        ("ablate sweep study=s.yaml dryrun=true", "dryrun"),
        ("ablate sweep study=s.yaml port=5001", "port"),
    ],
)
def test_a_wrong_command_would_be_noticed(line, fault):
    assert faults_of(line) == [fault]
