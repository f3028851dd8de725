"""Sums up an exam from the frames that were kept of its files, or of a live scan."""

from collections.abc import Mapping, Sequence

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.thorax import THORAX
from sonoguide.exams import growth
from sonoguide.exams.biometry import biometry_of, ratio_on
from sonoguide.exams.dates import Dating
from sonoguide.exams.estimates import NOT_ONE_FETUS, OFF_THE_CHARTS, with_estimates
from sonoguide.messages import Exam, ExamPlane, Fetus, Findings, Flag
from sonoguide.releases.manifest import Manifest
from sonoguide.step.faults import REMEDIES
from sonoguide.step.measuring import Marking, ratio_of, withheld
from sonoguide.step.selection import KeptFrame, best_frame, quality

_NO_DATES = "There are no dates, so growth cannot be judged. Give `age`, `lmp` or `edd`."
_NO_FAULTS = "This release sees no faults, so a plane that it calls good may still be blurred or shadowed."


def summarise(
    frames: Sequence[KeptFrame],
    manifest: Manifest,
    dating: Dating = Dating(),  # noqa: B008
    notes: Sequence[str] = (),
    by_fetus: Mapping[str, Sequence[KeptFrame]] | None = None,
) -> Exam:
    """Returns the exam of these frames. Without `by_fetus`, they are all of one fetus."""
    age_days = dating.age_days
    fetuses = [_fetus(name, own, manifest, age_days) for name, own in (by_fetus or {"A": frames}).items()]
    findings = fetuses[0] if len(fetuses) == 1 else _of_several(fetuses, frames, manifest)
    notes = [*notes, *dating.notes, *findings.notes]
    if not manifest.contract.faults:
        notes.append(_NO_FAULTS)
    if age_days is not None and not growth.is_charted(age_days):
        notes.append(f"{OFF_THE_CHARTS}, so the age from dates has no percentiles, and growth cannot be judged.")
    if age_days is None and any(fetus.measurements for fetus in fetuses) and NOT_ONE_FETUS not in notes:
        notes.append(_NO_DATES)
    return Exam(
        **{name: getattr(findings, name) for name in Findings.model_fields} | {"notes": notes},
        release=manifest.release,
        exam_date=dating.exam_date,
        given_age_days=age_days,
        given_age_source=dating.source,
        fetuses=fetuses,
    )


def remedies_for(frame: KeptFrame) -> list[str]:
    """Returns what the operator should do to improve on a frame."""
    remedies = [REMEDIES[fault] for fault in frame.faults]
    landmarks = {each.name: each for anatomy in ANATOMIES.values() for each in anatomy.landmarks}
    for name in frame.missing:
        verb, until = ("are", "they show") if landmarks[name].is_plural else ("is", "it shows")
        title = landmarks[name].abbreviation or name
        remedies.append(f"The {title} {verb} not seen. Tilt the probe a few degrees each way until {until}.")
    if not frame.is_good and not remedies:  # an earlier release could call a stored frame poor for its score alone
        remedies.append("The landmarks are indistinct. Tilt and twist the probe a little until they are sharpest.")
    return remedies


def _fetus(name: str, frames: Sequence[KeptFrame], manifest: Manifest, age_days: int | None) -> Fetus:
    biometries = [
        biometry_of(ANATOMIES[anatomy], [x for x in frames if x.label in members.planes], age_days, manifest.scoring)
        for anatomy, members in manifest.contract.anatomies.items()
    ]
    measured = [each.best for each in biometries if each.best]
    ratio, no_ratio = ratio_of(THORAX, Marking(reason=f"No frame shows the {THORAX.name}."), manifest.scoring)
    if thorax := next((frame for frame in measured if frame.subject == THORAX.name), None):
        ratio, no_ratio = ratio_on(thorax, manifest.scoring)
    findings = Findings(
        planes=_planes(frames, measured, manifest),
        measurements=[each for biometry in biometries for each in biometry.measurements],
        withheld=[each for biometry in biometries for each in biometry.withheld],
        cardiothoracic_ratio=ratio,
        cardiothoracic_ratio_withheld=no_ratio,
        notes=[note for biometry in biometries for note in biometry.notes],
    )
    clips = sorted({frame.frame.clip for frame in frames if frame.frame.clip is not None})
    return Fetus(**dict(with_estimates(findings, age_days)), name=name, clips=clips)


def _of_several(fetuses: Sequence[Fetus], frames: Sequence[KeptFrame], manifest: Manifest) -> Findings:
    """Gives no lengths, so that a program which expects one fetus cannot take a part of the exam for the whole."""
    reason = f"The frames are not of one fetus. Each of the {len(fetuses)} fetuses has its own result."
    return Findings(
        planes=_planes(frames, [], manifest),
        measurements=[],
        withheld=[each for name in manifest.contract.anatomies for each in withheld(ANATOMIES[name], reason)],
        cardiothoracic_ratio_withheld=reason,
        flags=[Flag(name=x.name, text=f"Fetus {fetus.name}: {x.text}") for fetus in fetuses for x in fetus.flags],
        notes=[f"Fetus {fetus.name}: {note}" for fetus in fetuses for note in fetus.notes],
    )


def _planes(frames: Sequence[KeptFrame], measured: Sequence[KeptFrame], manifest: Manifest) -> list[ExamPlane]:
    """Returns the checklist. A plane that was measured shows the very frame that its figures came from."""
    planes = []
    for label in manifest.checklist:
        own = [each for each in measured if each.label == label] or [each for each in frames if each.label == label]
        planes.append(_plane(best_frame(own), manifest) if own else ExamPlane(label=label, status="missing"))
    return planes


def _plane(best: KeptFrame, manifest: Manifest) -> ExamPlane:
    return ExamPlane(
        label=best.label,
        status="good" if best.is_good else "poor",
        score=best.score,
        quality=quality(best, manifest),
        faults=list(best.faults),
        missing=list(best.missing),
        remedies=remedies_for(best),
        best=best.frame,
        corrected=best.chosen or best.relabelled,
    )
