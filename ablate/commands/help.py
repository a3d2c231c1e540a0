"""What `--help` prints. The words are in templates/help.toml, and argparse lays them out."""

import tomllib
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from functools import partial
from importlib.resources import files
from textwrap import indent

_PAGES = tomllib.loads((files("ablate.commands") / "templates" / "help.toml").read_text("utf-8"))
COMMANDS = _PAGES["commands"]


def help_text(command: str | None = None) -> str:
    """Return a command's help, or the overview."""
    page = COMMANDS[command] if command else _PAGES["overview"]
    parser = ArgumentParser(
        usage=page["usage"],
        description=page["description"],
        epilog=f"examples:\n{indent(page['examples'], '  ')}\n{page.get('ending', '')}",
        formatter_class=partial(RawDescriptionHelpFormatter, max_help_position=26),
        add_help=False,
    )
    if command:
        tables = [(_PAGES["shared"] | page)[name] for name in page.get("lists", ["options"])]
        entries = {key: text for table in tables for key, text in table.items()}
    else:
        entries = {name: each["summary"] for name, each in COMMANDS.items()}
    section = parser.add_argument_group("options" if command else "commands")
    for name, text in entries.items():
        section.add_argument("entry", metavar=name, help=text.format_map(_BuiltInNames()))
    return parser.format_help().rstrip()


class _BuiltInNames(dict[str, str]):
    """Fills in `{model}` and the like with the names of that config group's files."""

    def __missing__(self, group: str) -> str:
        names = (file.name for file in (files("ablate.conf") / group).iterdir())
        return ", ".join(sorted(n.removesuffix(".yaml") for n in names if n.endswith(".yaml")))
