"""An engine runs a release's models on tensors, and knows nothing of what they mean."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from sonoguide.releases.contract import ModelName, Signature

Tensors = Mapping[str, NDArray[Any]]
Device = Literal["cpu", "cuda"]


class Engine(Protocol):
    """Its methods block, and may be called from several threads."""

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        """Runs the version of `model` that the release pins. Every tensor starts with the batch dimension."""

    def signature(self, model: ModelName) -> Signature:
        """What the graph that was really loaded takes and gives."""

    def is_ready(self) -> bool: ...
