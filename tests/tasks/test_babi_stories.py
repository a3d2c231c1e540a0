import pytest

from ablate.errors import InputError
from ablate.tasks.babi_files import TextFile
from ablate.tasks.babi_stories import parse_stories

CLEAN = "1 Ada took the lamp.\n2 What has Ada? \tlamp,rope\t1\n1 Is Bo in?\tno\t1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace("\t", "    "),
        CLEAN.replace("\t1", ""),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace(".", " .").replace("?", " ?"),
        CLEAN.upper().rstrip(),
    ],
)
def test_ways_of_typing_a_file_give_the_same_stories(text):
    assert parse_stories(TextFile("qa1.txt", text)) == (
        (
            (("ada", "took", "the", "lamp", "."), ()),
            (("what", "has", "ada", "?"), ("lamp", "rope")),
        ),
        ((("is", "bo", "in", "?"), ("no",)),),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("lamp,rope", ""), "line 2: cannot read"),
        (CLEAN.replace("Ada?", "Ada"), "line 2: cannot read"),
        (CLEAN.replace("1 Ada", "Ada"), "line 1: cannot read"),
        (CLEAN.replace("2 What", "3 What"), "line 2: numbered 3, but should be 2, or 1"),
        (CLEAN.replace("1 Ada", "\n2 Ada"), "line 2: numbered 2, but should be 1"),
        (CLEAN.replace("lamp.\n", "lamp. "), "line 1: cannot read"),
        (CLEAN + "1 Ada took th", "line 4: cannot read"),
        (CLEAN + "1 Ada took the lamp.\n", "line 4: this story has no question"),
        ("\n", "is empty"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=f"qa1.txt,? {message}"):
        parse_stories(TextFile("qa1.txt", text))


@pytest.mark.parametrize(
    ("statement", "question", "answers", "comma"),
    [
        ("सीता रसोई में गयी ।", "सीता कहाँ है ?", "रसोई बगीचा", ","),
        ("राम क्\u200dषेत्र में है ॥", "राम कहाँ है ?", "क्\u200dषेत्र", ","),
        ("சீதா வீட்டில் இருக்கிறாள் .", "சீதா எங்கே ?", "வீட்டில்", ","),
        ("مریم می\u200cرود \u06d4", "مریم کجاست ؟", "بَیت باغ", "،"),
    ],
    ids=["Hindi", "joiner", "Tamil", "Arabic script"],
)
def test_marks_and_joiners_stay_in_their_words(statement, question, answers, comma):
    typed = [line[:-2] + line[-1] for line in (statement, question)]  # no space before the end
    text = f"1 {typed[0]}\n2 {typed[1]}\t{answers.replace(' ', comma)}\t1\n"
    words = [tuple(line.split()) for line in (statement, question, answers)]
    assert parse_stories(TextFile("qa1.txt", text)) == (((words[0], ()), (words[1], words[2])),)


def test_a_word_with_marks_has_one_spelling_and_no_other_word_changes():
    # NFC would rewrite the last two, and so change vocabularies that runs were trained on.
    text = "1 Is cafe\u0301 \u0958 \uf900?\tcaf\u00e9\n"
    (((words, answer),),) = parse_stories(TextFile("qa1.txt", text))
    assert (words, answer) == (("is", "caf\u00e9", "\u0958", "\uf900", "?"), ("caf\u00e9",))
