import re
from base64 import b64decode
from html import unescape
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from torch import nn

from ablate import DNC, LSTM, Batch, InputError
from ablate.report.inspection import write_page
from ablate.tasks.babi import Babi
from ablate.tasks.copy import Copy
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from ablate.tasks.repeat_copy import RepeatCopy
from tests.support.in_memory import InMemory

SMALL = {"hidden_size": 8, "cells": 5, "word_size": 4, "backend": "reference"}
MSD = SMALL | {"masking": True, "sharpness": True, "deallocation": True}


@pytest.fixture
def render(tmp_path):
    def render(subjects, **options):
        path = tmp_path / "pages" / "inspect.html"
        write_page(subjects, path, **options)
        return path.read_text(encoding="utf-8")

    return render


def titles(page):
    return [unescape(title) for title in re.findall("<h3>(.*?)</h3>", page)]


def images(page, title):
    """Each picture of that title, as [columns, rows, rgb]."""
    found = re.findall(f'<img src="data:image/png;base64,([^"]*)" alt="{title}"', page)
    return [imread(BytesIO(b64decode(unescape(data))))[..., :3].swapaxes(0, 1) for data in found]


def darkness(image):
    """The shaded values, recovered from the red channel, in which ink is 0x1f."""
    return (1 - image[..., 0]) / (1 - 0x1F / 255)


def test_pictures_hold_the_example_and_the_models_trace(render):
    subject = InMemory(DNC, KeyValueTwoWay, model_options=MSD | {"read_heads": 2}, max_words=4)
    page = render({"DNC-MSD": subject})
    batch = subject.batches(subject.task())[8]
    with torch.no_grad():
        outputs, trace = subject.network().model.trace(batch.inputs[:1])

    assert np.array_equal(darkness(*images(page, "Input")).round(), batch.inputs[0] > 0)
    assert np.array_equal(darkness(*images(page, "Target")).round(), batch.targets[0])
    (output,) = images(page, "Output")
    wrong = ((outputs[0] > 0) != batch.targets[0]) & batch.mask[0, :, None]
    assert np.array_equal(output[..., 0] - output[..., 1] > 0.5, wrong)
    for head, picture in enumerate(images(page, "Read modes")):
        assert darkness(picture) == pytest.approx(trace["read_modes"][0, :, head].numpy(), abs=0.02)
    assert [picture.shape for picture in images(page, "Read weights")] == [(12, 5, 3)] * 2
    memory = {"Write weights", "Usage", "Gates", "Forward links", "Backward links", "Read mask"}
    assert memory < set(titles(page))
    assert "answers, phase 2" in page


def test_two_runs_share_the_first_runs_example(render):
    dnc = InMemory(DNC, RepeatCopy, model_options=SMALL, max_length=3, max_repeats=2)
    page = render({"DNC": dnc, "LSTM": InMemory(LSTM, Copy)})
    assert np.array_equal(*images(page, "Input"))
    assert not np.array_equal(*images(page, "Output"))
    assert len(images(page, "Usage")) == 1
    assert "This model has none." in page
    assert "Read mask" not in titles(page)


def test_a_model_without_a_trace_gets_its_behaviour_and_its_gradient(render):
    page = render({"LSTM": InMemory(LSTM, Copy, min_length=3, max_length=3)})
    assert titles(page) == ["Input", "Target", "Output", "Gradient"]
    plot = b64decode(unescape(re.search('svg\\+xml;base64,(.*?)"', page)[1])).decode()
    lines = re.findall(r' d="([^"]*)"[^>]*stroke-width: 2\b', plot)
    assert [len(line.splitlines()) for line in lines] == [8, 8]


def test_the_page_is_self_contained_and_labels_stay_text(render):
    label = '<script src="x.js">$é & co$'
    page = render({label: InMemory(LSTM, Copy)})
    assert label in unescape(page) and label not in page
    assert all(address.startswith("data:") for address in re.findall('(?:src|href)="(.*?)"', page))


def test_every_example_can_be_chosen_and_no_other(render):
    runs = {"LSTM": InMemory(LSTM, Copy)}
    shown = [images(render(runs, example=example), "Input")[0] for example in (0, 1, 16, 63)]
    assert len({picture.tobytes() for picture in shown}) == 4
    for example in (-1, 64):
        with pytest.raises(InputError, match="between 0 and 63"):
            render(runs, example=example)


def test_runs_that_cannot_share_an_input_are_refused(render):
    with pytest.raises(InputError, match=r"a and b cannot run on the same input: .* input size"):
        render({"a": InMemory(LSTM, Copy), "b": InMemory(LSTM, KeyValueTwoWay)})
    with pytest.raises(InputError, match="one run or two, not 3"):
        render(dict.fromkeys("abc", InMemory(LSTM, Copy)))


