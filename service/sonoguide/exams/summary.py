"""An exam, from the frames that were kept of its files or of a live scan."""

from collections.abc import Iterable, Sequence
from typing import Any

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.exams import growth
from sonoguide.exams.biometry import combine
from sonoguide.messages import Exam, ExamPlane
from sonoguide.releases.manifest import Manifest
from sonoguide.step.capture import KeptFrame
from sonoguide.step.faults import REMEDIES

_MAX_DEVIATION = 3.5  # at the age that suits the lengths best; the charts' own limit of normal is under 2
_AGE_AT_ODDS = 0.15  # a share of the age, far beyond what the estimate errs by
_NOT_ONE_FETUS = "The measurements cannot be of one fetus, so there is no age or weight. Check the files and scales."
_OFF_THE_CHARTS = "The charts run from {} to {} weeks".format(*growth.CHARTED_WEEKS)


def summarise(
    frames: Iterable[KeptFrame], manifest: Manifest, age_days: int | None = None, notes: Sequence[str] = ()
) -> Exam:
    """A percentile against an age that came from the same lengths says nothing, so it needs the user's `age_days`."""
    ranked = sorted(frames, key=lambda frame: frame.rank, reverse=True)
    biometries = [
        combine(ANATOMIES[name], [frame for frame in ranked if frame.label in members.planes])
        for name, members in manifest.contract.anatomies.items()
    ]
    measurements = [
        each.model_copy(update={"percentile": growth.percentile(each.name, each.mm, age_days)})
        for biometry in biometries
        for each in biometry.measurements
    ]
    notes = [*notes, *(note for biometry in biometries for note in biometry.notes)]
    if not manifest.contract.faults:
        notes.append("This release sees no faults, so a plane that it calls good may still be blurred or shadowed.")
    if age_days is not None and not growth.is_charted(age_days):
        notes.append(f"{_OFF_THE_CHARTS}, so the age that was given has no percentiles.")
    estimates: dict[str, Any] = {}
    if any(biometry.is_contradictory for biometry in biometries):
        notes.append(_NOT_ONE_FETUS)
    else:
        estimates = _estimates({each.name: each.mm for each in measurements}, age_days, notes)
    return Exam(
        release=manifest.release,
        planes=[_plane(label, ranked) for label in manifest.labels if label != UNKNOWN],
        measurements=measurements,
        withheld=[each for biometry in biometries for each in biometry.withheld],
        given_age_days=age_days,
        notes=notes,
        **estimates,
    )


def _plane(label: str, ranked: Sequence[KeptFrame]) -> ExamPlane:
    best = next((frame for frame in ranked if frame.label == label), None)
    if best is None:
        return ExamPlane(label=label, status="missing")
    remedies = [REMEDIES[fault] for fault in best.faults]
    remedies += [
        f"The {name} is not seen. Tilt the probe a few degrees each way until it shows." for name in best.missing
    ]
    if not best.is_good and not remedies:
        remedies.append("The landmarks are indistinct. Tilt and twist the probe a little until they are sharpest.")
    return ExamPlane(
        label=label,
        status="good" if best.is_good else "poor",
        score=best.score,
        faults=list(best.faults),
        missing=list(best.missing),
        remedies=remedies,
        best=best.frame,
    )


def _estimates(lengths: growth.Lengths, given_days: int | None, notes: list[str]) -> dict[str, Any]:
    """The exam's fields for age and weight. Adds to `notes` why one is left out, unless a length is simply lacking."""
    if (age := growth.age_days(lengths)) is None:
        return {}
    if all(growth.min_deviation({name: mm}) > 2 for name, mm in lengths.items() if name in growth.CHARTS):
        notes.append(f"{_OFF_THE_CHARTS}, and this fetus is outside them, so there is no age or weight.")
        return {}
    if growth.min_deviation(lengths) > _MAX_DEVIATION:
        notes.append(_NOT_ONE_FETUS)
        return {}
    if given_days is not None and abs(age.value / given_days - 1) > _AGE_AT_ODDS:
        notes.append("The age that was given is far from the one that the measurements suggest. Check both.")
    fields = {"age_days": age.value, "age_formula": age.formula}
    if weight := growth.weight_g(lengths, given_days or age.value):
        return fields | {"weight_g": weight.value, "weight_formula": weight.formula}
    if "ac" in lengths:
        notes.append(f"Before {growth.MIN_WEEKS_FOR_INTERGROWTH_WEIGHT} weeks, a weight needs the femur too.")
    return fields
