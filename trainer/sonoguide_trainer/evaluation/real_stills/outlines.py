"""Scores the outlines against true masks, and the head's circumference against HC18's."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonoguide.releases.manifest import Score
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills.answers import Answer, overlap_of, true_masks
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.labels import LANDMARKS, SCORED_PLANES

_FIRST_TRIMESTER_MM = 100  # a head at about 14 weeks


def overlap(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    """Yields each landmark's Dice over all images that show it, and over those on which it is outlined.

    In the first of these, an image that gets no outline counts as 0.
    """
    for source in sorted({case.still.source for case in answers}, reverse=True):
        masked = [still for still in train if still.source == source and still.has_masks]
        typical = sum(true_masks(still).astype(int) for still in masked)
        for index, name in enumerate(LANDMARKS if masked else ()):
            cases = [case for case in answers if case.still.source == source and case.is_marked(name)]
            guess = np.asarray(typical)[index] >= np.asarray(typical)[index].max() / 2
            baseline = [float(overlap_of(guess, case.truth[index])) for case in cases]
            found = [case.overlaps[index] for case in cases]
            yield from make_score(f"Dice of the {name}, {source}", "real", found, "mean mask", baseline)
            drawn = [at for at, case in enumerate(cases) if any(x.name == name for x in case.landmarks.outlines)]
            title = f"Dice of the {name} where it is outlined, {source}"
            yield from make_score(
                title, "real", (found[at] for at in drawn), "mean mask", (baseline[at] for at in drawn)
            )


def circumference(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    """Yields the error of the head's circumference, and how often a head is measured."""
    truths = [(a.still.perimeter_mm, a.landmarks.head_circumference_mm) for a in answers if a.still.perimeter_mm]
    measured = [(truth, found) for truth, found in truths if found is not None]
    usual = np.mean([still.perimeter_mm for still in train if still.perimeter_mm])
    errors = (abs(found - truth) for truth, found in measured)
    guesses = (abs(usual - truth) for truth, _ in measured)
    yield from make_score("Head circumference, mean error in mm", "real", errors, "mean circumference", guesses)
    yield from make_score("Heads measured", "real", (found is not None for _, found in truths), "measure all", [1])
    early = (found is not None for truth, found in truths if truth < _FIRST_TRIMESTER_MM)
    yield from make_score("Heads measured, first trimester", "real", early, "measure all", [1])
    for plane in (plane for plane in SCORED_PLANES.values() if not plane.measured):
        taken = (bool(case.landmarks.measurements) for case in answers if case.still.plane == plane.label)
        yield from make_score(f"Measured on {plane.label}, where none should be", "real", taken, "measure all", [1])
