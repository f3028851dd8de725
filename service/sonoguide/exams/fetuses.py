"""Sorts an exam's frames into fetuses: by their sizes, by the files' own labels, and as a person says."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from string import ascii_uppercase
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.records import Anatomy
from sonoguide.exams import growth
from sonoguide.exams.biometry import MAX_DIFFERENCE, numbered
from sonoguide.step.selection import KeptFrame, best_frame

Frames = list[KeptFrame]

_MAIN_LENGTHS = {name: anatomy.main_length for name, anatomy in ANATOMIES.items() if anatomy.main_length}

# These are in standard deviations of the difference between two sonographers.
_MIN_SIGN = 1.5  # a smaller difference between two groups of frames is no sign of two fetuses
_MIN_SIGNS_TOGETHER = 3.75  # the root of the sum of the squares of the anatomies' differences
_MAX_SIGN_FROM_BONE = 2  # a bone that is cut obliquely can read short by any amount
_MAX_MISFIT = 2.5  # of a lone frame among the lengths of the fetus that it is given to

_STRAY = (
    "The {} in {} does not fit the rest, and was not used. It may be of a twin or another visit, or its scale or "
    "calipers may be wrong. To use it, name its fetus in `corrections`."
)
_MAYBE_TWINS = (
    "The {} each come in two sizes, with the smaller in {}. They were taken for one fetus. If they are of twins, the "
    "lengths may be a mix of both, so name each file's fetus in `corrections`."
)


class Grouping(NamedTuple):
    """Each fetus's frames, by its letter. A frame whose fetus cannot be told is in no group."""

    fetuses: dict[str, Frames]
    notes: list[str]


class _Cut(NamedTuple):
    """The best way to divide one anatomy's frames into smaller and larger."""

    smaller: Frames
    larger: Frames
    log_ratio: float
    deviations: float


def group_by_fetus(frames: Frames, labelled: Mapping[int, str], corrected: Mapping[int, str]) -> Grouping:
    """Sorts the frames. `labelled` and `corrected` give the fetus that a file's tags, or a person, name for it."""
    by_label = defaultdict(list)
    for frame in frames:
        if frame.frame.clip is not None and frame.frame.clip in labelled:
            by_label[labelled[frame.frame.clip]].append(frame)
    is_labelled = len(by_label) > 1
    strays = [] if is_labelled else [frame for frame in _strays(frames) if frame.frame.clip not in corrected]
    notes = list(dict.fromkeys(_STRAY.format(frame.subject, numbered([frame.frame.clip])) for frame in strays))
    frames = [frame for frame in frames if frame not in strays]

    found = _with_rest(by_label, frames) if is_labelled else _by_size(frames)
    groups = _as_corrected(found, frames, corrected)
    # A doubt about the sizes stays until a person has named the fetus of the files that it is about.
    unnamed = [frame for frame in frames if _size(frame) and frame.frame.clip not in corrected]
    if len(groups) > 1:
        is_by_size = not is_labelled and sum(any(frame in unnamed for frame in own) for own in found.values()) > 1
        return Grouping(groups, notes + _notes_on_several(groups, frames, is_by_size=is_by_size))
    if len(signs := _signs(unnamed)) > 1:
        smaller = numbered(frame.frame.clip for cut in signs.values() for frame in cut.smaller)
        notes.append(_MAYBE_TWINS.format(" and the ".join(signs), smaller))
    return Grouping({next(iter(groups), "A"): frames}, notes)


def _strays(frames: Frames) -> Frames:
    """Returns the lone frames that do not fit one fetus which all the other measured frames clearly show.

    A twin would have been scanned as fully, so such a frame is more likely of another visit, or measured badly.
    """
    measured = [frame for frame in frames if _size(frame)]
    *others, largest = sorted(_split(measured), key=len)
    strays = [group[0] for group in others if len(group) == 1]
    return strays if len(_main_lengths(largest)) > 1 and len(largest) + len(strays) == len(measured) else []


