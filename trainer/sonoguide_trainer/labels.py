"""The targets, planes, landmarks and faults that a new release learns, in the order of its outputs."""

from sonoguide.anatomy import ANATOMIES, UNKNOWN, anatomy_of

TARGETS = tuple(ANATOMIES)
LANDMARKS = tuple(landmark.name for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks)
SCORED_PLANES = {plane.label: plane for anatomy in ANATOMIES.values() for plane in anatomy.planes}
PLANES = (*SCORED_PLANES, "thorax", UNKNOWN)
FAULTS = ("shadow", "blur", "too_bright", "too_dark", "cut_off")  # the faults that the encoder predicts

SHAPES = {landmark.name: landmark.shape for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks}
OUTLINES = [LANDMARKS.index(anatomy.outline.name) for anatomy in ANATOMIES.values()]  # one for each target


def layers_of(target: str) -> list[int]:
    """Returns the indices in LANDMARKS of an anatomy's landmarks. Its outline comes first."""
    return [LANDMARKS.index(landmark.name) for landmark in ANATOMIES[target].landmarks]


def main_plane(label: str | None) -> str | None:
    """Returns the name of a plane's anatomy, so that the brain's planes count as one. Other labels stay as they are."""
    return anatomy.name if (anatomy := anatomy_of(label)) else label
