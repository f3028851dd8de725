"""Checks the encoder's verdict on a frame against the segmenter's, which sees the anatomy in more detail.

A spine can pass for a femur at the encoder's size, and a section through the kidneys for an abdomen.
"""

import math

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.step.assessment import Assessment, likeliest, visible_landmarks
from sonoguide.step.segmentation import Segmentation

_DOUBTFUL = 2.0  # the severity of the fault `doubtful`
_MIN_ODDS = 1e-9
_MIN_SUPPORT = 0.5  # for a subject that the release had no stills to set a limit from


def reviewed(first: Assessment, segmentation: Segmentation) -> Assessment:
    """Returns the mean of both models' opinions, with the fault `doubtful` if the second does not confirm the first.

    The segmenter looked only at the first's anatomy, so whatever else it takes the frame for counts as `unknown`.
    """
    manifest = first.manifest
    subject = first.subject
    own = manifest.contract.anatomies[subject].planes if first.anatomy else (subject,)
    second = segmentation.planes
    if first.plane.label not in second:  # the release has no second opinion, or none on a plane that was added
        return first
    support = sum(second[label] for label in own)
    opinion = {label: second[label] for label in own} | {UNKNOWN: 1 - support}
    probabilities = {label: (value + opinion.get(label, 0)) / 2 for label, value in first.plane.probabilities.items()}
    # A plain mean of two opinions is too unsure among an anatomy's planes, so their geometric mean divides its share.
    odds = {label: math.sqrt(first.plane.probabilities[label] * second[label]) + _MIN_ODDS for label in own}
    scale = sum(probabilities[label] for label in own) / sum(odds.values())
    probabilities |= {label: scale * value for label, value in odds.items()}
    peaks = {name: float(mask.max()) for name, mask in segmentation.masks.items()}
    visibility = {name: (level + peaks.get(name, level)) / 2 for name, level in first.visibility.items()}
    # The segmenter learnt only the landmarks that someone marked, so it misses faint ones that the encoder sees.
    needs_both = (first.anatomy.outline.name, *first.anatomy.evidence) if first.anatomy else ()
    visibility |= {name: max(visibility[name], first.visibility[name]) for name in peaks if name not in needs_both}
    both = first._replace(
        plane=likeliest(probabilities),
        visibility=visibility,
        visible=visible_landmarks(visibility, manifest),
        support=support,
    ).with_shares(first.shares)
    if both.plane.label not in (*own, UNKNOWN):
        return doubted(first)
    return doubted(both) if support < manifest.scoring.min_support.get(subject, _MIN_SUPPORT) else both


def with_suggestion(first: Assessment, segmentation: Segmentation) -> Assessment:
    """Names a plane that the encoder missed, if the mean of both opinions favours it.

    The frame is then `doubtful`, so it is listed for a person to check, and is neither good nor measured.
    """
    labels = [label for label in first.plane.probabilities if label != UNKNOWN]
    means = {label: (first.plane.probabilities[label] + segmentation.planes.get(label, 0)) / 2 for label in labels}
    plane = likeliest(first.plane.probabilities | means | {UNKNOWN: 1 - sum(means.values())})
    anatomy = ANATOMIES.get(first.manifest.contract.anatomy_of(plane.label) or "")
    return first if plane.label == UNKNOWN else doubted(first._replace(plane=plane, anatomy=anatomy))


def without_plane(assessment: Assessment) -> Assessment:
    """Returns the assessment of a frame that is known to show no plane, whatever the encoder took it for."""
    plane = likeliest({label: float(label == UNKNOWN) for label in assessment.plane.probabilities})
    return assessment._replace(plane=plane, anatomy=None, visible=frozenset(), extent=None, closer=None)


def doubted(assessment: Assessment) -> Assessment:
    """Returns the assessment with the fault `doubtful`, so that the frame is neither good nor measured."""
    return assessment._replace(severities=assessment.severities | {"doubtful": _DOUBTFUL})
