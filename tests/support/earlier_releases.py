"""Repositories of the earlier releases. Their manifests and configs are the real ones, and their graphs tiny."""

import hashlib
import json
import shutil

import numpy as np
from google.protobuf import text_format
from tests.support import servers
from tests.support.graphs import constant_graph
from tritonclient.grpc.model_config_pb2 import TYPE_UINT8, ModelConfig

from sonoguide.imaging import frames
from sonoguide.imaging.grid import pixel_centres
from sonoguide.releases.contract import Signature, TensorSpec

RADIUS = 0.3  # of the head that every frame shows, as a share of the frame

_X, _Y = pixel_centres(frames.Size(224, 160))
_ANSWERS = {
    "score": 0.7,
    "masks": np.clip(0.5 + 20 * (1 - np.hypot(_X, _Y) / RADIUS), 0, 1),
    "familiarity": 5,
    "distance_deg": 3,
    "centre_covariances": 0.01 * np.eye(2),
}
_CLEAN_HEAD = {"faults": 0, "upside_down": -5, "outlines": [0, 0, RADIUS**2 / 4, 0, RADIUS**2 / 4] * 3}


def signature(config):
    def specs(tensors):
        return {
            x.name: TensorSpec(shape=x.dims, dtype="uint8" if x.data_type == TYPE_UINT8 else "float32") for x in tensors
        }

    parsed = text_format.Parse(config.read_text("utf-8"), ModelConfig())
    return Signature(inputs=specs(parsed.input), outputs=specs(parsed.output))


def earlier_repository(version, folder):
    """Its graphs take every frame for a good transventricular head."""
    shutil.copytree(servers.FORMATS / f"repository-{version}", folder)
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest["preparation"].pop("second_look", None)  # a constant mask cannot follow a close-up
    features = np.full(signature(folder / "encoder/config.pbtxt").outputs["features"].shape, 0.9)
    for name, value in _CLEAN_HEAD.items() if "contract" in manifest else ():
        features[slice(*manifest["contract"]["features"][name])] = value
    answers = _ANSWERS | {
        "features": features,
        "probabilities": np.equal(manifest["labels"], "brain_transventricular"),
    }
    for name, pinned in manifest["models"].items():
        graph = constant_graph(signature(folder / name / "config.pbtxt"), **answers)
        (folder / name / str(pinned["version"])).mkdir()
        (folder / name / str(pinned["version"]) / "model.onnx").write_bytes(graph)
        pinned["sha256"] = hashlib.sha256(graph).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
