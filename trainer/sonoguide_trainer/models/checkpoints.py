"""Writes and reads a stage's checkpoint, which holds its network's weights and its optimiser's state."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sonoguide.errors import InvalidInput
from sonoguide.stores.files import whole_or_absent

CHECKPOINT_FORMAT = 1


def save(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Writes the checkpoint of a stage that has taken `step` steps."""
    state = {
        "format": CHECKPOINT_FORMAT,
        "step": step,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    with whole_or_absent(path) as draft:
        torch.save(state, draft)


def restore(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Loads a checkpoint into the model and its optimiser, and returns how many steps they have taken."""
    with _opened(path, "Move it away to train that stage again.") as state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        return int(state["step"])


@contextmanager
def weights_in(path: Path, advice: str) -> Iterator[dict[str, Tensor]]:
    """Opens a checkpoint's weights. If they do not fit where the caller puts them, the refusal ends with `advice`."""
    with _opened(path, advice) as state:
        # A stage that trains with rounded weights stores the exact ones under another name.
        yield {name.replace(".parametrizations.weight.original", ".weight"): x for name, x in state["model"].items()}


@contextmanager
def _opened(path: Path, advice: str) -> Iterator[dict[str, Any]]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["format"] != CHECKPOINT_FORMAT:
            raise InvalidInput("bad_checkpoint", f"{path.name} was written by a later version of Sonoguide.")
        yield state
    except (RuntimeError, OSError, ValueError, EOFError, LookupError, pickle.UnpicklingError):
        message = f"{path.name} is damaged, or does not fit the network. {advice}"
        raise InvalidInput("bad_checkpoint", message) from None
