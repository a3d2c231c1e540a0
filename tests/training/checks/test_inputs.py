"""Models that see their targets or miss an input, beside the ordinary ones that look alike."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot, pad

from ablate import InputError
from ablate.training.checks.inputs import check_inputs
from ablate.training.doubts import Doubts
from tests.training.checks.given import trainer_of, warnings_of

DRAW = torch.Generator().manual_seed(0)
X, Y = torch.randn(64, 4, generator=DRAW), torch.arange(64) // 22  # sorted by class
TOKENS, OTHERS = torch.randint(3, (2, 64, 6), generator=DRAW)
PADDED = OTHERS.masked_fill(torch.arange(6) > torch.arange(64)[:, None] % 3 + 2, -100)
MASK = torch.arange(4) < torch.arange(64)[:, None] % 4


class Given(nn.Module):
    def __init__(self, predict, loss=None):
        super().__init__()
        self.layer, self.table = nn.Linear(4, 3), nn.Embedding(3, 3)
        self.gate, self.predict = nn.Parameter(torch.zeros(())), predict
        self.loss = loss or (lambda logits, y: cross_entropy(logits.flatten(0, -2), y.flatten()))

    def forward(self, x, labels):
        logits = self.predict(self, x, labels)
        return {"logits": logits, "loss": self.loss(logits, labels)}


def read(model, labels):
    return model.table(labels.clamp(0))


def shifted(logits, labels):
    return cross_entropy(logits[:, :-1].mT, labels[:, 1:])


def checked(model, data, allowed=(), metric="loss", **options):
    task = {"train": data, "test": data, "shuffle": False} | options
    trainer = trainer_of(model, task, **{"task.metric": metric})
    return warnings_of(check_inputs, trainer, trainer.task, allowed=allowed)


SEEING = {
    "a classifier": (Given(lambda m, x, y: m.layer(x) + one_hot(y, 3)), (X, Y)),
    "through a gate at zero": (Given(lambda m, x, y: m.layer(x) + m.gate * read(m, y)), (X, Y)),
    "a tagger": (Given(lambda m, x, y: m.table(x) + read(m, y)), (TOKENS, PADDED)),
    "a decoder without its mask": (
        Given(lambda m, x, y: m.table(x) + read(m, y[:, :-1]).mean(1, keepdim=True)),
        (TOKENS, OTHERS),
    ),
    "a forecast": (Given(lambda m, x, y: m.layer(x) + y, mse_loss), (X, X[:, :3] * 2)),
    "unshifted tokens": (Given(lambda m, x, y: m.table(x).cumsum(1)), (TOKENS, TOKENS)),
    "a column of labels": (nn.Linear(5, 3), (torch.cat([X, Y[:, None]], 1), Y)),
}
SOUND = {
    "a classifier": (Given(lambda m, x, y: m.layer(x)), (X, Y)),
    "guided in training": (Given(lambda m, x, y: m.layer(x) + m.training * read(m, y)), (X, Y)),
    "noisy": (Given(lambda m, x, y: m.layer(x) + torch.randn(3)), (X, Y)),
    "a language model": (Given(lambda m, x, y: read(m, x).cumsum(1), shifted), (TOKENS, TOKENS)),
    "a decoder": (
        Given(lambda m, x, y: m.table(x) + read(m, pad(y, (1, -1))).cumsum(1)),
        (TOKENS, PADDED),
    ),
    "a prompted decoder": (
        Given(
            lambda m, x, y: read(m, y[:, :-1]).cumsum(1), lambda p, y: cross_entropy(p.mT, y[:, 1:])
        ),
        (TOKENS, OTHERS),
    ),
    "an autoencoder": (Given(lambda m, x, y: pad(m.layer(x), (0, 1)), mse_loss), (X, X)),
    "an autoencoder of tokens": (
        Given(lambda m, x, y: m.table(x).mean(1, keepdim=True).expand(-1, 6, -1)),
        (TOKENS, TOKENS),
    ),
    "the first token": (Given(lambda m, x, y: m.table(x).mean(1)), (TOKENS, TOKENS[:, 0])),
}


@pytest.mark.parametrize("name", SEEING)
def test_a_model_that_sees_its_targets_is_refused_unless_allowed(name):
    with pytest.raises(InputError, match=r"targets.*train\.allow=\[seen_targets\]"):
        checked(*SEEING[name])
    [warning] = checked(*SEEING[name], ["seen_targets"])
    assert "targets" in warning


@pytest.mark.parametrize("name", SOUND)
def test_a_model_that_is_only_given_its_targets_passes(name):
    assert checked(*SOUND[name]) == []


def test_a_conditional_autoencoder_is_doubted_and_not_refused():
    model = Given(lambda m, x, y: x * y[:, None], lambda rebuilt, y: rebuilt.mean())
    [warning] = checked(model, (X, Y))
    assert "depend on the targets" in warning


class Named(nn.Linear):
    def forward(self, x, extra, mask=None):
        return super().forward(x + extra)


class Open(nn.Linear):
    def forward(self, x, extra=0, **others):
        return (
            super().forward(x * others.get("mask", 1)) + self.training * others.get("aid", X)[0, 0]
        )


@pytest.mark.parametrize("kind", [Named, Open])
def test_a_tensor_that_the_model_never_gets_is_refused(kind):
    def check(*allowed, **more):
        return checked(kind(4, 3), {"x": X, "extra": X, "label": Y, **more}, allowed)

    with pytest.raises(InputError, match=r"`padding_mask`, which never reaches the model"):
        check(padding_mask=MASK)
    assert "`padding_mask`" in check("unused_inputs", padding_mask=MASK)[0]
    assert check(mask=MASK, idx=torch.arange(64), token_type_ids=0 * TOKENS) == []
    assert check(speaker=TOKENS[:, 0]) == [
        "The examples have `speaker`, which never reaches the model."
    ]


def test_a_mask_that_the_first_batch_does_not_need_is_not_left_out():
    mask = MASK | (torch.arange(64) < 8)[:, None]
    assert checked(Open(4, 3), {"x": X, "mask": mask, "label": Y}) == []


def test_only_what_the_model_gets_tells_examples_apart():
    class Tokens(nn.Embedding):
        def forward(self, idx):
            return super().forward(idx).mean(1)

    # Their lengths differ, so they come one to a batch.
    rows = [
        {"idx": TOKENS[n, : n + 1], "file": f"{n}.txt", "id": "a", "label": 0} for n in range(5)
    ]
    trainer = trainer_of(Tokens(3, 3), {"train": rows, "test": rows}, **{"train.batch_size": 1})
    assert check_inputs(trainer, trainer.task, Doubts()) & rows[0].keys() == {"file", "id"}


def test_a_keyword_that_only_training_uses_is_not_left_out():
    assert checked(Open(4, 3), {"x": X, "aid": 2 * X, "label": Y}) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "t5", "bart", "bert"])
def test_hugging_faces_models_pass_with_their_own_loss(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 3, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"decoder_start_token_id": 0, "decoder_layers": 1, "decoder_attention_heads": 2}
    sizes["num_decoder_layers"] = 1
    kinds = {"gpt2": "CausalLM", "bert": "TokenClassification"}
    config = transformers.AutoConfig.for_model(name, num_labels=3, **sizes)
    model = getattr(transformers, f"AutoModelFor{kinds.get(name, 'Seq2SeqLM')}").from_config(config)
    data = {"input_ids": TOKENS, "labels": TOKENS if name == "gpt2" else PADDED}
    assert checked(model, data) == []
    with pytest.raises(InputError, match="`padding_mask`, which never"):
        checked(model, data | {"padding_mask": PADDED >= 0})
    if name == "gpt2":
        with pytest.raises(InputError, match="targets repeat an input"):
            checked(model, data, loss="cross_entropy")
