"""Between the module's parameters and the kernel's packed layers, all four in one call."""

from ablate.models.dnc.kernel.layout import Sources, Weights
from ablate.models.simd.compiler import entry_point
from ablate.models.simd.layers import pack, unpack_gradient

Addresses = tuple[int, ...]  # weight and bias of the controller, the interface and the read-out


@entry_point()
def pack_weights(weights: Weights, sources: Sources, parameters: Addresses) -> None:
    pack(weights.incoming, sources.incoming, parameters[0:2])
    pack(weights.recurrent, sources.recurrent, parameters[0:2])
    pack(weights.interface, sources.interface, parameters[2:4])
    pack(weights.readout, sources.readout, parameters[4:6])


@entry_point()
def unpack_gradients(shares: Weights, count: int, sources: Sources, gradients: Addresses) -> None:
    unpack_gradient(shares.incoming, count, sources.incoming, gradients[0:2])
    unpack_gradient(shares.recurrent, count, sources.recurrent, gradients[0:2])
    unpack_gradient(shares.interface, count, sources.interface, gradients[2:4])
    unpack_gradient(shares.readout, count, sources.readout, gradients[4:6])
