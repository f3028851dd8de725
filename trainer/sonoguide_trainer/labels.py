"""What a new release learns to tell apart, in the order that its contract will state."""

from sonoguide.anatomy import ANATOMIES, UNKNOWN, anatomy_of

TARGETS = tuple(ANATOMIES)
LANDMARKS = tuple(landmark.name for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks)
SCORED_PLANES = {plane.label: plane for anatomy in ANATOMIES.values() for plane in anatomy.planes}
PLANES = (*SCORED_PLANES, "thorax", UNKNOWN)
FAULTS = ("shadow", "blur", "too_bright", "too_dark", "cut_off")  # those that the encoder reads

SHAPES = {landmark.name: landmark.shape for anatomy in ANATOMIES.values() for landmark in anatomy.landmarks}
OUTLINES = [LANDMARKS.index(anatomy.outline.name) for anatomy in ANATOMIES.values()]  # one for each target


def layers_of(target: str) -> list[int]:
    """Where an anatomy's landmarks are among all of them; its outline comes first."""
    return [LANDMARKS.index(landmark.name) for landmark in ANATOMIES[target].landmarks]


def main_plane(label: str | None) -> str | None:
    """The label with the finer planes of an anatomy taken as one, under that anatomy's name."""
    return anatomy.name if (anatomy := anatomy_of(label)) else label
