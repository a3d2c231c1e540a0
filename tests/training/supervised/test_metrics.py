"""A split's metrics against scikit-learn's, and the forms that data and models may take."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk
from torch import nn

from ablate import InputError, Supervised
from ablate.training.tasks import Evaluator, Network
from tests.support.parts import squared

SIZES = [1, 7, 64]


def scores(data, model=None, size=7, **options):
    """By default the inputs are the predictions."""
    task, model = Supervised(train=data, test=data, **options), model or nn.Identity()
    network = Network(nn.Identity(), model, task.caller(model))
    return Evaluator(task, size, torch.device("cpu"))(network)


def drawn(columns, seed=0):
    """Rounded, so that scores tie."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(50) ** 2 * columns).astype(int)
    return (rng.normal(size=(50, columns)) + np.eye(columns)[labels]).round(), labels


def softmax(logits):
    return torch.tensor(logits).softmax(1).numpy()


@pytest.mark.parametrize("size", SIZES)
def test_several_classes(size):
    logits, labels = drawn(4)
    logits += np.random.default_rng(1).random(logits.shape)
    assert scores((logits, labels), size=size) == pytest.approx(
        {
            "loss": sk.log_loss(labels, softmax(logits)),
            "accuracy": sk.accuracy_score(labels, logits.argmax(1)),
            "f1": sk.f1_score(labels, logits.argmax(1), average="macro"),
            "auc": sk.roc_auc_score(labels, softmax(logits), multi_class="ovr"),
        }
    )


@pytest.mark.parametrize("size", SIZES)
def test_two_classes_with_tied_scores(size):
    logits, labels = drawn(2)
    predicted, margin = logits.argmax(1), logits[:, 1] - logits[:, 0]
    expected = {
        "loss": sk.log_loss(labels, softmax(logits)),
        "accuracy": sk.accuracy_score(labels, predicted),
        "f1": sk.f1_score(labels, predicted),
        "auc": sk.roc_auc_score(labels, margin),
    }
    one_logit = scores((margin[:, None], labels), size=size, loss="binary_cross_entropy")
    assert one_logit == pytest.approx(expected)
    macro = {"macro_f1": sk.f1_score(labels, predicted, average="macro")}
    assert scores((logits, labels), size=size) == pytest.approx(expected | macro)


@pytest.mark.parametrize("size", SIZES)
def test_several_labels(size):
    logits, labels = drawn(3)[0], drawn(3, seed=1)[0] > 0
    found = scores((logits, labels), size=size, loss="binary_cross_entropy")
    assert [found[name] for name in ("accuracy", "f1", "auc")] == pytest.approx(
        [
            sk.accuracy_score(labels, logits > 0),
            sk.f1_score(labels, logits > 0, average="macro"),
            sk.roc_auc_score(labels, logits),
        ]
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("columns", [1, 3])
def test_regression_is_never_broadcast(size, columns):
    predictions, targets = 1e6 + drawn(columns)[0], 1e6 + drawn(columns, seed=1)[0].squeeze()
    error = sk.mean_squared_error(targets, predictions)
    assert scores((predictions, targets), size=size, loss="mse") == pytest.approx(
        {
            "loss": error,
            "mse": error,
            "mae": sk.mean_absolute_error(targets, predictions),
            "r2": sk.r2_score(targets, predictions),
        }
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("is_image", [False, True])
def test_padding_and_class_weights_count_as_in_one_batch(size, is_image):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(20, 3, 2, 5, generator=generator)
    labels = torch.randint(3, (20, 2, 5), generator=generator)
    labels[
        torch.rand(20, 2, 5, generator=generator) < torch.linspace(0, 1, 20)[:, None, None]
    ] = -100
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.2]))
    data = (logits, labels) if is_image else (logits.flatten(2).mT, labels.flatten(1))
    found, counts = scores(data, size=size, loss=loss), labels != -100
    assert found["loss"] == pytest.approx(loss(logits, labels).item())
    assert found["accuracy"] == sk.accuracy_score(labels[counts], logits.argmax(1)[counts])


def test_a_users_loss_and_metric_are_not_broadcast_on_a_table_from_pandas():
    predictions, targets = drawn(1)[0], drawn(1, seed=1)[0][:, 0]
    data = pd.DataFrame(predictions), pd.Series(targets, index=range(50, 0, -1))
    found = scores(data, loss=squared, metrics={"own": squared})
    error = sk.mean_squared_error(targets, predictions)
    assert found == pytest.approx({"loss": error, "own": error})


