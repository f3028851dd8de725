"""Scores the skill score and the naming of faults, on real stills and on copies with a fault added."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import spearmanr

from sonoguide.anatomy import ANATOMIES, DEFAULT_TARGET, Target
from sonoguide.releases.manifest import Score
from sonoguide_trainer.augment.faults import ADDED_FAULTS, add_fault
from sonoguide_trainer.augment.painting import to_floats, to_pixels
from sonoguide_trainer.evaluation.real_stills.answers import Answer
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import standard_layers

_SEVERITY = 0.55  # a gain of 2.9, or a blur of 1% of the width
_MAX_STILLS_WITH_FAULTS = 60


def skill(answers: Sequence[Answer]) -> Iterator[Score]:
    """Yields how well the skill score follows Dice, and how high it is with and without a target in view."""
    for name, anatomy in ANATOMIES.items():
        clean = _scored_on_standard_plane(answers, name)
        marked = [case for case in clean if case.is_marked(anatomy.outline.name)]
        scores = [case.skill.score for case in marked]
        overlaps = [case.overlaps[standard_layers(name)].mean() for case in marked]
        if len(set(scores)) > 1 and len(set(overlaps)) > 1:
            correlation = [spearmanr(scores, overlaps).statistic] * len(marked)
            title = f"Skill against Dice on clean stills of the {name}, Spearman"
            yield from make_score(title, "real", correlation, "constant score", [0])
        usual = (case.skill.score or 0 for case in clean)
        yield from make_score(
            f"Skill, {anatomy.standard_plane.label} median", "real", usual, "random score", [0.5], median=True
        )
    low = ((case.skill.score or 0) <= 0.2 for case in answers if case.still.anatomy is None)
    yield from make_score(
        f"Skill at most 0.2 with no {DEFAULT_TARGET}, nor any other target", "real", low, "random score", [0.2]
    )


def faults(served: ServedRelease, answers: Sequence[Answer]) -> Iterator[Score]:
    """Yields how often a clean still gets no fault, and how often an added fault is named and lowers the score."""
    for name in ANATOMIES:
        clean = _scored_on_standard_plane(answers, name)
        sound = (not set(case.skill.faults) & set(ADDED_FAULTS) for case in clean)
        yield from make_score(
            f"Clinicians' stills of the {name} with no blur, gain or shadow fault", "real", sound, "name none", [1]
        )
        named = []
        lower = []
        poor = []
        for seed, case in enumerate(clean[:_MAX_STILLS_WITH_FAULTS]):
            image = to_floats(case.still.pixels())
            for fault in ADDED_FAULTS:
                step = served.still(to_pixels(add_fault(image, fault, _SEVERITY, np.random.default_rng(seed))), name)
                copy = step.skill
                poor.append(not step.capture)
                assert copy is not None
                named.append(fault in copy.faults)
                lower.append((copy.score or 0) < (case.skill.score or 0))
        yield from make_score(f"A fault given to a real {name} is named", "simulated", named, "name none", [0])
        yield from make_score(f"A real {name} with a fault is not good", "simulated", poor, "all good", [0])
        yield from make_score(
            f"A real {name} outscores its copy with a fault", "simulated", lower, "random score", [0.5]
        )


def _scored_on_standard_plane(answers: Sequence[Answer], target: Target) -> list[Answer]:
    """A still has no anatomy if the release only recognises its plane, and its score is then another target's."""
    wanted = target, ANATOMIES[target].standard_plane.label
    return [a for a in answers if (a.still.anatomy, a.still.plane) == wanted and a.skill.score is not None]
