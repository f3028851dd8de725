"""Assesses one frame: its plane, its visible landmarks and its faults. The scan's target plays no part."""

from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.messages import Plane
from sonoguide.releases.manifest import Manifest
from sonoguide.step import faults
from sonoguide.step.faults import Extent, Severities


class Assessment(NamedTuple):
    """What one frame shows, and how well."""

    cropped: CroppedFrame
    plane: Plane
    anatomy: Anatomy | None  # that of its plane or, if it shows no plane, the one whose outline is visible
    visible: frozenset[str]  # the names of the landmarks that it shows
    severities: Severities
    overlaps: dict[str, float]  # for each scored plane, how well its landmarks could be outlined
    extent: Extent | None = None  # of the anatomy's outline
    closer: Crop | None = None  # the closer crop on which it was judged, if the anatomy is small

    @property
    def judged(self) -> CroppedFrame:
        """The part of the frame that was judged, and that should be outlined and measured."""
        return self.cropped._replace(crop=self.closer) if self.closer else self.cropped

    def score_as(self, label: str) -> float:
        """Scores the frame as a view of this plane. For a plane that the skill model lacks, only faults count."""
        return self.overlaps.get(label, 1) * faults.quality_factor(self.severities)

    def missing(self, target: Target, manifest: Manifest) -> list[str]:
        """Returns the target's landmarks that the frame does not show."""
        members = manifest.contract.anatomies.get(target)
        return [name for name in members.landmarks if name not in self.visible] if members else []


def assess(
    manifest: Manifest, cropped: CroppedFrame, features: Floats, probabilities: Floats, overlaps: Floats
) -> Assessment:
    """Builds a frame's assessment from the outputs of the encoder, the classifier and the skill model."""
    contract = manifest.contract
    by_label = dict(zip(manifest.labels, probabilities.tolist(), strict=True))
    plane = Plane(label=max(by_label, key=by_label.__getitem__), probabilities=by_label)

    thresholds = manifest.scoring.min_visibility
    visibility = dict(zip(contract.landmarks, features[contract["visibility"]].tolist(), strict=True))
    seen = {name for name, level in visibility.items() if level >= thresholds[name]}
    # A landmark counts only inside its own anatomy.
    outlined = [name for name in contract.targets if ANATOMIES[name].outline.name in seen]
    visible = frozenset(seen.intersection(part for name in outlined for part in contract.anatomies[name].landmarks))
    clearest = max(outlined, key=lambda name: visibility[ANATOMIES[name].outline.name], default=None)
    anatomy = ANATOMIES.get(contract.anatomy_of(plane.label) or clearest or "")

    severities = faults.image_faults(features, manifest)
    extent = None
    if anatomy is not None and anatomy.name in outlined:
        extent = faults.extent_of(features, manifest, anatomy, cropped.crop.window.size)
        severities |= faults.placement_faults(extent, anatomy) if extent else {}
    else:
        severities.pop("cut_off", None)
    by_plane = dict(zip(contract.scored_planes, overlaps.tolist(), strict=True))
    return Assessment(cropped, plane, anatomy, visible, severities, by_plane, extent)
