"""Checks a person's corrections to an exam, and applies them to the frames of one file."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sonoguide.anatomy import ANATOMIES, UNKNOWN, anatomy_of
from sonoguide.anatomy.records import Anatomy
from sonoguide.errors import InvalidInput
from sonoguide.exams.shortlist import Shortlist, Shot, best_shot
from sonoguide.imaging.shapes import Ellipse
from sonoguide.messages import Change, Correction, Outline, Plane
from sonoguide.releases.manifest import Manifest
from sonoguide.step import faults, measuring
from sonoguide.step.landmarks import Tracing
from sonoguide.step.measuring import Calipers, Marking
from sonoguide.step.selection import KeptFrame, judge

_MAX_PER_FILE = 40  # each may hold a frame in memory, and run the models on it
_MAX_SKEW_DEG = 30  # of an ellipse's axes from right angles
_KINDS = {kind.name: (anatomy, kind) for anatomy in ANATOMIES.values() for kind in anatomy.measurements}
_DIAMETERS = {
    name for name, (of, kind) in _KINDS.items() if of.outline.shape == "ellipse" and kind.along != "perimeter"
}


class BadCorrection(InvalidInput):
    """A correction does not fit its file. Unlike a file that cannot be read, this fails the whole exam."""

    @classmethod
    def of(cls, correction: Correction, cause: str) -> "BadCorrection":
        """Returns the error for one correction."""
        return cls("bad_request", f"In `corrections`, the one with clip {correction.clip} {cause}.")


def check_corrections(corrections: Sequence[Correction], file_count: int, manifest: Manifest) -> None:
    """Refuses a correction that names no file, plane or measurement, before any file is read."""
    if max(Counter(each.clip for each in corrections).values(), default=0) > _MAX_PER_FILE:
        raise InvalidInput("bad_request", f"`corrections` may hold at most {_MAX_PER_FILE} for one file.")
    for each in corrections:
        if each.clip >= file_count:
            raise BadCorrection.of(each, f"names no file. The {file_count} files are counted from 0")
        if each.label not in (None, UNKNOWN):
            check_label(str(each.label), manifest, "In `corrections`, a label")
        if each.name is None or each.calipers is None:
            continue
        names = [name for name, (anatomy, _) in _KINDS.items() if anatomy.name in manifest.contract.anatomies]
        if each.name not in names:
            raise BadCorrection.of(each, f"must name one of these measurements: {', '.join(names)}")
        count = 4 if _KINDS[each.name][1].along == "perimeter" else 2
        ends = [(point.x, point.y) for point in each.calipers]
        if len(ends) != count or any(math.dist(ends[at], ends[at + 1]) < 1 for at in range(0, count, 2)):
            shape = "both ends of one axis and then of the other" if count == 4 else "the two ends"
            raise BadCorrection.of(each, f"needs {count} different points for {each.name.upper()}, in pixels: {shape}")


def check_label(label: str, manifest: Manifest, field: str) -> None:
    """Refuses a label that is none of the release's planes."""
    if label not in manifest.labels:
        raise InvalidInput("bad_request", f"{field} must be one of these: {', '.join(manifest.labels)}.")


def is_excluded(corrections: Sequence[Correction], *, is_still: bool) -> bool:
    """Returns whether one file's corrections leave out the whole file. In a video, a time picks only one view."""
    whole = (each for each in reversed(corrections) if (is_still or each.time_us is None) and each.pane is None)
    return next((each.exclude for each in whole if each.exclude is not None), False)


def changes_in(corrections: Sequence[Correction]) -> list[Change]:
    """Returns what one file's corrections change."""
    exclusions = {(each.time_us, each.pane): each.exclude for each in corrections if each.exclude is not None}
    made: dict[Change, bool] = {
        "exclude": any(exclusions.values()),
        "label": any(each.label for each in corrections),
        "fetus": any(each.fetus for each in corrections),
        "scale": any(each.pixel_size_mm for each in corrections),
        "calipers": any(each.calipers for each in corrections),
        "frame": any(map(_only_picks, corrections)),
    }
    return [change for change, is_made in made.items() if is_made]


