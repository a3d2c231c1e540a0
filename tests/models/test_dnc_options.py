"""The options that only the reference has: N, L, O, B, C and U."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ablate import DNC, InputError, probes
from ablate.models.dnc import equations
from ablate.report.inspection import write_page
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from examples.cell_mask.cell_mask import CellMaskDNC
from tests.models.parity import MSD, set_field
from tests.support.in_memory import InMemory

OPTIONS = {
    "interface_norm": True,
    "controller_norm": True,
    "content_only": True,
    "bypass_dropout": 0.25,
    "stored_masks": True,
    "usage_lookup": True,
}
SIZES = {"hidden_size": 6, "cells": 5, "word_size": 4, "read_heads": 2}
INPUTS = torch.randn(3, 7, 5, generator=torch.Generator().manual_seed(1), dtype=torch.float64)


def seeded(kind=DNC, **options):
    torch.manual_seed(0)
    return kind(5, 4, **SIZES | {"backend": "reference"} | options).double()


def shaken(model):
    """Move the gains and biases from 1 and 0, where leaving one out would go unseen."""
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model


def normalised(x, norm):
    centred = x - x.mean(-1, keepdim=True)
    return (
        centred / (centred.square().mean(-1, keepdim=True) + 1e-6).sqrt() * norm.weight + norm.bias
    )


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_changes_the_outputs_and_no_shared_weight(name):
    plain, after_plain = seeded(), torch.rand(1)
    model, after = seeded(**{name: OPTIONS[name]}), torch.rand(1)
    assert after == after_plain
    assert torch.equal(model.controller.layers[0].weight, plain.controller.layers[0].weight)
    assert torch.equal(model.output.weight, plain.output.weight)
    ours, theirs = (m.interface.split(m.interface.linear.weight, 0) for m in (model, plain))
    assert all(torch.equal(ours[field], theirs[field]) for field in ours.keys() & theirs.keys())
    assert (model(INPUTS) - plain(INPUTS)).abs().max() > 1e-5


@pytest.mark.parametrize("name", OPTIONS)
def test_the_kernel_declines_an_option_only_while_it_is_on(name):
    assert DNC(5, 4, **{name: OPTIONS[name]}).use_backend("auto") != "fused"
    with pytest.raises(InputError, match="does not cover"):
        DNC(5, 4, backend="fused", **{name: OPTIONS[name]})
    off = DNC(5, 4, **{name: 0 * OPTIONS[name] if name == "bypass_dropout" else False})
    assert off.use_backend("auto") == "fused"
    layers = ("controller.layers.0", "interface.linear", "output")
    assert list(off.state_dict()) == [".".join(x) for x in product(layers, ("weight", "bias"))]


@pytest.mark.parametrize("controller", ["lstm", "feedforward"])
@pytest.mark.parametrize("content_only", [False, True])
def test_together_they_train_every_parameter(controller, content_only):
    switches = OPTIONS | MSD | {"content_only": content_only, "sharpness": not content_only}
    model = seeded(controller=controller, layers=2, **switches)
    model(INPUTS, torch.tensor([7, 0, 4])).square().sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"content_only": True, "sharpness": True}, "sharpness acts on links"),
        *(({"bypass_dropout": rate}, "at least 0 and below 1") for rate in (-0.1, 1, True, np.nan)),
    ],
)
def test_nonsense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        DNC(5, 4, **options)


@pytest.mark.parametrize("controller_norm", [False, True])
def test_plain_xavier_has_torchs_bounds_and_no_forget_bias(controller_norm):
    options = {"hidden_size": 64, "word_size": 32, "controller_norm": controller_norm}
    model, usual = seeded(plain_xavier=True, **options), seeded(**options)
    for layer in (model.controller.layers[0], model.output):
        wanted = nn.init.xavier_uniform_(torch.empty_like(layer.weight)).abs().max().item()
        largest = [block.abs().max().item() for block in layer.weight.chunk(4)]
        assert largest == pytest.approx([wanted] * 4, rel=0.05)
    assert not any(each.any() for name, each in model.named_parameters() if "bias" in name)
    assert torch.equal(model.interface.linear.weight, usual.interface.linear.weight)
    assert DNC(5, 4, plain_xavier=True).use_backend("auto") == "fused"


def test_the_interface_is_normalised_as_one_vector():
    model = shaken(seeded(interface_norm=True))
    _, trace = model.trace(INPUTS)
    vector = normalised(model.interface.linear(trace["hidden"]), model.interface.norm)
    assert_close(trace["write_key"], vector[..., :4])
    assert_close(trace["read_modes"], vector[..., -6:].unflatten(-1, (2, 3)).softmax(-1))


def test_the_lstm_normalises_its_gates_and_shows_a_normalised_cell():
    model = seeded(controller_norm=True)
    lstm = model.controller
    assert torch.equal(lstm.norms[0].bias, seeded().controller.layers[0].bias)
    _, trace = shaken(model).trace(INPUTS)
    hidden, cell, reads = INPUTS.new_zeros(3, 6), 0, INPUTS.new_zeros(3, 8)
    for step, x in enumerate(INPUTS.unbind(1)):
        sums = torch.cat([x, reads, hidden], 1) @ lstm.layers[0].weight.T
        i, f, g, o = normalised(sums, lstm.norms[0]).split(6, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * normalised(cell, lstm.cell_norms[0]).tanh()
        assert_close(trace["hidden"][:, step], hidden)
        reads = trace["reads"][:, step].flatten(1)


def test_a_feedforward_controller_is_normalised_before_each_relu():
    controller = shaken(seeded(controller="feedforward", layers=2, controller_norm=True)).controller
    wanted = x = torch.randn(3, 13, dtype=torch.float64)
    for layer, norm in zip(controller.layers, controller.norms, strict=True):
        wanted = normalised(wanted @ layer.weight.T, norm).clamp(min=0)
    assert_close(controller(x, ())[0], wanted)


def test_content_only_is_the_dnc_held_in_its_content_mode():
    held = seeded()
    held.interface.fields["read_modes"] = held.interface.fields["read_modes"]._replace(
        activation=lambda modes: modes.new_tensor([0, 1, 0]).expand_as(modes)
    )
    assert_close(seeded(content_only=True)(INPUTS), held(INPUTS))


def test_content_only_keeps_no_links():
    model = seeded(content_only=True)
    state, fields = model.step(INPUTS[:, 0], model.initial_state(INPUTS))
    assert state.links.numel() == 0 and "read_modes" not in fields
    gone = seeded().trace(INPUTS)[1].keys() - model.trace(INPUTS)[1].keys()
    followed = map("_".join, product(("forward", "backward"), ("raw", "weights")))
    assert gone == {"read_modes", "precedence", *followed}


def test_dropout_hits_only_the_direct_path_and_only_in_training():
    model = seeded(bypass_dropout=0.25)
    assert torch.equal(model.eval()(INPUTS), seeded()(INPUTS))
    model.train().output = nn.Identity()  # so that the outputs are [hidden, reads]
    inputs = INPUTS.repeat(20, 1, 1)
    _, trace = seeded().trace(inputs)
    direct, reads = model(inputs).split([6, 8], -1)
    kept = direct != 0
    assert_close(reads, trace["reads"].flatten(2))
    assert_close(direct, trace["hidden"] * kept / 0.75)
    assert kept.double().mean() == pytest.approx(0.75, abs=0.04)
    assert not torch.equal(kept[:, 0], kept[:, 1])


@pytest.mark.parametrize("switches", [{}, MSD])
def test_stored_masks_are_those_of_the_example(switches):
    example = shaken(seeded(CellMaskDNC, cell_masking=True, **switches))
    model = seeded(stored_masks=True, **switches)
    model.load_state_dict(example.state_dict())
    assert_close(model.trace(INPUTS)[1]["stored_masks"], example.trace(INPUTS)[1]["cell_masks"])
    ours, theirs = (
        torch.autograd.grad(each(INPUTS).square().sum(), list(each.parameters()))
        for each in (model, example)
    )
    assert_close(ours, theirs)


def weighted_lookup(memory, key, strength, usage):
    """For one key, in NumPy."""
    norms = np.linalg.norm(memory, axis=1) * np.linalg.norm(key) + 1e-6
    scores = np.exp(strength * usage * (memory @ key) / norms)
    return usage * scores / (usage @ scores + 1e-6 * scores.sum())


@torch.no_grad()
def test_each_lookup_sees_the_usage_of_the_memory_that_it_searches():
    _, trace = shaken(seeded(usage_lookup=True)).trace(INPUTS)
    for row, step in product(range(3), range(1, 7)):
        now = {name: values[row, step].numpy() for name, values in trace.items()}
        before = trace["memory"][row, step - 1].numpy()
        wanted = weighted_lookup(before, now["write_key"], now["write_strength"], now["usage"])
        assert now["write_content"] == pytest.approx(wanted)
        usage = 1 - (1 - now["usage"]) * (1 - now["write_weights"])
        for head, key in enumerate(now["read_keys"]):
            wanted = weighted_lookup(now["memory"], key, now["read_strengths"][head], usage)
            assert now["read_content"][head] == pytest.approx(wanted)


def test_the_cell_written_in_this_step_is_the_only_one_to_read():
    model = seeded(usage_lookup=True)
    for name in ("write_gate", "allocation_gate"):
        set_field(model, name, 30.0)
    _, trace = model.trace(INPUTS[:, :1])
    assert trace["read_content"][..., 0].min() > 0.999
    assert not trace["write_content"].any()


@pytest.mark.parametrize(("usage", "at_most"), [(0, 0), (-1e-7, 0), (1e-3, 1.1e-3)])
def test_a_freed_cell_loses_to_one_in_use_however_well_it_matches(usage, at_most):
    memory, key = torch.eye(2)[None], torch.tensor([[[1.0, 0]]])
    given = memory, key, torch.tensor([[21.0]]), torch.ones(())
    weights = equations.lookup_by_usage(*given, torch.tensor([[usage, 1]]))[0, 0]
    assert 0 <= weights[0] <= at_most and weights.sum() == pytest.approx(1, abs=1e-5)
    assert_close(equations.lookup_by_usage(*given, torch.ones(1, 2)), equations.lookup(*given))


@pytest.mark.parametrize("content_only", [False, True])
def test_probes_and_the_page_show_what_there_is(content_only, tmp_path):
    options = SIZES | OPTIONS | {"content_only": content_only, "backend": "reference"}
    subject = InMemory(DNC, KeyValueTwoWay, model_options=options, max_words=3)
    for probe in (probes.read_modes, probes.link_entropy):
        assert bool(list(probe(subject, 1))) != content_only
    assert list(probes.freed_cell_size(subject, 1))
    write_page({"DNC": subject}, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Content lookup" in page and "stored_masks" in page
    assert ("Forward links" in page) != content_only
