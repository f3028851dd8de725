"""Keeps a scan's best frame of each plane as the steps come, and keeps the scales of those frames up to date."""

import math
from typing import NamedTuple

from sonoguide.anatomy import UNKNOWN, Target
from sonoguide.imaging.crops import Box
from sonoguide.imaging.motion import Stillness
from sonoguide.imaging.ruler import Ruler, find_ruler
from sonoguide.messages import FrameReference, Setup
from sonoguide.records import StateRecord
from sonoguide.step.assessment import Assessment
from sonoguide.step.closer_look import TileSearch, look_at, look_closer, shows_large_anatomy
from sonoguide.step.landmarks import Tracing, trace, trace_still
from sonoguide.step.models import Models
from sonoguide.step.scale import Given, Scale, agrees, reconcile
from sonoguide.step.selection import KeptFrame, Rank, judge
from sonoguide.step.views import View
from sonoguide.timing import STEPS_PER_SECOND

# A scan waits this long after a capture before it measures a frame that is only a little better.
_POOR_INTERVAL_US = 2_000_000
_GOOD_INTERVAL_US = 1_000_000
_CLEARLY_BETTER = 0.1  # a good frame that scores this much more does not wait


class Capture(StateRecord, frozen=True, omit_defaults=True):
    """A kept frame, with the sources of its scale."""

    kept: KeptFrame
    ruler: Ruler | None = None
    given: Given | None = None  # at the time of its step
    later_mm: float | None = None  # a size that was given afterwards, and is taken to be true of it

    @property
    def given_mm(self) -> float | None:
        """The given size that now applies to it."""
        return self.later_mm or (self.given.mm if self.given else None)

    def rescaled(self, later_mm: float | None) -> "Capture":
        """Returns the capture under a size that was given afterwards or, with None, under its own again."""
        if self.kept.rescaled:
            return self
        scale = reconcile(Given(later_mm, "shared") if later_mm else self.given, self.ruler)
        return self.replace(kept=self.kept.replace(scale=scale), later_mm=later_mm)


class Captures(StateRecord, frozen=True, omit_defaults=True):
    """A scan's kept frames, and what it needs in order to choose the next."""

    frames: tuple[Capture, ...] = ()
    view: View = View()
    tried: dict[str, Rank] = {}  # noqa: RUF012  # by plane, the best of this view's frames that were looked at closely
    discarded: tuple[str, ...] = ()  # the planes that a person discarded while this picture was frozen
    setup_mm: float | None = None  # the setup's pixel size at the last step
    replaced_mm: float | None = None  # the size before that, for as long as the picture has not changed since
    given_mm: float | None = None  # the last size that a step came with, in its setup or for its own frame
    steps_since_resize: int = STEPS_PER_SECOND  # since that changed, counted for one second
    search: TileSearch | None = None  # while it is under way
    window: Box | None = None  # where a closer look has just found a plane, which the next steps must show too
    is_still: bool = False  # the scan is a single image

    def of(self, label: str) -> Capture | None:
        """Returns the capture of a plane, if there is one."""
        return next((each for each in self.frames if each.kept.label == label), None)

    def with_capture(self, label: str, capture: Capture | None) -> "Captures":
        """Returns the captures with that of one plane replaced, or removed."""
        others = tuple(each for each in self.frames if each.kept.label != label)
        return self.replace(frames=(*others, capture) if capture else others)


class Moment(NamedTuple):
    """What choosing frames needs to know of a step, besides its assessment."""

    frame: FrameReference
    target: Target
    setup: Setup
    pixel_size_mm: float | None  # given for this frame alone
    frozen: bool
    stillness: Stillness
    live: bool

    @property
    def given(self) -> Given | None:
        """The pixel size that the sender gave for this frame."""
        if self.pixel_size_mm:
            return Given(self.pixel_size_mm, "single")
        return Given(self.setup.pixel_size_mm, "shared") if self.setup.pixel_size_mm else None

    def ruler(self, assessment: Assessment) -> Ruler | None:
        """Reads the frame's ruler."""
        return find_ruler(assessment.cropped.pixels, self.setup.region.corners if self.setup.region else None)


class Outcome(NamedTuple):
    """What became of one step's frame."""

    captures: Captures
    assessment: Assessment  # from a closer look, if one was taken
    captured: Capture | None = None
    tracing: Tracing | None = None  # with `scale`, what had to be found anyway, so that it need not be found again
    scale: Scale | None = None


