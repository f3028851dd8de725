"""Opens the encoder's and the segmenter's earlier weights, also those of a version that had fewer outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from sonoguide.errors import InvalidInput
from sonoguide_trainer.labels import LANDMARKS, PLANES, TARGETS
from sonoguide_trainer.models.checkpoints import weights_in
from sonoguide_trainer.models.encoder.network import FLAGS, Encoder
from sonoguide_trainer.models.landmarks.network import Segmenter
from sonoguide_trainer.models.layers import Backbone, Frames, RowNames, take_over
from sonoguide_trainer.models.served_weights import unfold_batch_norms, weights_of

_ADVICE = "Give {}'s checkpoint from Sonoguide 0.4.0 or later, with the recipe's backbone."


class _Outputs(NamedTuple):
    """What one version's networks predict, in the order of their last layers' rows."""

    targets: tuple[str, ...]
    landmarks: tuple[str, ...]
    planes: tuple[str, ...]
    flags: tuple[str, ...]
    has_opinion: bool

    @property
    def encoder_rows(self) -> RowNames:
        planes = (f"plane {name}" for name in self.planes)
        targets = (f"target {name}" for name in (*self.targets, "none"))
        return {
            "decoder.output": (*self.landmarks, "centre", "first gaze point", "second gaze point", "along", "height"),
            "answer": ("elevation", "nod", "facing x", "facing y", *planes, *targets, *self.flags),
        }


_PRESENT = _Outputs(TARGETS, LANDMARKS, PLANES, FLAGS, has_opinion=True)
_IN_0_4_0 = _Outputs(
    ("head", "abdomen", "femur"),
    ("head", "csp", "ventricle", "abdomen", "stomach", "femur"),
    ("brain_transventricular", "brain_transthalamic", "brain_transcerebellar", "abdomen", "femur", "thorax", "unknown"),
    ("upside_down",),
    has_opinion=False,
)
# A checkpoint does not name its outputs, so its version is told by their number.
_VERSIONS = (_IN_0_4_0, _PRESENT._replace(flags=("upside_down", "early")), _PRESENT)


def start_encoder_from(checkpoint: Path, encoder: Encoder) -> None:
    """Gives the encoder every weight of a checkpoint. An output that the checkpoint lacks keeps its own."""
    with weights_in(checkpoint, _ADVICE.format("an encoder")) as weights:
        _take_over(encoder, weights)


def start_encoder_from_graph(graph: bytes, encoder: Encoder, frames: Frames) -> None:
    """Gives the encoder the weights of a release's graph. Its batch statistics are measured again on `frames`."""
    served = {name.removeprefix("encoder."): value for name, value in weights_of(graph).items()}
    unchanged = [name for name in encoder.state_dict() if name in served and f"{name}_bias" not in served]
    try:
        _take_over(encoder, {name: served[name] for name in unchanged})
        unfold_batch_norms(encoder, served, frames)
    except (LookupError, RuntimeError):
        message = "The release's encoder does not fit the network. Give one of 0.4.0 or later, with the same backbone."
        raise InvalidInput("old_release", message) from None


def _take_over(encoder: Encoder, weights: Mapping[str, Tensor]) -> None:
    by_count = {len(each.encoder_rows["answer"]): each for each in _VERSIONS}
    take_over(encoder, _PRESENT.encoder_rows, weights, by_count[len(weights["answer.bias"])].encoder_rows)


def segmenter_in(checkpoint: Path, backbone: str) -> Segmenter:
    """Returns the segmenter that a checkpoint holds, with the outputs that it had then."""
    network = Backbone(backbone, pretrained=False, frozen_stages=0)
    with weights_in(checkpoint, _ADVICE.format("a segmenter")) as stored:
        weights = {name.removeprefix("segmenter."): value for name, value in stored.items()}
        earlier = {len(each.landmarks): each for each in _VERSIONS}[len(weights["decoder.output.bias"])]
        segmenter = Segmenter(network, earlier.landmarks, earlier.planes if earlier.has_opinion else ())
        segmenter.load_state_dict(weights)
    return segmenter.eval()