def _by_size(frames: Frames) -> dict[str, Frames]:
    """Returns the fetuses that the frames' sizes show, lettered in the order of their first files."""
    groups = sorted(_split(frames), key=lambda group: min(map(_key, group), default=()))
    return dict(zip(ascii_uppercase, groups, strict=False))


def _notes_on_several(groups: Mapping[str, Frames], frames: Frames, *, is_by_size: bool) -> list[str]:
    lists = "; ".join(f"fetus {name} is {numbered(each.frame.clip for each in own)}" for name, own in groups.items())
    if is_by_size:
        notes = [
            f"The frames differ too much to be of one fetus, so each of {len(groups)} has its own result: {lists}. "
            "They were sorted by size alone, so check them. A wrong scale or another patient's file looks the same."
        ]
    else:
        notes = [f"There are {len(groups)} fetuses, each with its own result: {lists}."]
    if unsorted := _not_among(frames, groups):
        where = numbered(each.frame.clip for each in unsorted)
        notes.append(f"It cannot be told which fetus is in {where}. To use it, name its fetus in `corrections`.")
    return notes


def _split(frames: Frames) -> list[Frames]:
    """Divides the frames by size for as long as a group differs by more than one fetus's frames do."""
    signs = _signs(frames)
    strengths = [
        min(x.deviations, _MAX_SIGN_FROM_BONE) if x.larger[0].is_bone else x.deviations for x in signs.values()
    ]
    is_confirmed = len(signs) > 1 and math.hypot(*strengths) > _MIN_SIGNS_TOGETHER
    if not (is_confirmed or any(_differs_by_itself(ANATOMIES[name], frames) for name in signs)):
        return [frames]

    ellipses = {name: cut for name, cut in signs.items() if not cut.larger[0].is_bone}
    smaller = [frame for cut in ellipses.values() for frame in cut.smaller]
    larger = [frame for cut in ellipses.values() for frame in cut.larger]
    # A sonographer stores each plane of each twin, so a third of the difference is enough in the other anatomies.
    log_span = fmean(math.log(_size(x.larger[-1]) / _size(x.larger[0])) + x.log_ratio / 3 for x in ellipses.values())
    for cut in filter(None, (_cut(anatomy, frames) for name, anatomy in ANATOMIES.items() if name not in ellipses)):
        own = [*cut.smaller, *cut.larger]
        boundary = _size(own[-1]) / math.exp(log_span)
        if _size(own[0]) < boundary:
            smaller += [frame for frame in own if _size(frame) < boundary]
            larger += [frame for frame in own if _size(frame) >= boundary]
    groups = _with_rest({"smaller": smaller, "larger": larger}, frames)
    return [part for group in groups.values() for part in _split(group)]


def _signs(frames: Frames) -> dict[str, _Cut]:
    """Returns the cut of each anatomy whose frames differ enough to be a sign of two fetuses."""
    cuts = {name: _cut(anatomy, frames) for name, anatomy in ANATOMIES.items()}
    return {name: cut for name, cut in cuts.items() if cut and cut.deviations > _MIN_SIGN}


def _differs_by_itself(anatomy: Anatomy, frames: Frames) -> bool:
    """Returns whether one anatomy alone shows two fetuses. Only its best frames count, and not one file among many."""
    own = [frame for frame in frames if frame.subject == anatomy.name and _size(frame)]
    if any(frame.is_bone or frame.chosen or frame.is_by_hand(_MAIN_LENGTHS[anatomy.name].name) for frame in own):
        return False
    cut = _cut(anatomy, [frame for frame in own if frame.is_good] or own)
    if cut is None or cut.deviations <= MAX_DIFFERENCE:
        return False
    fewer, more = sorted(len({frame.frame.clip for frame in side}) for side in (cut.smaller, cut.larger))
    return fewer > 1 or more == 1


