"""Saving and loading checkpoints: one file for a whole resume, read with `weights_only=True`."""

import copy
import io
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from ablate.errors import InputError
from ablate.runs.files import FORMAT_VERSION, Damaged, refuse_newer, write_atomically
from ablate.runs.folder import Row
from ablate.training.attributes import SavedAttributes

_NUMPY = "__numpy__"
# Old checkpoints pickled NumPy's values as they were. These rebuild its numbers, and no object.
_NUMPY_GLOBALS: list[Any] = [
    *(np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]),
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]},
]
_ALWAYS_STORED_BYTES = 4 * 2**20  # Random weights may not be drawn alike on another machine.


class SavedWeights(TypedDict):
    """A network's weights and other state at one training step."""

    step: int
    network: dict[str, Any]
    frozen: NotRequired[dict[str, int]]  # the checksums of the weights that `network` leaves out
    attributes: NotRequired[SavedAttributes]  # old checkpoints have none


class Modes(TypedDict):
    """The switches of a network that no state dict holds, and that a model may throw in mid-run."""

    untrained: list[str]  # the parameters that require no gradient
    evaluating: list[str]  # the modules in evaluation mode


def modes_of(network: nn.Module) -> Modes:
    return Modes(
        untrained=[name for name, each in network.named_parameters() if not each.requires_grad],
        evaluating=[path for path, each in network.named_modules() if not each.training],
    )


def set_modes(network: nn.Module, modes: Modes) -> None:
    untrained, evaluating = set(modes["untrained"]), set(modes["evaluating"])
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(name not in untrained)
    for path, module in network.named_modules():
        module.training = path not in evaluating


def has_moved_frozen(network: nn.Module, trained: SavedWeights) -> bool:
    """Return whether a weight that is frozen in the newly built `network` has been changed."""
    frozen = {name: each for name, each in network.named_parameters() if not each.requires_grad}
    saved = trained["network"]
    return any(not each.cpu().equal(saved[n]) for n, each in frozen.items() if n in saved)


class Origin(TypedDict):
    """How the shared start of a study's variants was built, which they are held against."""

    modes: Modes
    constants: list[str]  # the buffers that training has not changed
    shapes: dict[str, str]  # of the weights
    optimized: list[str]  # the weights, as the optimiser numbers them


class Checkpoint(SavedWeights):
    """All that a resume needs: the network, the optimiser and the curve so far."""

    optimizer: dict[str, Any]
    rows: list[Row]  # metrics.jsonl up to `step`, so that a resume can restore it
    losses: list[float]  # of the training steps since the last evaluation on the grid
    modes: NotRequired[Modes]  # old checkpoints have none
    scaler: NotRequired[dict[str, Any]]
    best: NotRequired[SavedWeights]
    origin: NotRequired[Origin]


class Unloadable(InputError):
    """Raised for a checkpoint that holds pickled objects, since loading those would run code."""

    def __init__(self, classes: list[str]) -> None:
        super().__init__(
            f"its checkpoint holds {', '.join(sorted(classes))}, which cannot be loaded safely. "
            "Keep only tensors, NumPy values and Python's plain types in the state"
        )


def save_checkpoint(path: Path, checkpoint: SavedWeights) -> None:
    buffer = io.BytesIO()
    torch.save(_mapped({"format_version": FORMAT_VERSION, **checkpoint}, _from_numpy), buffer)
    write_atomically(path, buffer.getvalue())


def require_loadable(path: Path) -> None:
    """Raise `Unloadable` if the checkpoint holds objects that are unsafe to load."""
    with safe_globals(_NUMPY_GLOBALS):
        if classes := get_unsafe_globals_in_checkpoint(path):
            raise Unloadable(classes)


def load_checkpoint(path: Path) -> Checkpoint:
    content = load_trained(path)
    if not Checkpoint.__required_keys__ <= content.keys():
        raise Damaged(path)
    return cast(Checkpoint, content)


def load_trained(path: Path) -> SavedWeights:
    try:
        # torch does not check the archive's checksums, so it would load flipped bits.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise Damaged(path)
        require_loadable(path)
        with safe_globals(_NUMPY_GLOBALS):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise Unloadable(["an object of a kind that torch refuses"]) from error
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, RuntimeError):
        raise Damaged(path) from None
    refuse_newer(path, content.get("format_version"))
    if not SavedWeights.__required_keys__ <= content.keys():
        raise Damaged(path)
    return cast(SavedWeights, _mapped(content, _to_numpy))


def copied(trained: SavedWeights) -> SavedWeights:
    """Return a copy of saved weights on the CPU, which further training does not change."""

    def copy_of(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().to("cpu", copy=True)
        return value.copy() if isinstance(value, np.ndarray) else value

    return cast(SavedWeights, _mapped(trained, copy_of))


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of nested containers, with `convert` applied at every level."""
    value = convert(value)
    if isinstance(value, dict):
        mapped = copy.copy(value)  # keeps a state dict's `_metadata`
        for key, item in value.items():
            mapped[key] = _mapped(item, convert)
        return mapped
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, convert) for item in value)
    return value


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        return value
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    content = torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)
    return {_NUMPY: content, "is_scalar": isinstance(value, np.generic)}


def _to_numpy(value: Any) -> Any:
    if not (isinstance(value, dict) and _NUMPY in value):
        return value
    array = np.load(io.BytesIO(value[_NUMPY].numpy().tobytes()), allow_pickle=False)
    return array[()] if value["is_scalar"] else array


class NotRebuilt(InputError):
    """Raised when frozen weights that a checkpoint omits differ in the newly built model."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"its frozen weight {name} was not stored, and the model no longer starts with the "
            "same. Restore the pretrained weights that it had"
        )


class FrozenWeights:
    """Leaves large frozen weights out of checkpoints, as long as they have not changed.

    Make it before any training, since it compares the weights with what they were then.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        frozen = {
            name: each
            for name, each in network.named_parameters(remove_duplicate=False)
            if not each.requires_grad and _is_plain(each)
        }
        is_large = sum(each.nbytes for each in frozen.values()) > _ALWAYS_STORED_BYTES
        self._at_start = {name: _checksum(each) for name, each in frozen.items() if is_large}

    def weights(self, step: int) -> SavedWeights:
        state = self._network.state_dict()
        same = {
            name: checksum
            for name, checksum in self._at_start.items()
            if name in state and _checksum(state[name]) == checksum
        }
        for name in same:
            del state[name]
        trained = SavedWeights(step=step, network=state)
        if same:
            trained["frozen"] = same
        return trained


def with_frozen(network: nn.Module, trained: SavedWeights) -> dict[str, Any]:
    """Return the saved state dict, with its omitted frozen weights taken from `network`."""
    if "frozen" not in trained:
        return trained["network"]
    built: Mapping[str, Any] = network.state_dict()
    for name, checksum in trained["frozen"].items():
        if name not in built or _checksum(built[name]) != checksum:
            raise NotRebuilt(name)
    state = copy.copy(trained["network"])  # keeps its `_metadata`
    state.update({name: built[name] for name in trained["frozen"]})
    return state


def _is_plain(weight: Tensor) -> bool:
    is_dense = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_dense and weight.is_floating_point() and weight.element_size() >= 2


def _checksum(weight: Tensor) -> int:
    """Return a cheap checksum of a tensor, computed on its own device, to detect changes."""
    return int(weight.detach().reshape(-1).view(torch.int16).sum(dtype=torch.int64))
