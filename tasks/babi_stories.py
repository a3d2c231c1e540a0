"""bAbI's text format: numbered sentences, where the number 1 starts a story."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from ablate.errors import InputError
from ablate.tasks.babi_files import TextFile

_FULL_STOPS = (
    ".\N{DEVANAGARI DANDA}\N{DEVANAGARI DOUBLE DANDA}\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}"
    "\N{ETHIOPIC FULL STOP}\N{MYANMAR SIGN SECTION}\N{KHMER SIGN KHAN}\N{IDEOGRAPHIC FULL STOP}"
)
_QUESTION_MARKS = "?\N{ARABIC QUESTION MARK}\N{ETHIOPIC QUESTION MARK}\N{FULLWIDTH QUESTION MARK}"
_COMMAS = "\N{ARABIC COMMA}\N{ETHIOPIC COMMA}\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH COMMA}"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}\N{WORD JOINER}"
SENTENCE_ENDS = _FULL_STOPS + _QUESTION_MARKS

# The patterns are matched against a line's outline, in which those have their ASCII forms.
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
    words: tuple[str, ...]  # in lower case, ending with one of SENTENCE_ENDS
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
    outline = text if text.isascii() else "".join(map(_outline, text))

    def tokens(start: int, stop: int) -> tuple[str, ...]:
        found = [(text[slice(*t.span())], t[0]) for t in _TOKEN.finditer(outline, start, stop)]
        # A word with marks can be typed in several ways. Any other word stays as it is.
        return tuple(w if w == plain else unicodedata.normalize("NFC", w) for w, plain in found)

    if question := _QUESTION.fullmatch(outline):
        return Sentence(tokens(*question.span(1)), tokens(*question.span(2)))
    if _STATEMENT.fullmatch(outline):
        return Sentence(tokens(0, len(text)), ())
    return None


@cache
def _outline(character: str) -> str:
    """Return the ASCII character of the same role: "." for any full stop, "a" for a mark."""
    if unicodedata.category(character).startswith("M") or character in _JOINERS:
        return "a"
    plain_forms = {_FULL_STOPS: ".", _QUESTION_MARKS: "?", _COMMAS: ","}
    return next((plain for kind, plain in plain_forms.items() if character in kind), character)


def _fault(file: TextFile, line_number: int, problem: str) -> InputError:
    return InputError(f"{file.name}, line {line_number}: {problem}.")
