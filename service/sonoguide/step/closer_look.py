"""Finds anatomy that is small in the sector, and assesses it again on a closer crop.

The models learnt from zoomed stills. More crops are also more chances to mistake another view for a plane, so a closer
crop counts only if several overlapping tiles and several views of it agree.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.guidance.guidenet import blank_inputs
from sonoguide.imaging.crops import Box, Crop, CroppedFrame
from sonoguide.records import StateRecord
from sonoguide.releases.contract import Contract
from sonoguide.step import faults
from sonoguide.step.assessment import Assessment, assess
from sonoguide.step.models import Models

# Each tile's centre and width, as shares of the first crop. They cover the middle of a sector at two zooms.
_TILES = [
    *(((x, y), 0.62) for x in (-0.12, 0.12) for y in (-0.15, 0.15)),
    *(((x, y), 0.4) for x in (-0.18, 0, 0.18) for y in (-0.24, -0.08, 0.08, 0.24)),
]
_TILES_PER_STEP = 3  # in a live scan
_MAX_BATCH = 4  # the engine keeps the memory of its largest batch for good
_MAX_CANDIDATES = 3
_SAME_CANDIDATE = 0.45  # the overlap of two crops
_SURE = 0.9  # the probability of an anatomy's planes together


class _Rule(NamedTuple):
    """How one shape of anatomy is framed, and how much evidence it needs."""

    usual_length: float  # as a share of the width of a zoomed still
    small_length: float  # below this, it gets a closer look
    min_tiles: int  # that must show it
    min_pixels: int = 0  # across its closer crop; enlarged from fewer, any streak of speckle looks like a bone


# In order of trust. A closed outline rarely appears by chance, but most views hold a bright line.
_RULES = {"ellipse": _Rule(0.56, 0.36, 1), None: _Rule(0, 0, 4), "shaft": _Rule(0.42, 0.22, 3, min_pixels=200)}


def look_closer(models: Models, first: Assessment) -> Assessment:
    """Returns the assessment of a closer crop if the anatomy is small, and otherwise the one that was given."""
    contract = models.manifest.contract
    is_sure = _confidence(first, contract) >= _SURE
    # A release that gives no outlines cannot centre a crop, and rarely calls another view unknown.
    if not contract.width("outlines") or (is_sure and shows_large_anatomy(first)):
        return first

    whole = first.cropped.crop
    tiles = _assess(models, first.cropped, [whole.zoomed(centre, width) for centre, width in _TILES])
    sightings = sorted([first, *tiles], key=lambda each: -_confidence(each, contract))
    found = []
    for crop in islice(_candidates(sightings, first), _MAX_CANDIDATES):
        closer = _assess_closely(models, first, crop)
        planes = _related_planes(closer, contract)
        votes = sum(each.plane.label in planes for each in sightings)
        if _is_found(closer, first, contract) and votes >= _RULES[_shape(closer)].min_tiles:
            found.append(closer)
    if is_sure:  # only an anatomy whose shape is trusted as much may refine or overturn it
        found = [each for each in found if each.anatomy and _distrust(each) <= _distrust(first)]
    best = min(found, key=lambda each: (_distrust(each), -_confidence(each, contract)), default=None)
    return first if best is None else _in_whole_sector(best, first)


def shows_large_anatomy(assessment: Assessment) -> bool:
    """Returns whether an anatomy's outline is visible, and large enough to need no closer look."""
    return assessment.extent is not None and not _is_small(assessment, assessment)


def shows_other_mode(models: Models, assessment: Assessment) -> bool:
    """Returns whether the whole screen shows Doppler, M-mode or a 3D rendering. A crop may hide all but its inset."""
    whole = Crop.whole(assessment.cropped.pixels)
    if assessment.cropped.crop != whole and models.manifest.contract.width("other_mode"):
        (assessment,) = _assess(models, assessment.cropped, [whole])
    return assessment.is_other_mode


class TileSearch(StateRecord, frozen=True, omit_defaults=True):
    """A closer look that is spread over several steps of a live scan, so that no one step takes long."""

    next_tile: int = 0
    votes: dict[str, int] = {}  # noqa: RUF012  # how many tiles show each anatomy or other plane
    best: dict[str, tuple[float, Box]] = {}  # noqa: RUF012  # for each, its surest sighting's confidence and window

    @property
    def is_done(self) -> bool:
        """Whether every tile has been looked at."""
        return self.next_tile >= len(_TILES)

    @property
    def window(self) -> Box | None:
        """The window around the most trusted thing that enough tiles show, if there is one."""
        shapes = {name: ANATOMIES[name].outline.shape if name in ANATOMIES else None for name in self.best}
        found = [name for name, shape in shapes.items() if self.votes.get(name, 0) >= _RULES[shape].min_tiles]
        best = min(found, key=lambda name: (list(_RULES).index(shapes[name]), -self.best[name][0]), default=None)
        return self.best[best][1] if best else None

    def advance(self, models: Models, first: Assessment) -> "TileSearch":
        """Looks at the next few tiles, in this step's frame."""
        contract = models.manifest.contract
        tiles = _TILES[self.next_tile :][:_TILES_PER_STEP] if contract.width("outlines") else []
        votes = dict(self.votes)
        best = dict(self.best)
        for sighting in _assess(models, first.cropped, [first.cropped.crop.zoomed(*tile) for tile in tiles]):
            name = sighting.subject
            if sighting.plane.label != UNKNOWN:
                votes[name] = votes.get(name, 0) + 1
            confidence = round(_confidence(sighting, contract), 3)
            if (crop := next(_candidates([sighting], first), None)) and (
                name not in best or confidence > best[name][0]
            ):
                best[name] = confidence, crop.window
        return TileSearch(self.next_tile + _TILES_PER_STEP, votes, best)


