"""Tells a DICOM volume, whose frames are slices, from a cine, whose frames follow each other in time."""

from pydicom import uid
from pydicom.dataset import Dataset

_SLICE_TAGS = ("SliceLocationVector", "GridFrameOffsetVector", "SpacingBetweenSlices")
_POSITIONS = (("PlanePositionVolumeSequence", "ImagePositionVolume"), ("PlanePositionSequence", "ImagePositionPatient"))

VOLUME_TAGS = ("DimensionOrganizationType", *_SLICE_TAGS)


def is_volume(tags: Dataset, *, is_timed: bool) -> bool:
    """Returns whether a file's several frames are slices of a volume. `is_timed` says that they have times."""
    organisation = str(tags.get("DimensionOrganizationType") or "")
    is_stated = organisation.startswith("3D") or tags.get("SOPClassUID") == uid.EnhancedUSVolumeStorage
    positions = set(map(_position, tags.get("PerFrameFunctionalGroupsSequence") or [])) - {""}
    if positions:  # a volume's class may also hold one plane over time, and a tracked sweep has times
        return len(positions) > 1 and (is_stated or not is_timed)
    return is_stated or (not is_timed and any(tags.get(keyword) for keyword in _SLICE_TAGS))


def _position(group: Dataset) -> str:
    """Returns where a frame's functional group says that it lies, as text, which is empty if it does not say."""
    return "".join(str(item.get(keyword) or "") for name, keyword in _POSITIONS for item in group.get(name) or [])
