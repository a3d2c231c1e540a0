"""What the models' constructors share: initial weights drawn block by block."""

import math
import zlib

import torch
from torch import Tensor, nn


class Streams:
    """One random stream per named block of weights, all from one draw of the global generator.

    A block's values depend on its name and on that draw alone. So two variants built after the
    same `torch.manual_seed` agree on every block they share, and leave the generator alike.
    """

    def __init__(self) -> None:
        self._seed = int(torch.randint(2**32, (), device="cpu"))

    def uniform(self, name: str, rows: int, columns: int, bound: float) -> Tensor:
        generator = torch.Generator().manual_seed(zlib.crc32(f"{self._seed}/{name}".encode()))
        return torch.empty(rows, columns, device="cpu").uniform_(-bound, bound, generator=generator)

    def xavier(self, name: str, rows: int, columns: int) -> Tensor:
        return self.uniform(name, rows, columns, xavier_bound(rows, columns))

    def lstm(self, name: str, input_size: int, hidden_size: int) -> tuple[Tensor, Tensor]:
        """Return the weight [4 hidden, input + hidden] and the bias of the gates i, f, g, o."""
        columns = input_size + hidden_size
        weight = self.uniform(name, 4 * hidden_size, columns, xavier_bound(hidden_size, columns))
        weight[2 * hidden_size : 3 * hidden_size] *= nn.init.calculate_gain("tanh")
        bias = weight.new_zeros(4 * hidden_size)
        bias[hidden_size : 2 * hidden_size] = 1
        return weight, bias

    @torch.no_grad()
    def redraw(self, name: str, module: nn.Module) -> None:
        """Draw each of the module's matrices whole by Xavier's rule, and zero its biases."""
        for path, parameter in module.named_parameters(name):
            if parameter.ndim == 2:
                parameter.copy_(self.xavier(path, *parameter.shape))
            elif path.endswith("bias"):
                parameter.zero_()


def xavier_bound(rows: int, columns: int) -> float:
    return math.sqrt(6 / (rows + columns))


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Return a layer with these values (a zero bias by default), drawing no random numbers."""
    rows, columns = weight.shape
    with torch.random.fork_rng(devices=[]):
        layer = nn.Linear(columns, rows)
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(rows) if bias is None else bias})
    return layer


def layer_norm(size: int) -> nn.LayerNorm:
    return nn.LayerNorm(size, eps=1e-6)  # as in the code of Franke and others