def test_a_story_marks_each_answer(render, tmp_path):
    story = "1 Ada is in the attic.\n2 Where is Ada?\tattic\t1\n3 Where is Bo?\tshed\t1\n"
    for split in ("train", "test"):
        (tmp_path / f"qa1_{split}.txt").write_text(story + "1 Where is Bo?\tshed\t1\n")
    options = {"path": tmp_path, "tasks": [1], "embedding_size": 4}
    attic = Babi(**options).vocabulary.index("attic")

    def always_attic(input_size, output_size):
        model = nn.Linear(input_size, output_size)
        model.bias.data[attic] = 100
        return model

    page = render({"guess": InMemory(always_attic, Babi, **options)}, example=1)
    lines = re.findall("<p>(.*?)</p>", page, re.DOTALL)
    assert [" ".join(re.sub("<.*?>", "", line).split()) for line in lines] == [
        "ada is in the attic.",
        "where is ada? ✓ attic",
        "where is bo? ✗ attic, should be shed",
    ]


def test_a_danda_ends_a_line_of_the_story(render, tmp_path):
    for split in ("train", "test"):
        story = "1 सीता रसोई में है।\n2 सीता कहाँ है?\tरसोई\t1\n"
        (tmp_path / f"qa1_{split}.txt").write_text(story, encoding="utf-8")
    page = render({"LSTM": InMemory(LSTM, Babi, path=tmp_path, tasks=[1], embedding_size=4)})
    assert re.findall("<p>(.*?)</p>", page, re.DOTALL)[0].strip() == "सीता रसोई में है।"


@pytest.fixture
def gated():
    """The user's model in the docs."""
    text = (Path(__file__).parents[3] / "docs/reference/inspection.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(from torch.*?)```", text, re.DOTALL)
    exec(code, namespace := {})
    return namespace["Gated"]


def headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


def test_a_users_model_declares_its_own_sections(render, gated):
    mine = InMemory(gated, Copy)
    page = render({"mine": mine, "DNC": InMemory(DNC, Copy, model_options=SMALL)})
    assert headings(page)[1:3] == ["Gating", "Writing and reading"]
    assert "passed" in titles(page) and "gates" not in titles(page)
    wanted = mine.network().model.gate(mine.batches(mine.task())[8].inputs[0]).sigmoid()
    assert darkness(images(page, "Gates")[0]) == pytest.approx(wanted.detach().numpy(), abs=0.02)


@pytest.mark.parametrize("passes_on", [True, False])
def test_a_wrapper_has_its_inner_models_sections_if_it_passes_the_trace_on(
    render, gated, passes_on
):
    def wrapper(input_size, output_size):
        model = nn.Sequential(gated(input_size, output_size))
        if passes_on:
            model.trace = model[0].trace
        return model

    assert ("Gating" in headings(render({"mine": InMemory(wrapper, Copy)}))) == passes_on


@pytest.mark.parametrize("answer", [None, ["Gates"]])
def test_sections_of_the_wrong_kind_are_refused(render, gated, answer):
    gated.page_sections = lambda self, traced: answer
    with pytest.raises(InputError, match=r"Gated\.page_sections must yield"):
        render({"mine": InMemory(gated, Copy)})


def test_another_models_trace_is_shown_under_its_own_names(render):
    class Attentive(nn.Linear):
        def __init__(self, input_size, output_size):
            super().__init__(input_size, output_size)

        def trace(self, inputs):
            return self(inputs), {"attention": inputs @ inputs.mT, "usage": inputs.sum(-1) / 0}

    page = render({"mine": InMemory(Attentive, Copy, min_length=2, max_length=2)})
    assert titles(page)[-2:] == ["attention", "usage"]
    assert [images(page, name)[0].shape for name in ("attention", "usage")] == [
        (6, 6, 3),
        (6, 1, 3),
    ]


@pytest.mark.parametrize(
    ("inputs", "targets", "rows"),
    [
        (torch.linspace(-1, 1, 48).view(2, 2, 3, 4), torch.tensor([2, 0]), 6),
        (torch.linspace(-1, 1, 48).view(2, 24), torch.linspace(0, 5, 6).view(2, 3), 1),
        (torch.linspace(-1, 1, 48).view(2, 6, 4), torch.tensor([0.5, 2.0]), 6),
    ],
    ids=["image to class", "vector to vector", "sequence to number"],
)
def test_a_task_without_a_time_axis_still_gets_a_page(render, inputs, targets, rows):
    class Fixed:
        input_size, output_size = 24, 3

        def test_batches(self, batch_size, generator):
            yield Batch(inputs, targets)

        def metrics(self, outputs, batch):
            return {"score": (3.0, 4.0)}

    def mlp(input_size, output_size):
        return nn.Sequential(nn.Flatten(), nn.Linear(input_size, output_size))

    page = render({"MLP": InMemory(mlp, Fixed)})
    assert titles(page) == ["Input", "Target", "Output"]
    assert images(page, "Input")[0].shape == (24 // rows, rows, 3)
    assert "score 0.75" in page
