"""Scores a release on the test patients' real stills."""

from collections.abc import Sequence

from sonoguide.releases.manifest import Score
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills import guidance, outlines, planes, quality, verdicts
from sonoguide_trainer.evaluation.real_stills.answers import answer
from sonoguide_trainer.evaluation.scores import depending_on
from sonoguide_trainer.evaluation.served import ServedRelease


def score_stills(served: ServedRelease, test: Sequence[Still], train: Sequence[Still]) -> list[Score]:
    """Returns every score on the `test` stills. Baselines that need fitting are fitted to the `train` stills."""
    answers = [answer(served, still) for still in test]
    return [
        *depending_on(("classifier",), [*planes.accuracy(answers, train), *planes.on_screens(served, answers)]),
        *depending_on(("classifier", "landmarks"), verdicts.on_stills(served, answers)),
        *depending_on(("landmarks",), outlines.overlap(answers, train)),
        *depending_on(("classifier", "landmarks"), outlines.circumference(answers, train)),
        *depending_on(("landmarks", "skill"), quality.skill(answers)),
        *depending_on(("landmarks", "skill"), quality.faults(served, answers)),
        *guidance.distance(answers),
        *guidance.gaze(answers, train),
        *guidance.refusals(served, answers),
    ]