def consider(models: Models, captures: Captures, assessment: Assessment, moment: Moment) -> Outcome:
    """Keeps a step's frame if it is the best so far of its plane.

    Only such a frame is traced, or the first good one of a view, since `hold` needs a second opinion too.
    """
    captures, assessment, has_looked = _search_for_plane(models, captures, assessment, moment)
    if captures.is_still:  # a still has no rival, and its own answer is the reviewed one
        tracing = trace_still(models, assessment, moment.target)
        assessment = tracing.assessment
    view = captures.view.update(
        assessment, frozen=moment.frozen or captures.is_still, steady=moment.stillness.steady_steps > 0
    )
    assessment = view.applied_to(assessment)
    candidate = judge(assessment, moment.frame, view)
    captures = _updated(captures, view, candidate, moment)
    if has_looked:
        captures = captures.replace(window=assessment.closer.window if assessment.closer and not view.lasts else None)
    if captures.is_still:
        return _kept_if_best(Outcome(captures, assessment, tracing=tracing), Capture(candidate) if candidate else None)
    candidate = candidate and _with_likely_scale(candidate, captures, moment)
    if candidate and not _is_worth_trying(captures, candidate, moment):
        candidate = None
    if candidate is None and (view.review_steps or not assessment.is_good):
        return Outcome(captures, assessment)
    return _traced(models, captures, assessment if has_looked else look_at(models, assessment), candidate, moment)


def _traced(
    models: Models, captures: Captures, assessment: Assessment, candidate: KeptFrame | None, moment: Moment
) -> Outcome:
    """Gets a second opinion on the step's frame, and measures it if it is a `candidate` to keep."""
    view = captures.view
    tracing = trace(models, assessment, moment.target)
    if assessment.is_good:
        captures = captures.replace(view=view.after_review(is_confirmed=tracing.assessment.is_good))
    outcome = Outcome(captures, captures.view.applied_to(assessment), tracing=tracing)
    if candidate is None:
        return outcome
    outcome = outcome._replace(captures=captures.replace(tried=captures.tried | {candidate.label: candidate.rank}))
    kept = (judge(assessment, moment.frame, view) or candidate).reviewed(tracing.assessment)
    if not models.manifest.contract.anatomy_of(kept.label):
        return _kept_if_best(outcome, None if kept.label == UNKNOWN else Capture(kept))
    has_lengths = bool(tracing.marking.calipers)  # a ruler takes as long to read as several steps
    ruler = moment.ruler(assessment) if has_lengths else None
    scale = reconcile(moment.given, ruler)
    capture = Capture(kept.replace(marking=tracing.marking, scale=scale), ruler, moment.given)
    return _kept_if_best(outcome._replace(scale=scale if has_lengths else None), capture)


def _kept_if_best(outcome: Outcome, capture: Capture | None) -> Outcome:
    captures = outcome.captures
    if capture is None or capture.kept.label in captures.discarded:
        return outcome
    rival = captures.of(capture.kept.label)
    if not capture.kept.rank.beats(rival.kept.rank if rival else None):
        return outcome
    return outcome._replace(captures=captures.with_capture(capture.kept.label, capture), captured=capture)


def current_frames(captures: Captures, setup: Setup) -> tuple[Capture, ...]:
    """Returns the captures for an exam. A new pixel size is taken for a correction until a frame says otherwise."""
    size = setup.pixel_size_mm
    if size != captures.setup_mm:
        return _corrected(captures.frames, captures.setup_mm, size)
    return _corrected(captures.frames, captures.replaced_mm, size) if captures.replaced_mm else captures.frames


def _search_for_plane(
    models: Models, captures: Captures, assessment: Assessment, moment: Moment
) -> tuple[Captures, Assessment, bool]:
    """Looks once in each held view that shows no plane, for one that is small. Also returns whether it judged anew."""
    if captures.is_still:
        return captures, look_closer(models, assessment), True
    if assessment.plane.label != UNKNOWN:
        return captures.replace(search=None, window=None), assessment, False
    if captures.window:
        return captures, look_at(models, assessment, captures.window), True
    steady_steps = moment.stillness.steady_steps
    has_settled = steady_steps == STEPS_PER_SECOND or steady_steps < captures.view.steps == STEPS_PER_SECOND
    if not (captures.search or (has_settled and not shows_large_anatomy(assessment))):
        return captures, assessment, False
    if not moment.live:  # a file has no deadline, and its views may be brief
        return captures, look_closer(models, assessment), True
    search = (captures.search or TileSearch()).advance(models, assessment)
    captures = (
        captures.replace(search=None, window=search.window) if search.is_done else captures.replace(search=search)
    )
    return captures, assessment, False