def test_functions_get_the_whole_split_and_scikit_learns_the_truth_first():
    logits, labels = drawn(2)
    given = {
        "precision": sk.precision_score,
        "ap": sk.average_precision_score,
        "surest": lambda predictions, targets: predictions[targets == 1, 1].max(),
    }
    found = scores((logits, labels), metrics=given)
    assert [found[name] for name in given] == pytest.approx(
        [
            sk.precision_score(labels, logits.argmax(1)),
            sk.average_precision_score(labels, softmax(logits.astype("float32"))[:, 1]),
            softmax(logits)[labels == 1, 1].max(),
        ]
    )


class Keywords(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, tokens, scale=None, labels=None):
        logits = tokens * scale[:, None]
        loss = None if labels is None else 2 * nn.functional.cross_entropy(logits, labels)
        return self.wrap(logits, loss)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits, loss: SimpleNamespace(loss=loss, logits=logits),
        lambda logits, loss: {"loss": loss, "scores": logits},
        lambda logits, loss: (logits, loss),
        lambda logits, loss: (loss, logits),
    ],
)
def test_dicts_are_keywords_and_a_model_may_return_its_own_loss(wrap):
    logits, labels = drawn(3)
    rows = [
        {"text": "a", "index": 0, "scale": -1.0, "tokens": (-row).tolist(), "label": int(label)}
        for row, label in zip(logits, labels, strict=True)
    ]
    loss, accuracy = sk.log_loss(labels, softmax(logits)), np.mean(logits.argmax(1) == labels)
    for name, factor in ((None, 2), ("model", 2), ("cross_entropy", 1)):
        found = scores(rows, Keywords(wrap), loss=name)
        assert (found["loss"], found["accuracy"]) == pytest.approx((factor * loss, accuracy))


def test_an_input_named_y_is_not_taken_for_the_targets():
    class Pair(nn.Module):
        def forward(self, x, y):
            return x - y

    logits, labels = drawn(3)
    expected, parts = scores((logits, labels)), (2 * logits, logits, labels)
    assert scores(parts, Pair()) == expected
    assert scores(dict(zip(("x", "y", "label"), parts, strict=True)), Pair()) == expected


def test_every_form_of_the_same_examples_scores_alike():
    logits, labels = drawn(3)
    pairs = list(zip(logits, labels, strict=True))
    forms = [
        pairs,
        [[row.tolist(), int(label)] for row, label in pairs],
        [{"image": row, "target": np.int32(label)} for row, label in pairs],
        {"features": logits, "y": labels},
        [logits, labels[:, None]],
        torch.utils.data.TensorDataset(torch.tensor(logits), torch.tensor(labels)),
    ]
    expected = scores((logits, labels), loss="cross_entropy")
    assert all(scores(form, loss="cross_entropy") == expected for form in forms)


def test_examples_of_several_lengths_need_a_collate_function():
    rows = [([0.0, 1.0, 2.0][: 2 + n % 2], 1) for n in range(14)]

    def pad(examples):
        inputs, targets = zip(*examples, strict=True)
        return torch.tensor([[*each, -9.0][:3] for each in inputs]), torch.tensor(targets)

    with pytest.raises(InputError, match=r"task\.collate"):
        scores(rows)
    assert scores(rows, collate=pad)["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (torch.utils.data.DataLoader([1]), "is a DataLoader"),
        ({"train": [1], "test": [2]}, "gives a dict, which is not one data set"),
        (iter([1]), "only once"),
        ([torch.zeros(3)] * 5, "have no target"),
        ([(torch.zeros(3), 0.5)] * 5, "Set task.loss"),
        ([{"a": 1.0, "b": 2.0, "label": 0}] * 5, "forward takes input, and the examples have a, b"),
    ],
)
def test_data_that_could_be_misread_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        scores(data)


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
def test_torchmetrics_on_a_hugging_face_data_set(size):
    datasets, torchmetrics = pytest.importorskip("datasets"), pytest.importorskip("torchmetrics")
    logits, labels = drawn(2)
    logits = logits + np.random.default_rng(1).random(logits.shape)
    data = datasets.Dataset.from_dict({"input": logits.tolist(), "label": labels.tolist()})
    given = {
        "area": torchmetrics.AUROC("binary"),
        "recall": torchmetrics.Recall("multiclass", num_classes=2, average=None),
    }
    recalls = sk.recall_score(labels, logits.argmax(1), average=None)
    for form in (data, data.with_format("torch"), data.to_iterable_dataset()):
        found = scores(form, size=size, metrics=given)
        assert found["area"] == pytest.approx(sk.roc_auc_score(labels, softmax(logits)[:, 1]))
        assert [found["recall/0"], found["recall/1"]] == pytest.approx(recalls)
        assert found["recall"] == pytest.approx(recalls.mean())
