"""bAbI's text format: numbered sentences, where the number 1 starts a story."""

import re
from functools import lru_cache
from typing import NamedTuple

from ablate.errors import InputError
from ablate.tasks.babi_files import TextFile

_TEXT = r"\w[\w \xa0,'-]*"
# An answer is never a number, or a supporting fact would pass for an answer that is missing.
_ANSWER_WORD = r"[^\W\d][\w'-]*"
_STATEMENT = re.compile(rf"{_TEXT}\.")
_QUESTION = re.compile(rf"({_TEXT}\?)\s*({_ANSWER_WORD}(?:[,; ]+{_ANSWER_WORD})*)(?:\s[\s\d]*)?")
_TOKEN = re.compile(r"[\w'-]+|[.?]")
_FORMAT = (
    "Write a line as '1 Mary went home.' or as '2 Where is Mary?<tab>home<tab>1', "
    "with commas between several answers"
)


class Sentence(NamedTuple):
    words: tuple[str, ...]  # in lower case, ending with "." or "?"
    answer: tuple[str, ...]  # empty for a statement


Story = tuple[Sentence, ...]


# Room for every split of 20 tasks, so that a worker parses them once for all its runs.
@lru_cache(maxsize=64)
def parse_stories(file: TextFile) -> tuple[Story, ...]:
    stories: list[list[Sentence]] = []
    first_lines: list[int] = []
    story: list[Sentence] = []
    seen: dict[str, Sentence] = {}  # most sentences recur, and parsing is the slow part

    for line_number, line in enumerate(file.text.splitlines(), 1):
        fields = line.split(maxsplit=1)
        if not fields:
            continue
        number, text = fields[0], fields[-1]
        sentence = seen.get(text) or _parse_sentence(text)
        if sentence is None or not number.isdecimal():
            raise _fault(file, line_number, f"cannot read {line[:80]!r}. {_FORMAT}")
        seen[text] = sentence
        if number == "1":
            story = []
            stories.append(story)
            first_lines.append(line_number)
        elif number != str(len(story) + 1):
            expected = f"{len(story) + 1}, or 1 to start a story" if story else "1"
            raise _fault(file, line_number, f"numbered {number}, but should be {expected}")
        story.append(sentence)

    if not stories:
        raise InputError(f"{file.name} is empty. Use a complete copy.")
    for line_number, story in zip(first_lines, stories, strict=True):
        if not any(sentence.answer for sentence in reversed(story)):
            raise _fault(file, line_number, "this story has no question. Add one, or remove it")
    return tuple(map(tuple, stories))


def _parse_sentence(text: str) -> Sentence | None:
    text = text.rstrip().lower()
    if question := _QUESTION.fullmatch(text):
        return Sentence(tuple(_TOKEN.findall(question[1])), tuple(_TOKEN.findall(question[2])))
    if _STATEMENT.fullmatch(text):
        return Sentence(tuple(_TOKEN.findall(text)), ())
    return None


def _fault(file: TextFile, line_number: int, problem: str) -> InputError:
    return InputError(f"{file.name}, line {line_number}: {problem}.")
