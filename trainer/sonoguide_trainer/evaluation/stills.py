"""Scores on the real images of the test patients."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from sonoguide.frames import Size
from sonoguide.messages import Include, Landmarks, Skill
from sonoguide.release import Score
from sonoguide.vocabulary import LANDMARKS, UNKNOWN, Floats, Target
from sonoguide_trainer.data.faults import spoil
from sonoguide_trainer.data.looks import to_floats, to_pixels
from sonoguide_trainer.data.screens import on_screen
from sonoguide_trainer.data.stills import Still
from sonoguide_trainer.evaluation.scores import resting_on, scored
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.stages.landmarks import dice

_GRID = Size(240, 168)  # on which masks are compared
_FIRST_TRIMESTER_MM = 100  # a head at about 14 weeks
_TRANSVENTRICULAR, _TRANSCEREBELLAR = "brain_transventricular", "brain_transcerebellar"


@dataclass(frozen=True)
class Answer:
    still: Still
    label: str
    confidence: float
    skill: float
    distance_deg: float | None
    centres: list[tuple[float, float]]
    circumference_mm: float | None
    overlaps: Floats  # Dice for each landmark
    truth: Floats


def answer(served: Served, still: Still) -> Answer:
    pixels = still.pixels()
    include = Include(landmarks=still.mask_path is not None, pixel_size_mm=still.pixel_size_mm)
    step = served.still(pixels, include=include)
    assert step.plane and step.skill and step.skill.score is not None and step.probe and step.gaze  # noqa: PT018
    truth = (still.masks(_GRID).layers > 127).astype(np.float32)
    found = step.landmarks or Landmarks(outlines=[], missing=[])
    return Answer(
        still,
        step.plane.label,
        step.plane.probabilities[step.plane.label],
        step.skill.score,
        step.probe.distance_deg,
        [(centre.mean.x, centre.mean.y) for centre in step.gaze.centres or []],
        found.head_circumference_mm,
        _dice(_filled(found, Size(*pixels.shape[::-1])), truth),
        truth,
    )


def score_stills(served: Served, test: Sequence[Still], train: Sequence[Still]) -> list[Score]:
    """Baselines that need fitting are fitted to `train`."""
    answers = [answer(served, still) for still in test]
    parts = (
        resting_on(("classifier",), [*_planes(answers, train), *_screens(served, answers)]),
        resting_on(("landmarks",), _landmarks(answers, train)),
        resting_on(("landmarks", "skill"), _skill(served, answers)),
        _distance(answers),
        _gaze(answers, train),
    )
    return [score for part in (*parts, _refusals(served, answers)) for score in part]


def _planes(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    def accuracy(name: str, cases: Sequence[Answer], letters: int | None) -> list[Score]:
        def kind(plane: str | None) -> str:
            return str(plane)[:letters]

        commonest = Counter(kind(still.plane) for still in train if still.plane).most_common(1)[0][0]
        right = (kind(a.label) == kind(a.still.plane) for a in cases)
        return scored(name, "real", right, "commonest plane", (commonest == kind(a.still.plane) for a in cases))

    known = [a for a in answers if a.still.plane not in (None, UNKNOWN)]
    yield from accuracy("Four main planes, accuracy", known, len("brain"))
    for machine in sorted({a.still.machine for a in known}):
        cases = [a for a in known if a.still.machine == machine]
        yield from accuracy(f"Four main planes, accuracy on {machine}", cases, len("brain"))
    yield from accuracy("All six planes, accuracy", known, None)
    if known:
        sure = (_calibration_error([(a.confidence, a.label == a.still.plane) for a in known]),) * len(known)
        always = [_calibration_error([(1, a.label == a.still.plane) for a in known])]
        yield from scored("Expected calibration error", "real", sure, "always sure", always)
    others = (a.label == UNKNOWN for a in answers if a.still.plane == UNKNOWN)
    yield from scored("Other views called unknown", "real", others, "never abstain", [0])


def _screens(served: Served, answers: Sequence[Answer]) -> list[Score]:
    """Every third image. The baseline is told that the whole screen is the image."""
    cases, found, uncropped = [a for a in answers if a.still.plane][::3], [], []
    for seed, case in enumerate(cases):
        screen, _ = on_screen(case.still.pixels(), np.random.default_rng(seed))
        plane = served.still(screen).plane
        found.append(plane is not None and plane.label[: len("brain")] == case.label[: len("brain")])
        uncropped.append(served.label_of_whole(screen)[: len("brain")] == case.label[: len("brain")])
    return scored("A generated screen gets its real image's main plane", "simulated", found, "no cropping", uncropped)


def _calibration_error(cases: Sequence[tuple[float, bool]]) -> float:
    """Over 15 bins of confidence."""
    confidence, right = np.array(cases, dtype=float).T
    return float(np.abs(np.bincount((confidence * 15).astype(int).clip(max=14), confidence - right)).sum() / len(cases))


def _landmarks(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    for source, names in (("hc18", LANDMARKS[:1]), ("fetal-planes", LANDMARKS)):
        typical = _mean_masks(train, source)
        for index, name in enumerate(names):
            cases = [a for a in answers if a.still.source == source and _is_marked(a, index)]
            guess = typical[index] >= typical[index].max() / 2
            baseline = (float(_dice(guess.astype(np.float32), a.truth[index])) for a in cases)
            yield from scored(
                f"Dice of the {name}, {source}", "real", (a.overlaps[index] for a in cases), "mean mask", baseline
            )

    truths = [(a.still.head_circumference_mm, a.circumference_mm) for a in answers if a.still.head_circumference_mm]
    measured = [(truth, found) for truth, found in truths if found is not None]
    usual = np.mean([still.head_circumference_mm for still in train if still.head_circumference_mm])
    errors, guesses = (abs(found - truth) for truth, found in measured), (abs(usual - truth) for truth, _ in measured)
    yield from scored("Head circumference, mean error in mm", "real", errors, "mean circumference", guesses)
    yield from scored("Heads measured", "real", (found is not None for _, found in truths), "measure all", [1])
    early = (found is not None for truth, found in truths if truth < _FIRST_TRIMESTER_MM)
    yield from scored("Heads measured, first trimester", "real", early, "measure all", [1])


def _skill(served: Served, answers: Sequence[Answer]) -> Iterator[Score]:
    cases = [a for a in answers if a.still.source == "fetal-planes" and _is_marked(a, 0)]
    skills, overlaps = [a.skill for a in cases], [a.overlaps.mean() for a in cases]
    if len(set(skills)) > 1 and len(set(overlaps)) > 1:
        correlation = spearmanr(skills, overlaps).statistic
        yield from scored(
            "Skill against Dice on clean stills, Spearman", "real", [correlation] * len(cases), "constant score", [0]
        )
    clean = [a for a in answers if a.still.plane == _TRANSVENTRICULAR]
    yield from scored(
        "Skill, transventricular median", "real", (a.skill for a in clean), "random score", [0.5], median=True
    )
    for fault in ("blur", "shadow"):
        copies = (spoil(to_floats(a.still.pixels()), fault, 0.5, np.random.default_rng(n)) for n, a in enumerate(clean))
        skills = [(served.still(to_pixels(copy)).skill or Skill()).score or 0 for copy in copies]
        wins = (a.skill > skill for a, skill in zip(clean, skills, strict=True))
        yield from scored(f"A real image outscores its copy with a {fault}", "simulated", wins, "random score", [0.5])
    low = (a.skill <= 0.2 for a in answers if not a.still.shows_head)
    yield from scored("Skill at most 0.2 with no head", "real", low, "random score", [0.2])


def _distance(answers: Sequence[Answer]) -> Iterator[Score]:
    on, off = ([a.distance_deg for a in answers if a.still.plane == p] for p in (_TRANSVENTRICULAR, _TRANSCEREBELLAR))
    yield from scored("Distance given, transventricular", "real", (d is not None for d in on), "always answer", [1])
    near, far = ([d for d in distances if d is not None] for distances in (on, off))
    yield from scored("Distance in degrees, transventricular median", "real", near, "constant 15°", [15], median=True)
    if near and far:
        auc = roc_auc_score([0] * len(near) + [1] * len(far), near + far)
        name = "Distance tells transventricular from transcerebellar, AUC"
        yield from scored(name, "real", [auc] * len(near + far), "chance", [0.5])


def _gaze(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    def hit(points: Sequence[tuple[float, float]], shown: np.ndarray) -> bool:
        cells = [(int(y * _GRID.height), int(x * _GRID.width)) for x, y in points if 0 <= x < 1 and 0 <= y < 1]
        return any(shown[cell] for cell in cells)

    remaining = np.array(
        [(s.masks(_GRID).layers[1:] > 127).any(0) for s in train if s.source == "fetal-planes" and s.mask_path]
    )
    fixed = []
    for _ in range(2):
        row, column = np.unravel_index(remaining.sum(0).argmax(), remaining.shape[1:])
        fixed.append(((int(column) + 0.5) / _GRID.width, (int(row) + 0.5) / _GRID.height))
        remaining = remaining[~remaining[:, row, column]]
    cases = [(a.centres, a.truth[1:].max(axis=0)) for a in answers if a.truth[1:].any()]
    hits, fixed_hits = (hit(*case) for case in cases), (hit(fixed, shown) for _, shown in cases)
    yield from scored("A gaze centre on the CSP or ventricle", "real", hits, "best two fixed points", fixed_hits)


def _refusals(served: Served, answers: Sequence[Answer]) -> Iterator[Score]:
    headless = (a.distance_deg is None for a in answers if not a.still.shows_head)
    yield from scored("No head guidance on images with no head", "real", headless, "always answer", [0])
    targets: tuple[Target, ...] = ("abdomen", "femur")
    for target in targets:
        probes = (served.still(a.still.pixels(), target).probe for a in answers if a.still.plane == target)
        refused = (probe is not None and probe.status == "unfamiliar_imagery" for probe in probes)
        yield from scored(f"No {target} guidance on a real {target}", "real", refused, "always answer", [0])


def _is_marked(case: Answer, landmark: int) -> bool:
    return bool(case.truth[landmark].any()) and (landmark > 0 or case.still.masks(_GRID).labelled[0])


def _mean_masks(stills: Sequence[Still], source: str) -> Floats:
    return np.mean([s.masks(_GRID).layers for s in stills if s.source == source and s.mask_path], axis=0)


def _filled(landmarks: Landmarks, frame: Size) -> Floats:
    fine = 4  # drawn larger, since filling includes the pixels under the outline
    layers = np.zeros((len(LANDMARKS), _GRID.height * fine, _GRID.width * fine), dtype=np.uint8)
    for outline in landmarks.outlines:
        points = np.array([(p.x, p.y) for p in outline.points]) / frame * _GRID * fine
        cv2.fillPoly(layers[LANDMARKS.index(outline.name)], [points.astype(np.int32)], 1)
    return layers[:, fine // 2 :: fine, fine // 2 :: fine].astype(np.float32)


def _dice(found: Floats, truth: Floats) -> Floats:
    return dice(torch.from_numpy(found), torch.from_numpy(truth)).numpy()
