"""Assesses one frame: its plane, its landmarks, its faults and whether it is good. The target plays no part."""

from collections.abc import Mapping
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, UNKNOWN, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.messages import Fault, Plane
from sonoguide.releases.manifest import Manifest
from sonoguide.step import faults
from sonoguide.step.faults import Extent, Severities

_MIN_OTHER_MODE = 2.5  # in log odds; validation stills on unfamiliar screens reach about 2


class Assessment(NamedTuple):
    """What one frame shows, and how well."""

    manifest: Manifest
    cropped: CroppedFrame
    plane: Plane
    anatomy: Anatomy | None  # that of its plane or, if it shows no plane, the one whose outline is visible
    visibility: Mapping[str, float]  # the probability that each landmark shows
    visible: frozenset[str]  # the names of the landmarks that it shows
    severities: Severities
    overlaps: dict[str, float]  # for each scored plane, how well its landmarks could be outlined
    extent: Extent | None = None  # of the anatomy's outline
    is_early: bool = False  # the fetus is too young to have the landmarks inside the outline
    is_other_mode: bool = False  # what the encoder saw is a screen of Doppler, M-mode or a 3D rendering
    closer: Crop | None = None  # the closer crop on which it was judged, if the anatomy is small
    shares: tuple[float, ...] = ()  # how a scan's recent frames divide the anatomy's measured planes
    support: float | None = None  # the probability of its subject by the second opinion, once that is given

    @property
    def subject(self) -> str:
        """The name of its anatomy, or its label if it has none."""
        return self.anatomy.name if self.anatomy else self.plane.label

    @property
    def judged(self) -> CroppedFrame:
        """The part of the frame that was judged, and that should be outlined and measured."""
        return self.cropped._replace(crop=self.closer) if self.closer else self.cropped

    @property
    def confidence(self) -> float:
        """The probability of its plane's anatomy, or of the plane alone if that has none."""
        return self._chance_of(self.plane.label)

    def _chance_of(self, label: str) -> float:
        return sum(self.plane.probabilities.get(x, 0) for x in self.manifest.contract.planes_beside(label))

    @property
    def faults(self) -> list[Fault]:
        """The faults that are severe enough to name, worst first."""
        return faults.named(self.severities)

    @property
    def is_good(self) -> bool:
        """Whether it shows a plane with all its landmarks and no fault. `hold`, `capture` and exams rest on this."""
        return self.plane.label != UNKNOWN and not self.faults and not self.lacks(self.plane.label)

    def is_good_for(self, target: Anatomy) -> bool:
        """Returns whether it is a good view of a plane on which the target is measured."""
        return self.plane.label in target.measured_planes and self.is_good

    def score_as(self, label: str) -> float:
        """Scores the frame as a view of this plane. For a plane that the skill model lacks, only faults count.

        The score is at most the share of the plane's landmarks that show, since the skill model credits faint ones too.
        It is at most a half for a frame that is surely another view, whatever landmarks that shows.
        """
        needed = self._needed_landmarks(label)
        share_seen = len(self.visible.intersection(needed)) / len(needed) if needed else 1
        likeness = (1 + self._chance_of(label)) / 2
        return min(self.overlaps.get(label, 1), share_seen, likeness) * faults.quality_factor(self.severities)

    def lacks(self, label: str) -> tuple[str, ...]:
        """Returns the landmarks that a good view of this plane shows, and that the frame does not."""
        return tuple(name for name in self._needed_landmarks(label) if name not in self.visible)

    def _needed_landmarks(self, label: str) -> list[str]:
        anatomy = ANATOMIES.get(self.manifest.contract.anatomy_of(label) or "")
        if anatomy is None:
            return []
        names = anatomy.plane(label).landmarks[: 1 if self.is_early and anatomy is self.anatomy else None]
        return [name for name in names if name in self.visibility]

    def missing(self, target: Target) -> list[str]:
        """Returns what it lacks of the target's standard plane or, if it shows a neighbour that will do, of that."""
        anatomy = ANATOMIES[target]
        label = self.plane.label
        return list(self.lacks(label if label in anatomy.measured_planes else anatomy.standard_plane.label))

    def with_shares(self, shares: tuple[float, ...]) -> "Assessment":
        """Divides the probability of the anatomy's measured planes among them in these shares."""
        if not shares or self.anatomy is None:
            return self
        planes = self.anatomy.measured_planes
        probabilities = self.plane.probabilities
        total = sum(probabilities[label] for label in planes) / sum(shares)
        divided = {label: total * share for label, share in zip(planes, shares, strict=True)}
        plane = likeliest(probabilities | divided)
        # Evening out two planes must not hand the label to a third.
        return self._replace(plane=plane, shares=shares) if plane.label in planes else self


def assess(
    manifest: Manifest, cropped: CroppedFrame, features: Floats, probabilities: Floats, overlaps: Floats
) -> Assessment:
    """Builds a frame's assessment from the outputs of the encoder, the classifier and the skill model."""
    contract = manifest.contract
    plane = likeliest(dict(zip(manifest.labels, probabilities.tolist(), strict=True)))
    visibility = dict(zip(contract.landmarks, features[contract["visibility"]].tolist(), strict=True))
    visible = visible_landmarks(visibility, manifest)
    outlined = [name for name in contract.targets if ANATOMIES[name].outline.name in visible]
    clearest = max(outlined, key=lambda name: visibility[ANATOMIES[name].outline.name], default=None)
    anatomy = ANATOMIES.get((clearest if plane.label == UNKNOWN else contract.anatomy_of(plane.label)) or "")

    severities = faults.image_faults(features, manifest)
    extent = None
    if anatomy is not None and anatomy.name in outlined:
        extent = faults.extent_of(features, manifest, anatomy, cropped.crop.window.size)
        severities |= faults.placement_faults(extent, anatomy) if extent else {}
    else:
        severities.pop("cut_off", None)
    scores = zip(contract.scored_planes, overlaps.tolist(), strict=True)
    by_plane = {label: score for label, score in scores if contract.anatomy_of(label)}  # training held any other out
    is_early = anatomy is not None and anatomy.has_midline and sum(features[contract["early"]].tolist()) > 0
    is_other_mode = sum(features[contract["other_mode"]].tolist()) > _MIN_OTHER_MODE
    return Assessment(
        manifest, cropped, plane, anatomy, visibility, visible, severities, by_plane, extent, is_early, is_other_mode
    )


def likeliest(probabilities: dict[str, float]) -> Plane:
    """Returns the plane that has the highest of these probabilities."""
    return Plane(label=max(probabilities, key=probabilities.__getitem__), probabilities=probabilities)


def visible_landmarks(visibility: Mapping[str, float], manifest: Manifest) -> frozenset[str]:
    """Returns the landmarks that are likely enough to show. One counts only inside its own anatomy's outline."""
    thresholds = manifest.scoring.min_visibility
    seen = {name for name, level in visibility.items() if level >= thresholds[name]}
    anatomies = (x for name, x in manifest.contract.anatomies.items() if ANATOMIES[name].outline.name in seen)
    return frozenset(seen.intersection(part for members in anatomies for part in members.landmarks))
