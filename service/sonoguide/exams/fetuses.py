"""Sorts an exam's frames into fetuses: by their sizes, by the files' own labels, and as a person says."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from string import ascii_uppercase
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, anatomy_of
from sonoguide.anatomy.records import Anatomy
from sonoguide.exams import growth
from sonoguide.exams.biometry import MAX_DIFFERENCE, numbered
from sonoguide.step.selection import KeptFrame, best_frame

Frames = list[KeptFrame]

# These are in standard deviations of the difference between two sonographers.
_MIN_SIGN = 1.5  # a smaller difference between two groups of frames is no sign of two fetuses
_MIN_SIGNS_TOGETHER = 3.75  # the root of the sum of the squares of the anatomies' differences
_MAX_SIGN_FROM_BONE = 2  # a bone that is cut obliquely can read short by any amount
_MAX_MISFIT = 2.5  # of a lone frame among the lengths of the fetus that it is given to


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
    names = {each: labelled[clip] for each in map(_key, frames) if (clip := each[0]) in labelled}
    if is_labelled := len(set(names.values())) > 1:
        groups = {name: [each for each in frames if names.get(_key(each)) == name] for name in set(names.values())}
        groups = _with_rest(groups, frames)
    else:
        by_size = sorted(_split(frames), key=lambda group: min(map(_key, group), default=()))
        groups = dict(zip(ascii_uppercase, by_size, strict=False))
    groups = _as_corrected(groups, frames, corrected)
    if len(groups) < 2:
        return Grouping({next(iter(groups), "A"): frames}, [])

    lists = "; ".join(f"fetus {name} is {numbered(each.frame.clip for each in own)}" for name, own in groups.items())
    if is_labelled or corrected:
        notes = [f"There are {len(groups)} fetuses, each with its own result: {lists}."]
    else:
        notes = [
            f"The frames differ too much to be of one fetus, so each of {len(groups)} has its own result: {lists}. "
            "They were sorted by size alone, so check them. A wrong scale or another patient's file looks the same."
        ]
    if unsorted := _not_among(frames, groups):
        where = numbered(each.frame.clip for each in unsorted)
        notes.append(f"It cannot be told which fetus is in {where}. To use it, name its fetus in `corrections`.")
    return Grouping(groups, notes)


def _split(frames: Frames) -> list[Frames]:
    """Divides the frames by size for as long as a group differs by more than one fetus's frames do."""
    cuts = {name: cut for name, anatomy in ANATOMIES.items() if (cut := _cut(anatomy, frames))}
    signs = {name: cut for name, cut in cuts.items() if cut.deviations > _MIN_SIGN}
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
    for cut in (cut for name, cut in cuts.items() if name not in ellipses):
        own = [*cut.smaller, *cut.larger]
        boundary = _size(own[-1]) / math.exp(log_span)
        if _size(own[0]) < boundary:
            smaller += [frame for frame in own if _size(frame) < boundary]
            larger += [frame for frame in own if _size(frame) >= boundary]
    groups = _with_rest({"smaller": smaller, "larger": larger}, frames)
    return [part for group in groups.values() for part in _split(group)]


def _differs_by_itself(anatomy: Anatomy, frames: Frames) -> bool:
    """One anatomy alone shows two fetuses only by its best frames, and not if a few files stray from many."""
    own = [frame for frame in frames if frame.subject == anatomy.name and _size(frame)]
    if any(frame.is_bone or frame.chosen or frame.is_by_hand(anatomy.measurements[0].name) for frame in own):
        return False
    cut = _cut(anatomy, [frame for frame in own if frame.is_good] or own)
    if cut is None or cut.deviations <= MAX_DIFFERENCE:
        return False
    fewer, more = sorted(len({frame.frame.clip for frame in side}) for side in (cut.smaller, cut.larger))
    return fewer > 1 or more == 1


def _cut(anatomy: Anatomy, frames: Frames) -> _Cut | None:
    own = sorted(
        (frame for frame in frames if frame.subject == anatomy.name and frame.lasts and _size(frame)), key=_size
    )
    if len(own) < 2:
        return None
    logs = [math.log(_size(frame)) for frame in own]
    # The cut that leaves the least variance within the sides is the one with the most between them.
    at = max(range(1, len(own)), key=lambda at: at * (len(own) - at) * (fmean(logs[at:]) - fmean(logs[:at])) ** 2)
    log_ratio = fmean(logs[at:]) - fmean(logs[:at])
    return _Cut(own[:at], own[at:], log_ratio, log_ratio / anatomy.measurements[0].reproducibility)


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
    kind = ANATOMIES[frame.subject].measurements[0]
    if kind.name in lengths:
        return abs(math.log(_size(frame) / lengths[kind.name])) / kind.reproducibility
    if kind.name not in growth.CHARTS or not lengths:
        return 0
    chart = growth.CHARTS[kind.name](growth.best_fit(lengths)[0])
    return abs(_size(frame) - chart.mean) / math.hypot(chart.stdev, chart.mean * kind.reproducibility)


def _main_lengths(frames: Frames) -> dict[str, float]:
    by_anatomy = {name: [each for each in frames if each.subject == name and _size(each)] for name in ANATOMIES}
    return {ANATOMIES[name].measurements[0].name: _size(best_frame(own)) for name, own in by_anatomy.items() if own}


def _size(frame: KeptFrame) -> float:
    """Returns the first of its anatomy's lengths, or 0 if it has none."""
    anatomy = anatomy_of(frame.label)
    return (anatomy and frame.mm(anatomy.measurements[0].name)) or 0


def _key(frame: KeptFrame) -> tuple[int, int, int]:
    return frame.frame.clip or 0, frame.frame.pane, frame.frame.sequence


def _not_among(frames: Sequence[KeptFrame], groups: Mapping[str, Frames]) -> Frames:
    sorted_keys = {_key(frame) for own in groups.values() for frame in own}
    return [frame for frame in frames if _key(frame) not in sorted_keys]