def look_at(models: Models, first: Assessment, window: Box | None = None) -> Assessment:
    """Takes a quick closer look at one window or, with none, at the anatomy that was found, if that is small.

    Returns the assessment that was given unless the closer one is sure of a plane.
    """
    if window is None and not (first.extent and _is_small(first, first)):
        return first
    closer = _assess_closely(models, first, first.cropped.crop.with_window(window) if window else _centred(first))
    is_found = _is_found(closer, first, models.manifest.contract) and (window or closer.anatomy is first.anatomy)
    return _in_whole_sector(closer, first) if is_found else first


def _is_found(closer: Assessment, first: Assessment, contract: Contract) -> bool:
    """Returns whether a closer crop is sure of a small anatomy. A large one is for the first look to judge."""
    return (
        _confidence(closer, contract) >= _SURE
        and (closer.extent is None or _is_small(closer, first))
        and closer.cropped.crop.window.size.width >= _RULES[_shape(closer)].min_pixels
    )


def _candidates(sightings: Sequence[Assessment], first: Assessment) -> Iterator[Crop]:
    """Yields a crop around each distinct small thing that was sighted."""
    seen: list[Crop] = []
    for sighting in sightings:
        if sighting.extent:
            crop = _centred(sighting) if _is_small(sighting, first) else None
        else:
            is_plane = sighting.plane.label != UNKNOWN and sighting.anatomy is None
            crop = sighting.cropped.crop if is_plane and sighting is not first else None
        if crop and all(crop.window.overlap(other.window) < _SAME_CANDIDATE for other in seen):
            seen.append(crop)
            yield crop


def _assess_closely(models: Models, first: Assessment, crop: Crop) -> Assessment:
    """Centres the crop once more, then averages the planes' probabilities over it, a closer one and its mirror."""
    whole = first.cropped.crop
    (rough,) = _assess(models, first.cropped, [whole.with_window(crop.window)])
    cropped = first.cropped._replace(crop=whole.with_window((_centred(rough) if rough.extent else crop).window))
    size = models.manifest.preparation.encoder_size
    closest = cropped._replace(crop=cropped.crop.zoomed((0, 0), 0.85))
    frame = cropped.at(size)
    inputs = blank_inputs(models.manifest)
    outputs = models.run_step([{"frame": view, **inputs} for view in (frame, frame[:, ::-1], closest.at(size))])
    probabilities = np.mean([each["probabilities"] for each in outputs], axis=0)
    return assess(models.manifest, cropped, outputs[0]["features"], probabilities, outputs[0]["score"])


def _assess(models: Models, whole: CroppedFrame, crops: Sequence[Crop]) -> list[Assessment]:
    manifest = models.manifest
    inputs = blank_inputs(manifest)
    parts = [whole._replace(crop=crop) for crop in crops]
    rows = [{"frame": part.at(manifest.preparation.encoder_size), **inputs} for part in parts]
    outputs = [each for at in range(0, len(rows), _MAX_BATCH) for each in models.run_step(rows[at : at + _MAX_BATCH])]
    return [
        assess(manifest, part, each["features"], each["probabilities"], each["score"])
        for part, each in zip(parts, outputs, strict=True)
    ]


def _in_whole_sector(closer: Assessment, first: Assessment) -> Assessment:
    """Restates a closer crop's assessment for the whole sector, where the anatomy is still small or off centre."""
    whole = first.cropped.crop
    crop = closer.cropped.crop
    restated = closer._replace(cropped=first.cropped, closer=crop, is_other_mode=first.is_other_mode)
    restated = restated.with_shares(first.shares) if closer.anatomy is first.anatomy else restated
    if closer.extent is None or closer.anatomy is None:
        return restated
    x, y = whole.from_pixels(crop.to_pixels((closer.extent.x, closer.extent.y))).tolist()
    extent = closer.extent._replace(x=x, y=y, length=_length(closer, first))
    severities = {name: level for name, level in closer.severities.items() if name not in faults.PLACEMENT}
    return restated._replace(extent=extent, severities=severities | faults.placement_faults(extent, closer.anatomy))


def _centred(sighting: Assessment) -> Crop:
    assert sighting.extent is not None
    x, y, length, *_ = sighting.extent
    return sighting.cropped.crop.zoomed((x, y), length / _RULES[_shape(sighting)].usual_length)


def _length(sighting: Assessment, first: Assessment) -> float:
    """Returns the anatomy's length as a share of the first crop's width."""
    assert sighting.extent is not None
    return sighting.extent.length * sighting.cropped.crop.window.size.width / first.cropped.crop.window.size.width


def _is_small(sighting: Assessment, first: Assessment) -> bool:
    return _length(sighting, first) < _RULES[_shape(sighting)].small_length


def _shape(sighting: Assessment) -> str | None:
    return sighting.anatomy.outline.shape if sighting.anatomy else None


def _distrust(sighting: Assessment) -> int:
    return list(_RULES).index(_shape(sighting))


def _related_planes(sighting: Assessment, contract: Contract) -> Sequence[str]:
    return () if sighting.plane.label == UNKNOWN else contract.planes_beside(sighting.plane.label)


def _confidence(sighting: Assessment, contract: Contract) -> float:
    return sum(sighting.plane.probabilities[label] for label in _related_planes(sighting, contract))
