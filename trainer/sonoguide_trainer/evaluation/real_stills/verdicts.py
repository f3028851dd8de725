"""Scores the verdict: experts' stills should be good, and no other view should be good or measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonoguide.anatomy import UNKNOWN
from sonoguide.imaging.frames import Size
from sonoguide.releases.manifest import Score
from sonoguide_trainer.augment.other_modes import OTHER_MODES
from sonoguide_trainer.augment.painting import to_pixels
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills.answers import Answer, is_accepted
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import main_plane
from sonoguide_trainer.sampling.frame_sampler import PAINTERS

_EARLY_HC_MM = 115  # a head at about 16 weeks
_PAINTED = ("spine", "two_bones", "real_bone", "kidneys", "doppler_trace", "m_mode", "rendering")
_PAINTED_SIZE = Size(288, 208)


def on_stills(served: ServedRelease, answers: Sequence[Answer]) -> Iterator[Score]:
    """Yields how often each plane's stills are good, and how often other views are good or measured."""
    for label in (label for label in served.manifest.labels if label != UNKNOWN):
        cases = [case for case in answers if case.still.plane == label]
        good = (case.is_good and main_plane(case.plane.label) == main_plane(label) for case in cases)
        yield from make_score(f"Experts' stills that are good, {label}", "real", good, "all good", [1])
    early = [case for case in answers if (case.still.perimeter_mm or np.inf) < _EARLY_HC_MM]
    asked = ("csp" in case.skill.missing for case in early)
    yield from make_score("Heads too young for a CSP that are asked for one", "real", asked, "ask all", [1])
    others = [case.still for case in answers if case.still.is_unknown]
    accepted = (is_accepted(served, still.pixels()) for still in others)
    yield from make_score("Other views measured or good", "real", accepted, "accept all", [1])


def on_look_alikes(served: ServedRelease, stills: Sequence[Still], count: int) -> Iterator[Score]:
    """Yields how often each kind of generated view is good or measured. Training saw these kinds, of other patients.

    A Doppler, M-mode or 3D screen often has a small still on it, which is usually a standard plane. So these screens
    are scored a second time, with stills that show no plane.
    """
    every = StillCache(stills, _PAINTED_SIZE)
    others = every.subset([still for still in stills if still.is_unknown])
    cases = [(kind, kind, every) for kind in _PAINTED if every.outlined]
    cases += [(f"{kind} beside another view", kind, others) for kind in OTHER_MODES if others.stills]
    for title, kind, cache in cases:
        images = (PAINTERS[kind](cache, np.random.default_rng(seed)) for seed in range(count))
        accepted = (is_accepted(served, to_pixels(image)) for image in images)
        yield from make_score(f"Generated views measured or good, {title}", "simulated", accepted, "accept all", [1])
