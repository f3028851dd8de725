"""Exports each network as the ONNX graph that is served."""

from torch import nn

from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import Layout
from sonoguide_trainer.models.encoder.network import Encoder, ServedEncoder
from sonoguide_trainer.models.graphs import blank_frames, to_onnx, zeros
from sonoguide_trainer.models.guidance.guide import OUTPUTS, Guide
from sonoguide_trainer.models.guidance.network import STATE_SIZE
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, PlaneStatistics, ServedClassifier
from sonoguide_trainer.models.skill.network import ServedSkill


def export_encoder(encoder: Encoder, size: Size) -> bytes:
    """Returns the encoder's graph, for frames of `size`."""
    return to_onnx(ServedEncoder(encoder), {"frame": blank_frames(size)}, ["features"])


def export_classifier(statistics: PlaneStatistics, layout: Layout, size: Size) -> bytes:
    """Returns the classifier's graph. With a gaze strand, it also takes the frame and a gaze map."""
    gaze = {"frame": blank_frames(size), "gaze_map": zeros(*GAZE_MAP_SIZE[::-1])} if statistics.strand else {}
    inputs = {"features": zeros(layout.width(*layout.features)), **gaze}
    return to_onnx(ServedClassifier(statistics, layout), inputs, ["probabilities"])


def export_skill(head: nn.Module, layout: Layout) -> bytes:
    """Returns the skill head's graph."""
    return to_onnx(ServedSkill(head, layout), {"features": zeros(layout.width(*layout.features))}, ["score"])


def export_guide(guide: Guide) -> bytes:
    """Returns the graph of one step of GuideNet."""
    layout = guide.network.layout
    features = layout.width(*layout.features)
    sizes = {"features": features, "target": len(layout.targets), "turn": 5, "gaze": 3, "state": STATE_SIZE}
    return to_onnx(guide, {name: zeros(size) for name, size in sizes.items()}, OUTPUTS)
