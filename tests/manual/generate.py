"""Writes all that the manual takes from the code: `python -m tests.manual.generate`.

That is conf/study.schema.json, and what stands between `<!-- generated: NAME -->` and
`<!-- end -->` in the reference. It is committed, so that a code host shows it too.
"""

import inspect
import re
from functools import cached_property
from importlib.resources import files
from textwrap import dedent
from tomllib import loads

from ablate.config.groups import group_options
from tests.manual import docstrings, keys, make_schema
from tests.manual.pages import ROOT

REGION = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def as_text(words):
    """Keep Markdown from reading `<`, `*` or `[a](b)` as markup, outside of code."""
    parts = re.split(r"(`[^`]*`)", words)
    return "".join(each if each[:1] == "`" else re.sub(r"([<*])", r"\\\1", each) for each in parts)


def table(heading, rows):
    cells = [(f"`{name}`", as_text(str(text))) for name, text in rows.items()]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def block(language, text):
    return f"```{language}\n{text.strip()}\n```"


def sentence(text):
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


class BuiltIns(dict):
    def __missing__(self, group):
        return ", ".join(f"`{name}`" for name in sorted(group_options(group)))


def commands():
    pages = loads((files("ablate.cli") / "templates/help.toml").read_text("utf-8"))
    yield "| Command | Use it to |\n|---|---|\n" + "\n".join(
        f"| [`ablate {name}`](#ablate-{name}) | {sentence(page['summary'])} |"
        for name, page in pages["commands"].items()
    )
    for name, page in pages["commands"].items():
        lists = [(pages["shared"] | page)[each] for each in page.get("lists", ["options"])]
        options = {key: text for each in lists for key, text in each.items()}
        yield f"## ablate {name}"
        yield block("sh", page["examples"])
        yield as_text(f"{page['description']} {page.get('ending', '')}".strip())
        yield block("text", re.sub(r"\n +", "\n", page["usage"]))
        yield table("Option", {k: sentence(v.format_map(BuiltIns())) for k, v in options.items()})


def signature(value):
    """Return how a function or a class is called, without its types."""
    whole = inspect.signature(value)
    shown = [
        each.replace(annotation=each.empty)
        for name, each in whole.parameters.items()
        if name != "self"
    ]
    text = str(whole.replace(parameters=shown, return_annotation=whole.empty))
    return re.sub(r"<[^<>]*>", "...", text)


def documented(name, value):
    yield f"### {name}"
    if docstrings.is_called(value):
        yield f"`{value.__name__}{signature(value)}`"
    for part in re.split(r"\n\n(?=\S)", inspect.getdoc(value)):
        heading, _, body = part.partition(":\n")
        if heading == "Example":
            yield block("pycon", dedent(body))
        elif heading in ("Args", "Attributes", "Raises"):
            title = {"Args": "Argument", "Attributes": "Attribute"}.get(heading, heading)
            yield table(title, {k: sentence(v) for k, v in docstrings.entries(body).items()})
        elif heading in ("Returns", "Yields"):
            yield as_text(f"{heading}: {docstrings.on_one_line(body)}")
        else:
            yield re.sub(r"docs/([\w/-]+\.md)", r"[\g<0>](../\1)", as_text(part))
    if inspect.isclass(value) and (found := dict(members(value))):
        yield table("Member", found)


def members(cls):
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member)
        is_ours = is_method or isinstance(member, property | cached_property)
        if is_ours and name[0] != "_" and member.__doc__:
            words = inspect.getdoc(member).split("\n\nArgs:")[0].split("\n\nExample:")[0]
            yield name + (signature(member) if is_method else ""), docstrings.on_one_line(words)


def api():
    names = docstrings.public_names()
    for package in docstrings.PUBLIC_PACKAGES:
        yield f"## {package}"
        for name in sorted(names, key=str.lower):
            if name.rpartition(".")[0] == package:
                yield from documented(name, names[name])


def generated():
    """Return what each generated file should hold."""
    regions = {name: table("Key", rows) for name, rows in keys.tables().items()}
    regions |= {"commands": "\n\n".join(commands()), "api": "\n\n".join(api())}
    texts = {make_schema.PATH: make_schema.as_text(make_schema.Maker().study())}
    for name in ("study-keys", "commands", "api"):
        page = ROOT / f"docs/reference/{name}.md"
        texts[page] = REGION.sub(
            lambda found: f"{found[1]}\n{regions.pop(found[2])}\n\n{found[3]}",
            page.read_text("utf-8"),
        )
    assert not regions, f"No page has a place for {[*regions]}."
    return texts


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
