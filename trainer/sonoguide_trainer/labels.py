"""The targets, planes, landmarks and faults that a new release learns, in the order of its outputs."""

import re
from collections.abc import Sequence

from sonoguide.anatomy import ANATOMIES, UNKNOWN, anatomy_of

TARGETS = tuple(ANATOMIES)
LANDMARKS = tuple(landmark.name for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks)
SCORED_PLANES = {plane.label: plane for anatomy in ANATOMIES.values() for plane in anatomy.planes}
PROFILE = "profile"  # it is recognised, and has no landmarks
PLANES = (*SCORED_PLANES, PROFILE, UNKNOWN)
FAULTS = ("shadow", "blur", "too_bright", "too_dark", "cut_off")  # the faults that the encoder predicts

SHAPES = {landmark.name: landmark.shape for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks}
OUTLINES = [LANDMARKS.index(anatomy.outline.name) for anatomy in ANATOMIES.values()]  # one for each target

_OTHER_NAMES = {
    "transventricular": "brain_transventricular",
    "transthalamic": "brain_transthalamic",
    "transcerebellar": "brain_transcerebellar",
    "transcerebellum": "brain_transcerebellar",
    "other": UNKNOWN,
    "maternalcervix": UNKNOWN,
}


def layers_of(target: str) -> list[int]:
    """Returns the indices in LANDMARKS of an anatomy's landmarks. Its outline comes first."""
    return [LANDMARKS.index(landmark.name) for landmark in ANATOMIES[target].landmarks]


def layers_shown_by(plane: str) -> list[int]:
    """Returns the indices in LANDMARKS of those that a good view of a plane shows. Its outline comes first."""
    return [LANDMARKS.index(name) for name in SCORED_PLANES[plane].landmarks] if plane in SCORED_PLANES else []


def standard_layers(target: str) -> list[int]:
    """Returns the indices in LANDMARKS of those that an anatomy's standard plane shows."""
    return layers_shown_by(ANATOMIES[target].standard_plane.label)


def planes_named(name: str, labels: Sequence[str] = PLANES) -> tuple[str, ...]:
    """Returns the labels that a plane's name in a table allows, or none if it is not one of `labels`.

    Letter case and punctuation do not matter, and FETAL_PLANES_DB's names are understood too.
    """
    label = "_".join(re.findall(r"[^\W_]+", name.lower()))
    if label in labels:
        return (label,)
    label = label.removeprefix("fetal_")
    label = _OTHER_NAMES.get(label.replace("_", ""), label)
    if label in ("brain", "head"):  # a set that says no more took its images for biometry
        return ANATOMIES["head"].measured_planes
    return (label,) if label in labels else ()


def main_plane(label: str | None) -> str | None:
    """Returns the name of a plane's anatomy, so that the brain's planes count as one. Other labels stay as they are."""
    return anatomy.name if (anatomy := anatomy_of(label)) else label
