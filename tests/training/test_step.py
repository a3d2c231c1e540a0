"""The optimisation step against a plain loop over torch.optim."""

import copy
import io
import math

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adagrad, Adam, RMSprop

from ablate import Batch
from ablate.training.fused import FusedOptimizer
from ablate.training.step import Stepper

FUSED = [
    (RMSprop, {"lr": 1e-3, "momentum": 0.9, "alpha": 0.95, "eps": 1e-10, "weight_decay": 0.1}),
    (RMSprop, {}),
    (Adam, {"lr": 1e-2, "betas": [0.8, 0.99], "eps": 1e-3, "weight_decay": 0.1}),
    (SGD, {"lr": 0.1}),
    (SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    (SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
]
LEFT_TO_TORCH = [(Adam, {"lr": 1e-2, "amsgrad": True}), (Adagrad, {"weight_decay": 0.1})]


class Tagger(nn.Module):
    """Has an embedding, a frozen weight, and a layer that only some batches use."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(11, 7)
        self.frozen = nn.Linear(7, 7).requires_grad_(False)
        self.sometimes = nn.Linear(7, 7)
        self.output = nn.Linear(7, 19)

    def forward(self, batch):
        hidden = self.frozen(self.embedding(batch.inputs)).tanh()
        return self.output(self.sometimes(hidden) if batch.inputs[0] % 2 else hidden)


def loss(outputs, batch):
    return (outputs - batch.targets).square().sum(-1).mean()


def batch_at(step):
    generator = torch.Generator().manual_seed(step)
    inputs = torch.randint(11, (6,), generator=generator)
    return Batch(inputs, torch.randn(6, 19, generator=generator))


def train(stepper, steps):
    return [stepper.step(batch_at(step), 1 / (1 + step)) for step in steps]


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("clip_norm", [None, 0.5, 1e6])
@pytest.mark.parametrize(("optimizer", "options"), FUSED + LEFT_TO_TORCH)
def test_steps_equal_a_plain_torch_loop(optimizer, options, clip_norm):
    network, plain = Tagger(), Tagger()
    stepper = Stepper(network, loss, optimizer, options, clip_norm)
    assert isinstance(stepper.optimizer, FusedOptimizer) == ((optimizer, options) in FUSED)
    losses = train(stepper, range(12))

    weights = [plain.sometimes.weight, plain.output.weight]
    others = [plain.embedding.weight, plain.sometimes.bias, plain.output.bias]
    theirs = optimizer([{"params": weights}, {"params": others, "weight_decay": 0}], **options)
    schedule = torch.optim.lr_scheduler.LambdaLR(theirs, lambda step: 1 / (1 + step))
    for step, got in enumerate(losses):
        theirs.zero_grad()
        want = loss(plain(batch_at(step)), batch_at(step))
        want.backward()
        nn.utils.clip_grad_norm_(plain.parameters(), clip_norm or math.inf)
        theirs.step()
        schedule.step()
        assert got == pytest.approx(want.item(), rel=1e-5)
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


@pytest.mark.parametrize(("optimizer", "options"), FUSED + LEFT_TO_TORCH)
def test_a_resumed_run_is_bit_exact(optimizer, options):
    unbroken = Stepper(Tagger(), loss, optimizer, options, 1.0)
    train(unbroken, range(5))
    weights, state = saved_and_loaded(
        (unbroken.network.state_dict(), unbroken.optimizer.state_dict())
    )
    resumed = Stepper(Tagger(), loss, optimizer, options, 1.0)
    resumed.network.load_state_dict(weights)
    resumed.optimizer.load_state_dict(state)

    assert train(resumed, range(5, 10)) == train(unbroken, range(5, 10))
    assert all(map(torch.equal, resumed.network.parameters(), unbroken.network.parameters()))


@pytest.mark.parametrize("fused_first", [True, False])
@pytest.mark.parametrize(("optimizer", "options"), FUSED)
def test_checkpoints_move_between_fused_and_torch_optimizers(optimizer, options, fused_first):
    def torchs(groups, **options):
        return optimizer(groups, **options)

    first, second = (optimizer, torchs) if fused_first else (torchs, optimizer)
    before = Stepper(Tagger(), loss, first, options, 1.0)
    train(before, range(5))
    after = Stepper(copy.deepcopy(before.network), loss, second, options, 1.0)
    after.optimizer.load_state_dict(saved_and_loaded(before.optimizer.state_dict()))

    assert train(after, range(5, 10)) == pytest.approx(train(before, range(5, 10)), rel=1e-5)


def test_a_nan_gradient_reaches_the_weights_through_clipping():
    stepper = Stepper(Tagger(), loss, SGD, {"lr": 0.1}, 1.0)
    batch = batch_at(0)
    batch.targets[0, 0] = math.nan
    assert math.isnan(stepper.step(batch))
    assert stepper.network.output.bias.isnan().all()


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [(SGD, {"lr": -1.0}), (SGD, {"nesterov": True}), (Adam, {"betas": [0.9, 1.0]})],
)
def test_impossible_settings_are_refused(optimizer, options):
    with pytest.raises(ValueError, match=r"Invalid|Nesterov"):
        Stepper(Tagger(), loss, optimizer, options, None)
