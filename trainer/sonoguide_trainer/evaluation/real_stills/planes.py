"""Scores the plane's label. For a known plane, `unknown` never counts as right."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.imaging.crops import Crop
from sonoguide.releases.manifest import Score
from sonoguide_trainer.augment.whole_screens import on_screen
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills.answers import Answer, is_accepted
from sonoguide_trainer.evaluation.scores import calibration_error, make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import PROFILE, SCORED_PLANES, main_plane


def accuracy(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    """Yields the accuracy by machine and by plane, the calibration error, and how often other views are refused."""

    def share_right(name: str, cases: Sequence[Answer], kind: Callable[[str | None], str | None]) -> list[Score]:
        commonest = Counter(kind(still.plane) for still in train if still.plane in SCORED_PLANES)
        right = (kind(case.plane.label) == kind(case.still.plane) for case in cases)
        guessed = (commonest.most_common(1)[0][0] == kind(case.still.plane) for case in cases)
        return make_score(name, "real", right, "commonest plane", guessed)

    known = [case for case in answers if case.still.plane in SCORED_PLANES]
    yield from share_right("Four main planes, accuracy", known, main_plane)
    for machine in sorted({case.still.machine or case.still.source for case in known}):
        cases = [case for case in known if (case.still.machine or case.still.source) == machine]
        yield from share_right(f"Four main planes, accuracy on {machine}", cases, main_plane)
    yield from share_right("All six planes, accuracy", known, str)
    for plane in (plane for anatomy in ANATOMIES.values() if len(anatomy.planes) > 1 for plane in anatomy.planes):
        yield from share_right(f"Accuracy on {plane.label}", [c for c in known if c.still.plane == plane.label], str)
    yield from share_right(f"Accuracy on {PROFILE}", [c for c in answers if c.still.plane == PROFILE], str)
    confidences = [case.plane.probabilities[case.plane.label] for case in known]
    right = [case.plane.label == case.still.plane for case in known]
    yield from calibration_error("Expected calibration error", "real", confidences, right)
    others = (case.plane.label == UNKNOWN for case in answers if case.still.is_unknown)
    yield from make_score("Other views called unknown", "real", others, "never abstain", [0])


def score_held_out(served: ServedRelease, stills: Sequence[Still]) -> Iterator[Score]:
    """Yields the scores on each country, kind of unknown image or plane that training held out."""
    for group in sorted({still.group or str(still.plane) for still in stills}):
        cases = [still for still in stills if (still.group or still.plane) == group]
        predicted = [main_plane(served.assess(still.pixels()).plane.label) for still in cases]
        truths = [
            main_plane(still.planes[0]) if still.planes[0] in served.manifest.labels else UNKNOWN for still in cases
        ]
        if set(truths) == {UNKNOWN}:
            refused = (label == UNKNOWN for label in predicted)
            yield from make_score(f"Left out, {group}: called unknown", "real", refused, "never abstain", [0])
            accepted = (is_accepted(served, still.pixels()) for still in cases)
            yield from make_score(f"Left out, {group}: measured or good", "real", accepted, "accept all", [1])
            continue
        commonest = np.array(truths) == Counter(truths).most_common(1)[0][0]
        right = np.array(predicted) == truths
        yield from make_score(f"Left out, {group}: main plane right", "real", right, "commonest plane", commonest)
        wrong = ~right & (np.array(predicted) != UNKNOWN)
        yield from make_score(f"Left out, {group}: main plane wrong", "real", wrong, "commonest plane", ~commonest)


def on_screens(served: ServedRelease, answers: Sequence[Answer]) -> list[Score]:
    """Scores whether every third image keeps its label on a generated screen. The baseline does not crop the screen."""
    found = []
    uncropped = []
    for seed, case in enumerate([case for case in answers if case.still.plane][::3]):
        screen, _ = on_screen(case.still.pixels(), np.random.default_rng(seed))
        alone = main_plane(case.plane.label)
        found.append(main_plane(served.assess(screen).plane.label) == alone)
        uncropped.append(main_plane(served.assess(screen, Crop.whole(screen)).plane.label) == alone)
    return make_score(
        "A generated screen gets its real image's main plane", "simulated", found, "no cropping", uncropped
    )
