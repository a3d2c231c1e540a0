"""Checks on the real bAbI data, whose archive the environment variable ABLATE_BABI names."""

import os

import pytest
import torch

from ablate.tasks.babi import Babi

ARCHIVE = os.environ.get("ABLATE_BABI")
pytestmark = pytest.mark.skipif(not ARCHIVE, reason="set ABLATE_BABI to the bAbI archive's path")


@pytest.mark.parametrize(
    ("split", "counts"), [("train", (6_267, 20_000, 21_082)), ("test", (6_267, 20_000, 21_069))]
)
def test_stories_questions_and_answer_words_of_en(split, counts):
    stories = [story for _, story in Babi(ARCHIVE, "en").splits[split]]
    answers = [sentence.answer for story in stories for sentence in story if sentence.answer]
    assert (len(stories), len(answers), sum(map(len, answers))) == counts


def test_evaluation_covers_the_test_split_with_little_padding():
    task = Babi(ARCHIVE, "en")
    batches = list(task.test_batches(2, torch.Generator()))
    lengths = torch.cat([batch.lengths for batch in batches])
    assert len(task.vocabulary) == 156 + len(["", ".", "?"])
    assert (len(lengths), lengths.max()) == (6_267, 1_408)
    assert sum(batch.mask.sum() for batch in batches) == 21_069
    assert sum(batch.inputs.numel() for batch in batches) < 1.05 * lengths.sum()


def test_answers_of_task_1_follow_from_the_tokens():
    task = Babi(ARCHIVE, "en", [1])
    for batch in task.test_batches(2, torch.Generator()):
        for inputs, targets, mask in zip(batch.inputs, batch.targets, batch.mask, strict=True):
            places, sentence, expected = {}, [], []
            for word in filter(None, (task.vocabulary[token] for token in inputs.tolist())):
                if word == ".":
                    places[sentence[0]] = sentence[-1]
                elif word == "?":
                    expected.append(places[sentence[-1]])
                sentence = [] if word in ".?" else [*sentence, word]
            assert [task.vocabulary[token] for token in targets[mask]] == expected