def corrected_shots(shortlist: Shortlist, corrections: Sequence[Correction], manifest: Manifest) -> list[Shot]:
    """Returns the shots of a pane that has been played, as a person has corrected them. There is at least one."""
    shots = shortlist.shots() or [shortlist.likeliest()]
    excluded: dict[int | None, bool] = {}  # by the number of a view, or None for the whole pane
    scales: dict[int | None, float] = {}
    # A diameter comes last, so that it is not moved again by its ellipse.
    for each in sorted(corrections, key=lambda each: each.name in _DIAMETERS):
        picked = None
        if each.time_us is not None and (picked := shortlist.picked.get(each.time_us)) is None:
            raise BadCorrection.of(each, "has a time that is past the end of its file")
        view = picked.kept.view if picked and not shortlist.playback.is_still else None
        if each.exclude is not None and (each.pane is not None or view is not None):
            excluded[view] = each.exclude
        if each.pixel_size_mm:
            scales = (scales if view is not None else {}) | {view: each.pixel_size_mm}
        if each.label or _only_picks(each) or (each.calipers and _is_in_pane(each, shortlist, shots[0])):
            shots = _with_edit(shots, picked, each, shortlist, manifest)

    def finished(shot: Shot) -> Shot:
        kept = shot.kept
        if excluded.get(kept.view, excluded.get(None)):
            shot = Shot(kept := _without_plane(kept), shot.assessment)
        if (size := scales.get(kept.view, scales.get(None))) is None:
            return shot
        scale = shortlist.playback.scale.corrected(
            size, shot.assessment.cropped.pixels, kept.frame.time_us, is_for_whole_clip=kept.view not in scales
        )
        return shot._replace(kept=kept.replace(scale=scale, rescaled=True))

    return list(map(finished, shots))


def _with_edit(
    shots: list[Shot], picked: Shot | None, edit: Correction, shortlist: Shortlist, manifest: Manifest
) -> list[Shot]:
    """Applies one correction's choice of frame, plane and calipers."""
    anatomy = _KINDS[edit.name][0] if edit.name else None
    if picked is not None:
        shot = next((each for each in shots if each.kept.frame == picked.kept.frame), None) or shortlist.measured(
            picked
        )
        # What the models took for the same thing in this view goes with it.
        replaced = (shot.kept.view, shot.kept.label)
        others = [x for x in shots if x.kept.is_corrected or x.kept.chosen or (x.kept.view, x.kept.label) != replaced]
        is_chosen = _only_picks(edit) or not shortlist.playback.is_still
        shot = shot._replace(kept=shot.kept.replace(chosen=shot.kept.chosen or is_chosen, lasts=True))
    else:
        fitting = [
            x for x in shots if (x.kept.label == edit.label if edit.label else anatomy_of(x.kept.label) is anatomy)
        ]
        shot = best_shot(fitting) if fitting else max(shots, key=lambda each: each.kept.rank[:-1])
        others = [] if edit.label else shots
    if edit.label:
        shot = _relabelled(shot, edit.label, shortlist, manifest)
    if anatomy and anatomy_of(shot.kept.label) is not anatomy:
        if edit.label:
            raise BadCorrection.of(edit, f"has calipers of the {anatomy.name}, but the label of another plane")
        likeliest = max(anatomy.measured_planes, key=lambda label: shot.assessment.plane.probabilities.get(label, -1))
        shot = _relabelled(shot, likeliest, shortlist, manifest)
    if anatomy:
        shot = _with_calipers(shot, anatomy, edit)
    others = [x for x in others if x.kept.frame != shot.kept.frame and x.kept.label != UNKNOWN]
    return [shot, *others]


