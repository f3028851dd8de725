"""Engines run a release's models on tensors, without knowing what the tensors mean."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from sonoguide.releases.contract import ModelName, Signature

Tensors = Mapping[str, NDArray[Any]]
Device = Literal["cpu", "cuda"]


class Engine(Protocol):
    """Runs models. Its methods block, and may be called from several threads."""

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        """Runs the version of `model` that the release pins. Every tensor starts with the batch dimension."""

    def signature(self, model: ModelName) -> Signature:
        """Returns the inputs and outputs of the graph that was actually loaded."""

    def is_ready(self) -> bool:
        """Returns whether every model of the release can be run now."""
