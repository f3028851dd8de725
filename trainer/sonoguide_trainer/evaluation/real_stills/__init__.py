"""Scores on the real images of the test patients. Baselines that need fitting are fitted to the training ones."""

from collections.abc import Sequence

from sonoguide.releases.manifest import Score
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills import guidance, outlines, planes, quality
from sonoguide_trainer.evaluation.real_stills.answers import answer
from sonoguide_trainer.evaluation.scores import resting_on
from sonoguide_trainer.evaluation.served import ServedRelease


def score_stills(served: ServedRelease, test: Sequence[Still], train: Sequence[Still]) -> list[Score]:
    answers = [answer(served, still) for still in test]
    return [
        *resting_on(("classifier",), [*planes.accuracy(answers, train), *planes.on_screens(served, answers)]),
        *resting_on(("landmarks",), outlines.overlap(answers, train)),
        *resting_on(("classifier", "landmarks"), outlines.circumference(answers, train)),
        *resting_on(("landmarks", "skill"), quality.skill(answers)),
        *resting_on(("landmarks", "skill"), quality.faults(served, answers)),
        *guidance.distance(answers),
        *guidance.gaze(answers, train),
        *guidance.refusals(served, answers),
    ]