def _relabelled(shot: Shot, label: str, shortlist: Shortlist, manifest: Manifest) -> Shot:
    """Judges and measures the frame again, as the plane that a person says it is."""
    old = shot.kept
    if label == UNKNOWN:
        return Shot(_without_plane(old).replace(relabelled=True), shot.assessment)
    anatomy = anatomy_of(label) if manifest.contract.anatomy_of(label) else None
    certain = Plane(label=label, probabilities={each: float(each == label) for each in manifest.labels})
    severities: faults.Severities = {x: level for x, level in shot.assessment.severities.items() if x != "doubtful"}
    assessment = shot.assessment._replace(plane=certain, severities=severities, shares=())
    if anatomy is not assessment.anatomy:
        of_image = {x: level for x, level in assessment.severities.items() if x not in (*faults.PLACEMENT, "cut_off")}
        assessment = assessment._replace(anatomy=anatomy, severities=of_image, extent=None)
    kept = judge(assessment, old.frame)
    assert kept is not None
    if anatomy is not None:  # the segmenter may find an outline that the encoder missed
        measured = {anatomy.outline.name, anatomy.ratio.inner.name} if anatomy.ratio else {anatomy.outline.name}
        assessment = assessment._replace(visible=assessment.visible | measured)
    new = shortlist.measured(Shot(kept.replace(view=old.view, chosen=old.chosen, relabelled=True), assessment))
    if anatomy is anatomy_of(old.label) and old.marking and any(each.by_hand for each in old.marking.calipers):
        return new._replace(kept=new.kept.replace(marking=old.marking), tracing=shot.tracing)
    return new


def _with_calipers(shot: Shot, anatomy: Anatomy, edit: Correction) -> Shot:
    """Puts a person's calipers on the frame. An ellipse's diameters follow it."""
    name = str(edit.name)
    ends = np.array([(point.x, point.y) for point in edit.calipers or ()])
    frame = np.array(shot.assessment.cropped.crop.frame)
    if (abs(ends / frame - 0.5) > 1).any():
        raise BadCorrection.of(edit, "has calipers far outside its frame, which is {} by {} pixels".format(*frame))
    old = shot.kept.marking or Marking()
    calipers = {each.name: each for each in old.calipers}
    outlines = shot.tracing.draw() if shot.tracing else []
    if len(ends) == 4:
        ellipse = Ellipse.on_axes(ends)
        if not _is_square(ellipse):
            cause = "has axes that do not cross at right angles. Give both ends of one axis, and then of the other"
            raise BadCorrection.of(edit, cause)
        along = measuring.ellipse_ends(ellipse)
        for kind in anatomy.measurements:
            calipers[kind.name] = Calipers.at(kind.name, along[kind.along], by_hand=True)
        drawn = Outline(name=anatomy.outline.name, points=measuring.to_points(ellipse.points.round(1)))
        outlines = [drawn, *(each for each in outlines if each.name != drawn.name)]
    calipers[name] = Calipers.at(name, ends, by_hand=True)
    ordered = tuple(calipers[kind.name] for kind in anatomy.measurements if kind.name in calipers)
    marking = Marking(ordered, old.reason, int(frame[1]))
    return Shot(
        shot.kept.replace(marking=marking, lasts=True),
        shot.assessment,
        Tracing(shot.assessment, anatomy, marking, outlines.copy),
    )


def _is_square(ellipse: Ellipse) -> bool:
    """Returns whether its axes are near enough to right angles. Points in another order would give a wrong length."""
    long, short = (radius / np.linalg.norm(radius) for radius in (ellipse.long_radius, ellipse.short_radius))
    return bool(abs(long @ short) < math.sin(math.radians(_MAX_SKEW_DEG)))


def _is_in_pane(edit: Correction, shortlist: Shortlist, shot: Shot) -> bool:
    """Calipers that name no pane of a dual screen are of the pane that they lie in."""
    region = shortlist.playback.setup.region
    if edit.pane is not None or shortlist.playback.pane_count == 1 or region is None:
        return True
    x, y = np.mean([(point.x, point.y) for point in edit.calipers or ()], axis=0) / shot.assessment.cropped.crop.frame
    return bool(region.left <= x < region.right and region.top <= y < region.bottom)


def _only_picks(correction: Correction) -> bool:
    return correction.model_dump(exclude_none=True).keys() - {"clip", "pane"} == {"time_us"}


def _without_plane(kept: KeptFrame) -> KeptFrame:
    return KeptFrame(UNKNOWN, kept.frame, score=0, is_good=False, view=kept.view, scale=kept.scale)
