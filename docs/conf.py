"""Sphinx's settings. `make docs` builds the site from the Markdown that a code host shows.

The source folder is the repository's root, so a relative link works in both places.
"""

import re
import shutil
from pathlib import Path

project = "ablate"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "*/README.md", "results/**/report.md"]
exclude_patterns = [".*", "ablate", "build", "tests", "**/results"]
exclude_patterns += [
    f"results/{each.name}"
    for each in Path(__file__).parents[1].glob("results/*/")
    if each.name != "published"
]
myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
smartquotes = False  # They would turn --seed into a dash.
highlight_language = "text"

html_theme = "furo"
html_title = "ablate"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = html_show_sphinx = html_use_index = False

SECTIONS = [
    "Guide <docs/guide/index>",
    "docs/faq",
    "docs/glossary",
    "docs/reference/index",
    "docs/research/index",
    "docs/contributing/index",
    "examples/README",
    "CHANGELOG",
]


def children(name, text):
    """Return the pages that the sidebar shows under one: those that a section's tables list."""
    if name == root_doc:
        return SECTIONS
    return re.findall(r"^\| \[[^]]+\]\((\w[\w/-]*)\.md\)", text, re.M) * name.endswith("/index")


def adapt(app, name, source):
    """Give a page what only the site needs, and unlink folders, which only a code host shows."""
    folder = Path(app.srcdir, name).parent
    text = re.sub(
        r"\[([^][]+)\]\(([\w./-]+)\)",
        lambda link: link[1] if (folder / link[2]).is_dir() else link[0],
        source[0],
    )
    if name.startswith("results/"):
        text = f"---\norphan: true\nnosearch: true\n---\n{text}"
    if pages := children(name, text):
        text += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```\n"])
    source[0] = text


def add_front_page(app, error):
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", adapt)
    app.connect("build-finished", add_front_page)
