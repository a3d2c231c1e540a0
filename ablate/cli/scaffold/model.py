"""Building the user's model, to see what it is made of."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ablate.config.schema import is_target
from ablate.errors import InputError, require_extra, summarise
from ablate.training.targets import prepare


def build_model(target: str, options: Mapping[str, Any], folder: Path) -> nn.Module:
    """`folder` is the study's, where its sweep will look for the module too."""
    if not is_target(target) or target.endswith(".py"):
        raise InputError(
            f"{target} does not name a model. Give its module and its class or function, such as "
            "net.Net for the class Net in net.py."
        )
    sys.path.insert(0, str(folder))
    try:
        require_extra(target.partition(".")[0])
        make, checked = prepare(target, options, "model.")
        model = make(**checked)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{target} cannot be built: {summarise(error).removesuffix('.')}. Give its options as "
            "KEY=VALUE, and check that it runs."
        ) from None
    finally:
        sys.path.remove(str(folder))
    if not isinstance(model, nn.Module):
        raise InputError(f"{target} gives no torch.nn.Module. Name what builds the model.")
    return model