def _updated(captures: Captures, view: View, candidate: KeptFrame | None, moment: Moment) -> Captures:
    """Brings the kept frames up to date with the view and the pixel size."""
    size = moment.setup.pixel_size_mm
    is_resized = size != captures.setup_mm
    is_same_view = view.number == captures.view.number
    frames = captures.frames
    if view.lasts and not (captures.view.lasts and is_same_view):
        frames = tuple(each.replace(kept=each.kept.in_view(view)) for each in frames)
    if is_resized and captures.setup_mm is None:
        frames = _corrected(frames, None, size)
    # A zoom changes the picture, so a new size is a correction if the picture stays just as it was.
    given_mm = moment.given.mm if moment.given else captures.given_mm
    steps_since_resize = (
        0 if is_resized or given_mm != captures.given_mm else min(captures.steps_since_resize + 1, STEPS_PER_SECOND)
    )
    replaced_mm = (captures.setup_mm if is_resized else captures.replaced_mm) if moment.stillness.steps else None
    if replaced_mm and steps_since_resize >= STEPS_PER_SECOND // 2:
        frames, replaced_mm = _corrected(frames, replaced_mm, size), None
    captures = captures.replace(
        frames=frames,
        view=view,
        tried=captures.tried if is_same_view and steps_since_resize else {},
        discarded=captures.discarded if moment.frozen else (),
        setup_mm=size,
        given_mm=given_mm,
        steps_since_resize=steps_since_resize,
        replaced_mm=replaced_mm,
    )
    return _with_checked_scales(captures, candidate, moment.given.mm) if candidate and moment.given else captures


def _corrected(frames: tuple[Capture, ...], old_mm: float | None, new_mm: float | None) -> tuple[Capture, ...]:
    """Gives the new size to each frame that had the old one or, if there was no old one, that had no scale at all."""

    def applies(capture: Capture) -> bool:
        return capture.given_mm == old_mm and bool(new_mm and (old_mm or not capture.kept.scale.pixel_size_mm))

    return tuple(each.rescaled(new_mm) if applies(each) else each for each in frames)


def _with_checked_scales(captures: Captures, seen: KeptFrame, size_mm: float) -> Captures:
    """Tells a corrected pixel size from a change of zoom, by comparing an anatomy with its kept frame.

    A fetus keeps its size, so the two frames imply the kept one's pixel size. If that is the new size, then the picture
    was not zoomed, and every frame that shared the old size takes the new one.
    """
    earlier = captures.of(seen.label)
    if earlier is None or not (seen.span and earlier.kept.span):
        return captures
    own_mm = earlier.given.mm if earlier.given else None
    # A bone's apparent length changes as the probe turns, so it tells only just after the size has changed.
    if own_mm == size_mm == earlier.given_mm or (seen.is_bone and captures.steps_since_resize >= STEPS_PER_SECOND):
        return captures
    implied_mm = size_mm * seen.span / earlier.kept.span
    sizes = [size for size in (earlier.given_mm, own_mm, size_mm) if size and agrees(implied_mm, (size,))]
    likeliest = min(sizes, key=lambda size: abs(math.log(size / implied_mm)), default=None)
    # A size that was only assumed is withdrawn if a good frame contradicts it.
    if likeliest == earlier.given_mm or (likeliest is None and (own_mm or not seen.is_good)):
        return captures
    later_mm = None if likeliest == own_mm else likeliest
    shared = earlier.given, earlier.later_mm
    frames = (each.rescaled(later_mm) if (each.given, each.later_mm) == shared else each for each in captures.frames)
    return captures.replace(frames=tuple(frames))


def _with_likely_scale(candidate: KeptFrame, captures: Captures, moment: Moment) -> KeptFrame:
    """Guesses the frame's scale, since its ruler is read only if it is worth trying."""
    rival = captures.of(candidate.label)
    return candidate.replace(scale=reconcile(moment.given, rival.ruler if rival else None))


def _is_worth_trying(captures: Captures, candidate: KeptFrame, moment: Moment) -> bool:
    """Compares by the encoder's estimates alone, which cost nothing."""
    rival = captures.of(candidate.label)
    rank = None
    if rival is not None:
        rank = (rival.kept.replace(marking=None) if rival.kept.rank.is_measured else rival.kept).rank
        if not moment.frozen and _can_wait(candidate, rank, rival.kept.frame.time_us):
            return False
    is_wanted = candidate.label not in captures.discarded
    return is_wanted and candidate.rank.beats(rank) and candidate.rank.beats(captures.tried.get(candidate.label))


def _can_wait(candidate: KeptFrame, rival: Rank, rival_us: int) -> bool:
    """Measuring costs several steps' time, and a probe on its way to a plane passes ever better frames."""
    rank = candidate.rank
    age_us = candidate.frame.time_us - rival_us
    if not rank.is_good:
        return 0 <= age_us < _POOR_INTERVAL_US and rank.lasts == rival.lasts
    # A bone shows its whole length only for a moment.
    is_similar = rank[:-1] == rival[:-1] and rank.merit < rival.merit + _CLEARLY_BETTER and not candidate.is_bone
    return 0 <= age_us < _GOOD_INTERVAL_US and is_similar
