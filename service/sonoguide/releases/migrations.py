"""Converts an earlier release's manifest to the present format as it is read. The files are not changed."""

from typing import Any

from sonoguide.releases.contract import Contract, Layout, Members
from sonoguide.releases.manifest import MANIFEST_FORMAT, Manifest

_FIRST_WITH_CONTRACT = 3
_HEAD_LANDMARKS = ("head", "csp", "ventricle")
_BRAIN_PLANES = ("brain_transventricular", "brain_transthalamic", "brain_transcerebellar")
_MEMBERS = {"head": (_BRAIN_PLANES, _HEAD_LANDMARKS), "abdomen": (("abdomen",), ()), "femur": (("femur",), ())}
_HEAD_ERROR = 0.02  # those releases did not record their own


def migrated(fields: dict[str, Any]) -> Manifest:
    """Returns the manifest in the present format. Formats 1 and 2 had no contract, so their fixed layout is added."""
    if fields["format"] >= _FIRST_WITH_CONTRACT:  # what came later has defaults
        return Manifest.model_validate(fields | {"format": MANIFEST_FORMAT})
    features = Layout.packed({"appearance": 256, "pose": 2, "facing": 2, "points": 6, "visibility": 3})
    contract = Contract(
        features=features | {"texture": (269, None)},  # its width was the backbone's, and nothing in format 1
        targets=tuple(_MEMBERS),
        landmarks=_HEAD_LANDMARKS,
        scored_planes=_BRAIN_PLANES[:1],
        anatomies={
            name: Members(planes=tuple(plane for plane in planes if plane in fields["labels"]), landmarks=landmarks)
            for name, (planes, landmarks) in _MEMBERS.items()
        },
        tensors={},
    )
    old = fields["scoring"]
    calibration = {"scale": old.get("circumference_scale", 1.0), "error": _HEAD_ERROR}
    scoring = old | {
        "least_visibility": dict.fromkeys(_HEAD_LANDMARKS, old.get("least_visibility", 0.6)),
        "calibrations": dict.fromkeys(("hc", "bpd", "ofd"), calibration),
    }
    manifest = Manifest.model_validate(fields | {"format": MANIFEST_FORMAT, "scoring": scoring, "contract": contract})
    contract = contract.model_copy(update={"tensors": manifest.required_tensors()})
    return manifest.model_copy(update={"contract": contract})
