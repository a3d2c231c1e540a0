"""Which random generator torch uses on a device."""

import torch


def default_generator(device: torch.device) -> torch.Generator:
    """Return the generator from which torch draws a tensor on `device`, unless it is given one."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]
