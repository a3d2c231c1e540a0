"""Random models and batches, and their outputs and gradients by name."""

import random

import torch

from ablate import DNC

SWITCHES = ("masking", "sharpness", "deallocation")
VARIANTS = [{name: bool(i >> bit & 1) for bit, name in enumerate(SWITCHES)} for i in range(8)]
MSD = VARIANTS[-1]


def variant_name(switches):
    return "".join(name[0] for name in SWITCHES if switches[name]).upper() or "plain"


def random_case(seed):
    """Sizes fall on both sides of the widths of a register, a panel and a segment of the tape."""
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    model = DNC(
        pick([1, 3, 9, 16, 35]),
        pick([1, 4, 8, 17, 70]),
        hidden_size=pick([1, 5, 16, 19, 40]),
        cells=pick([2, 3, 8, 13, 16, 24, 37, 64]),
        word_size=pick([2, 3, 8, 11, 16, 33]),
        read_heads=pick([1, 1, 2, 3, 4, 5]),
        mask_floor=pick([0.0, 0.1]),
        **VARIANTS[seed % 8],
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.add_(torch.randn_like(parameter))
    batch, time = pick([1, 2, 3, 4, 5, 7, 9, 16, 17]), pick([1, 2, 5, 8, 9, 12, 18])
    lengths = pick([None, torch.randint(time + 1, (batch,))])
    return model, torch.randn(batch, time, model.input_size), lengths


def set_field(model, name, logit):
    """Make an interface field the same at every step, whatever the controller does."""
    layer, split = model.interface.linear, model.interface.split
    split(layer.weight.data, 0)[name].zero_()
    split(layer.bias.data, 0)[name].copy_(torch.as_tensor(logit))


def results(model, backend, inputs, lengths=None):
    """The outputs, and the gradients that a fixed random gradient of the outputs gives."""
    assert model.use_backend(backend) == backend
    inputs = inputs.detach().to(model.output.weight.dtype).requires_grad_()
    outputs = model(inputs, lengths)
    upstream = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    names, leaves = zip(("inputs", inputs), *model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(outputs, leaves, upstream.to(outputs.dtype))
    found = {"outputs": outputs.detach()}
    for name, gradient in zip(names, gradients, strict=True):
        if name.startswith("interface"):
            fields = model.interface.split(gradient, 0)
            found |= {f"{name}[{field}]": block for field, block in fields.items()}
        else:
            found[name] = gradient
    return found


def disagreements(got, wanted, tolerance):
    """The relative error of each tensor that is out of tolerance.

    A gradient that is zero in exact arithmetic is all rounding, so it is held to a small share
    of the largest instead.
    """
    assert got.keys() == wanted.keys()
    negligible = 1e-3 * max(tensor.norm() for tensor in wanted.values()) + 1e-30
    errors = {
        name: float((got[name] - want).norm() / max(want.norm(), negligible))
        for name, want in wanted.items()
    }
    return {name: error for name, error in errors.items() if not error <= tolerance}
