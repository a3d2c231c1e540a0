"""The programs that a page of the docs shows."""

import re
import textwrap

FENCED = r"^```(?P<language>\w+)\n(?P<fenced>(?s:.*?))^```$"
INDENTED = r"(?<=\n\n)(?P<indented>(?:    (?:ablate|export|make|pip|python) .*\n)+)"
NAME = "(?:init|inspect|report|status|sweep|train|ui)"
# `ablate train -m` and `ablate report study=...` only name a command.
INLINE = rf"`(?P<inline>ablate {NAME} (?!-m`|study=\.\.\.)[^`\n]+)`"
PRINTED = ("text", "mermaid")


def blocks_of(page):
    """Return its code, files and commands, in order, each as [language, text].

    Commands are `sh` if they are set apart, and `inline` if they stand in a sentence.
    """
    blocks = []
    for found in re.finditer(f"{FENCED}|{INDENTED}|{INLINE}", page, re.MULTILINE):
        if found["indented"]:
            blocks.append(["sh", textwrap.dedent(found["indented"])])
        elif found["inline"]:
            blocks.append(["inline", found["inline"]])
        elif found["language"] not in PRINTED:
            blocks.append([found["language"], found["fenced"]])
    return blocks