def _cut(anatomy: Anatomy, frames: Frames) -> _Cut | None:
    """Divides one anatomy's measured frames into smaller and larger. Returns None if there are not two."""
    own = sorted(
        (frame for frame in frames if frame.subject == anatomy.name and frame.lasts and _size(frame)), key=_size
    )
    if len(own) < 2:
        return None
    logs = [math.log(_size(frame)) for frame in own]
    # The cut that leaves the least variance within the sides is the one with the most between them.
    at = max(range(1, len(own)), key=lambda at: at * (len(own) - at) * (fmean(logs[at:]) - fmean(logs[:at])) ** 2)
    log_ratio = fmean(logs[at:]) - fmean(logs[:at])
    return _Cut(own[:at], own[at:], log_ratio, log_ratio / _MAIN_LENGTHS[anatomy.name].reproducibility)


def _with_rest(groups: dict[str, Frames], frames: Frames) -> dict[str, Frames]:
    """Adds each other frame to the fetus of its file or, failing that, to one that its size clearly fits best."""
    files = {name: {frame.frame.clip for frame in own} for name, own in groups.items()}
    lengths = {name: _main_lengths(own) for name, own in groups.items()}
    grown = {name: list(own) for name, own in groups.items()}
    for frame in _not_among(frames, groups):
        owners = [name for name in groups if frame.frame.clip in files[name]]
        if len(owners) != 1 and _size(frame):
            misfits = {name: _misfit(frame, lengths[name]) for name in groups}
            least = min(misfits.values())
            owners = [name for name, misfit in misfits.items() if least < _MAX_MISFIT and misfit < math.hypot(least, 2)]
        if len(owners) == 1:
            grown[owners[0]].append(frame)
    return grown


def _as_corrected(groups: dict[str, Frames], frames: Frames, corrected: Mapping[int, str]) -> dict[str, Frames]:
    """Moves each file whose fetus a person named."""
    left = {name: [each for each in own if each.frame.clip not in corrected] for name, own in sorted(groups.items())}
    left = {name: own for name, own in left.items() if own}
    if corrected and left and "A" not in {*left, *corrected.values()}:  # a person who names only B means the rest as A
        left["A"] = left.pop(min(left))
    for frame in frames:
        if frame.frame.clip is not None and frame.frame.clip in corrected:
            left.setdefault(corrected[frame.frame.clip], []).append(frame)
    return dict(sorted(left.items()))


def _misfit(frame: KeptFrame, lengths: growth.Lengths) -> float:
    """Returns by how many standard deviations the frame's size is out of place among a fetus's lengths."""
    kind = _MAIN_LENGTHS[frame.subject]
    if kind.name in lengths:
        return abs(math.log(_size(frame) / lengths[kind.name])) / kind.reproducibility
    if kind.name not in growth.CHARTS or not lengths:
        return 0
    chart = growth.CHARTS[kind.name](growth.best_fit(lengths)[0])
    return abs(_size(frame) - chart.mean) / math.hypot(chart.stdev, chart.mean * kind.reproducibility)


def _main_lengths(frames: Frames) -> dict[str, float]:
    by_anatomy = {name: [each for each in frames if each.subject == name and _size(each)] for name in ANATOMIES}
    return {_MAIN_LENGTHS[name].name: _size(best_frame(own)) for name, own in by_anatomy.items() if own}


def _size(frame: KeptFrame) -> float:
    """Returns the first of its anatomy's lengths, or 0 if it has none."""
    return (frame.main_length and frame.mm(frame.main_length.name)) or 0


def _key(frame: KeptFrame) -> tuple[int, int, int]:
    return frame.frame.clip or 0, frame.frame.pane, frame.frame.sequence


def _not_among(frames: Sequence[KeptFrame], groups: Mapping[str, Frames]) -> Frames:
    sorted_keys = {_key(frame) for own in groups.values() for frame in own}
    return [frame for frame in frames if _key(frame) not in sorted_keys]
