"""Examines one file of an exam, and keeps what the result needs of it. No frame's pixels are kept."""

from collections.abc import Sequence
from typing import NamedTuple

from sonoguide.anatomy import UNKNOWN
from sonoguide.exams.biometry import lengths_on, ratio_on
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.corrections import BadCorrection, corrected_shots
from sonoguide.exams.playback import playbacks
from sonoguide.exams.previews import preview_of
from sonoguide.exams.scale import ClipScale
from sonoguide.exams.shortlist import Shortlist, Shot
from sonoguide.exams.studies import ExamFile
from sonoguide.exams.summary import remedies_for
from sonoguide.imaging import frames
from sonoguide.messages import ClipOptions, Correction, ExamOptions, ExamPicture, Outline, Preview
from sonoguide.releases.manifest import Manifest
from sonoguide.step import pipeline as step_pipeline
from sonoguide.step.measuring import to_points
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.selection import KeptFrame, quality

_PICTURE_WIDTHS = range(560, 901)  # a picture keeps its frame's own detail within these

_UPSIDE_DOWN = "The image seems to be upside down, so it may be misread. If it is, give `upside_down`."
_NOT_UPSIDE_DOWN = "The image does not seem to be upside down, as `upside_down` says, so it may be misread."


class Finding(NamedTuple):
    """A kept frame, with what is drawn of it."""

    kept: KeptFrame
    frame_size: tuple[int, int]
    outlines: list[Outline]
    preview: Preview | None

    def picture(self, manifest: Manifest) -> ExamPicture:
        """Returns it as a client sees it."""
        kept = self.kept
        measurements, withheld = lengths_on(kept, manifest.scoring)
        ratio, no_ratio = ratio_on(kept, manifest.scoring)
        calipers = kept.marking.calipers if kept.marking else ()
        has_plane = kept.label != UNKNOWN
        return ExamPicture(
            preview=self.preview,
            outlines=self.outlines,
            measurements=measurements,
            frame=kept.frame,
            label=kept.label,
            status=("good" if kept.is_good else "poor") if has_plane else None,
            quality=quality(kept, manifest) if has_plane else None,
            remedies=remedies_for(kept) if has_plane else [],
            withheld=withheld,
            calipers={each.name: to_points(each.points) for each in calipers},
            frame_size=self.frame_size,
            pixel_size_mm=kept.scale.pixel_size_mm,
            scale=kept.scale.source,
            corrected=[each.name for each in calipers if each.by_hand],
            cardiothoracic_ratio=ratio,
            cardiothoracic_ratio_withheld=no_ratio,
        )


class ExaminedFile(NamedTuple):
    """What was found in one file."""

    findings: list[Finding]  # best first
    notes: list[str]
    is_still: bool = True
    whole_frame: Preview | None = None
    unchecked: frozenset[str] = frozenset()  # the anatomies that were measured by a given size, and show no ruler


def examine_file(
    pipeline: Pipeline, file: ExamFile, position: int, corrections: Sequence[Correction], options: ExamOptions
) -> ExaminedFile:
    """Plays every pane of a file, and returns its best frames with the corrections applied."""
    manifest = pipeline.manifest
    shots: list[Shot] = []
    notes: list[str] = []
    unchecked: set[str] = set()
    with file.open() as opened:
        clip_options = ClipOptions(region=options.region, upside_down=options.upside_down)
        for pane, playback in enumerate(playbacks(ClipFiles(opened), clip_options)):
            playback.scale.given = file.given
            if wrong := next((each for each in corrections if (each.pane or 0) >= playback.pane_count), None):
                raise BadCorrection.of(wrong, "names a pane that its file does not have")
            own = [
                each for each in corrections if each.pane == pane or (each.pane is None and not (pane and each.label))
            ]
            shortlist = Shortlist(pipeline, playback, position, pane)
            notes += _play(shortlist, own)
            shots += (of_pane := corrected_shots(shortlist, own, manifest))
            unchecked |= {shot.kept.subject for shot in of_pane if _has_no_other_scale(shot.kept, playback.scale)}
    shots.sort(key=lambda shot: _interest(shot.kept, manifest), reverse=True)
    whole_frame = _whole_frame(shots[0]) if options.whole_frame == position else None
    findings = [_finding(shot, with_preview=options.previews) for shot in shots]
    return ExaminedFile(findings, list(dict.fromkeys(notes)), playback.is_still, whole_frame, frozenset(unchecked))


def _has_no_other_scale(kept: KeptFrame, scale: ClipScale) -> bool:
    is_by_given_size = kept.rank.has_scale and kept.scale.source == "given" and not kept.rescaled
    return is_by_given_size and kept.frame.time_us not in scale.with_ruler


def _play(shortlist: Shortlist, corrections: Sequence[Correction]) -> list[str]:
    """Plays one pane, and returns a note if most of its anatomy seems to be the wrong way up."""
    doubts = {step_pipeline.UPSIDE_DOWN, step_pipeline.NOT_UPSIDE_DOWN}
    votes = 0
    for step, _, assessment, _ in shortlist.play(times_us={x.time_us for x in corrections if x.time_us is not None}):
        if assessment and assessment.anatomy:
            votes += -1 if doubts.isdisjoint(step.notes) else 1
    return [_NOT_UPSIDE_DOWN if shortlist.playback.setup.upside_down else _UPSIDE_DOWN] * (votes > 0)


def _interest(kept: KeptFrame, manifest: Manifest) -> tuple[float, ...]:
    """Orders a file's frames, which may be of different planes."""
    return kept.chosen, kept.label != UNKNOWN, *kept.rank[1:-1], quality(kept, manifest)


def _finding(shot: Shot, *, with_preview: bool) -> Finding:
    cropped = shot.assessment.cropped
    width = min(max(cropped.crop.window.size.width, _PICTURE_WIDTHS[0]), _PICTURE_WIDTHS[-1])
    preview = preview_of(cropped, width) if with_preview else None
    return Finding(shot.kept, cropped.crop.frame, shot.tracing.draw() if shot.tracing else [], preview)


def _whole_frame(shot: Shot) -> Preview:
    pixels, crop = shot.assessment.cropped
    return Preview(jpeg=frames.encode_jpeg(pixels), frame=crop.frame, window=(0, 0, *crop.frame))
