"""Works out one fetus's age, weight and flags from its lengths and its dates."""

from collections.abc import Iterator, Sequence
from typing import Any

from sonoguide.exams import growth
from sonoguide.exams.growth import Lengths
from sonoguide.messages import ExamMeasurement, Findings, Flag
from sonoguide.step.measuring import INTERVAL_Z

OFF_THE_CHARTS = "The charts run from {} to {} weeks".format(*growth.CHARTED_WEEKS)

_MAX_DEVIATION = 3.5  # standard deviations, at the age that suits the lengths best
_MAX_AGE_DIFFERENCE = 0.15  # a share of the age, far beyond the estimate's error
_TWO_DEVIATIONS = 2.275  # as a percentile

NOT_ONE_FETUS = (
    "The measurements cannot be of one fetus of the usual proportions, so there is no age or weight. A file, its "
    "calipers or its scale may be wrong, or the fetus itself may be unusual. Check both."
)
_SHORT_FEMUR = (
    "This may be the fetus itself, as in growth restriction or a skeletal dysplasia. Or it may be the files: a bone "
    "that is cut obliquely, another long bone, or a wrong scale. Check both."
)
_NOT_A_NEW_AGE = "The age from the measurements then reads {}, and must not replace the dates."


def with_estimates(findings: Findings, given_days: int | None) -> Findings:
    """Returns the findings with their age, weight and flags, or with a note on why one is left out."""
    lengths = {each.name: each.mm for each in findings.measurements if each.name in growth.MAIN_LENGTHS}
    others = {name: mm for name, mm in lengths.items() if name != "fl"}
    is_femur_short = _is_femur_short(lengths, others)
    notes = list(findings.notes)
    fields: dict[str, Any] = {}
    if is_femur_short and growth.best_fit(lengths)[1] > _MAX_DEVIATION:
        notes.append(f"The femur is far too short for the rest, so no age or weight rests on it. {_SHORT_FEMUR}")
        lengths = others
    if lengths and all(growth.best_fit({name: mm})[1] > 2 for name, mm in lengths.items()):
        notes.append(f"{OFF_THE_CHARTS}, and this fetus is outside them, so there is no age or weight.")
    elif growth.best_fit(lengths)[1] > _MAX_DEVIATION:
        notes.append(NOT_ONE_FETUS)
    elif age := growth.age_days(lengths):
        fields = {"age_days": age.value, "age_low_days": age.low, "age_high_days": age.high, "age_formula": age.formula}
        fields |= _weight(lengths, findings.measurements, given_days, age.value)
        if "ac" in lengths and "weight_g" not in fields:
            notes.append(f"Before {growth.MIN_WEEKS_FOR_INTERGROWTH_WEIGHT} weeks, a weight needs the femur too.")
    findings = findings.model_copy(update=fields)
    flags = list(_flags(findings, given_days, is_femur_short))
    notes += [flag.text for flag in flags if flag.name == "dates_disagree"]
    return findings.model_copy(update={"flags": flags, "notes": notes})


def _is_femur_short(lengths: Lengths, others: Lengths) -> bool:
    """Compares the femur with the head and the abdomen, which needs no dates."""
    if "fl" not in lengths or not others:
        return False
    weeks, deviation = growth.best_fit(others)
    return deviation <= _MAX_DEVIATION and growth.CHARTS["fl"](weeks).zscore(lengths["fl"]) < -_MAX_DEVIATION


def _weight(
    lengths: Lengths, measurements: Sequence[ExamMeasurement], given_days: int | None, estimated_days: float
) -> dict[str, Any]:
    errors = {each.name: (each.high_mm - each.mm) / INTERVAL_Z for each in measurements}
    if (weight := growth.weight_g(lengths, given_days or estimated_days, errors)) is None:
        return {}
    fields = dict(zip(("weight_g", "weight_low_g", "weight_high_g", "weight_formula"), weight, strict=True))
    if given_days is None or (chart := growth.weight_chart(given_days)) is None:
        return fields
    middle, low, high = (growth.weight_percentile(grams, given_days, chart) for grams in weight[:3])
    return fields | {
        "weight_percentile": middle,
        "weight_percentile_low": low,
        "weight_percentile_high": high,
        "weight_chart": chart,
    }


def _flags(findings: Findings, given_days: int | None, is_femur_short: bool) -> Iterator[Flag]:
    percentiles = {each.name: each.percentile for each in findings.measurements if each.percentile is not None}
    if findings.weight_percentile is not None:
        percentiles["weight"] = findings.weight_percentile
    titles = {"weight": "weight", "ac": "abdominal circumference"}

    if small := [title for name, title in titles.items() if percentiles.get(name, 50) < 10]:
        what = f"the {' and the '.join(small)} {'are' if len(small) > 1 else 'is'}"
        text = f"Small for its dates: {what} under the 10th percentile. {_NOT_A_NEW_AGE.format('young')}"
        yield Flag(name="small_for_dates", text=text)
    main = "weight" if "weight" in percentiles else "ac"
    if percentiles.get(main, 50) > 90:
        text = f"Large for its dates: the {titles[main]} is over the 90th percentile. {_NOT_A_NEW_AGE.format('old')}"
        yield Flag(name="large_for_dates", text=text)
    if percentiles.get("hc", 50) < _TWO_DEVIATIONS:
        yield Flag(name="small_head", text="The head is small for the dates, by over two standard deviations.")
    if percentiles.get("hc", 50) > 100 - _TWO_DEVIATIONS:
        yield Flag(name="large_head", text="The head is large for the dates, by over two standard deviations.")
    if is_femur_short or percentiles.get("fl", 50) < _TWO_DEVIATIONS:
        compared = "the head and abdomen" if is_femur_short else "the dates"
        yield Flag(name="short_femur", text=f"The femur is short for {compared}. {_SHORT_FEMUR}")
    if given_days and findings.age_days and abs(findings.age_days / given_days - 1) > _MAX_AGE_DIFFERENCE:
        text = "The age from dates is far from the one that the measurements suggest. Check the dates and the scales."
        yield Flag(name="dates_disagree", text=text)
