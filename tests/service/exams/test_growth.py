"""The published check values of each formula, and the age, weight and flags that an exam gives."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from tests.support import kept_frames

from sonoguide.errors import InvalidInput
from sonoguide.exams import growth
from sonoguide.exams.dates import dating_of
from sonoguide.messages import Dates
from sonoguide.readers.dicom.studies import Dates as Stated

DAY = date(2026, 1, 5)


def exam_of(age_days=None, **lengths):
    return kept_frames.exam_of(kept_frames.frames_of(*lengths.items()), age_days)


def at(weeks, hc=0, ac=0, fl=0):
    """The lengths with these z-scores."""
    charts = {name: growth.CHARTS[name](weeks) for name in growth.MAIN_LENGTHS}
    return {name: chart.mean + z * chart.stdev for (name, chart), z in zip(charts.items(), (hc, ac, fl), strict=True)}


def flags(exam):
    return [flag.name for flag in exam.flags]


@pytest.mark.parametrize(
    ("name", "mean", "high"),
    [("hc", 172.5, 187.4), ("bpd", 48.4, 53.0), ("ofd", 60.7, 66.2), ("ac", 147.7, 163.0), ("fl", 31.3, 34.8)],
)
def test_the_charts_at_twenty_weeks(name, mean, high):
    chart = growth.CHARTS[name](20)
    assert (chart.mean, chart.mean + 2 * chart.stdev) == pytest.approx((mean, high), abs=0.06)
    assert growth.percentile(name, chart.mean + 2 * chart.stdev, 140) == pytest.approx(97.72, abs=0.01)


def test_age_and_weight():
    assert growth.age_days({"hc": 250, "fl": 55}).value == pytest.approx(200.5, abs=0.05)
    assert growth.age_days({"hc": 250}).value == pytest.approx(189.8, abs=0.05)
    assert growth.weight_g({"ac": 260, "hc": 290}, 210).value == pytest.approx(1499, abs=0.5)
    assert growth.weight_g({"hc": 340, "ac": 350, "fl": 75}, 270).value == pytest.approx(3565, abs=0.5)
    assert growth.age_days({"ac": 260, "fl": 55}) is growth.weight_g({"ac": 147, "hc": 172}, 140) is None


@pytest.mark.parametrize(
    ("chart", "share", "grams"),
    [(growth.INTERGROWTH_CHART, 0.5, 1435), (growth.INTERGROWTH_CHART, 0.1, 1252), (growth.HADLOCK_CHART, 0.5, 1559)],
)
def test_the_weight_charts_at_thirty_weeks(chart, share, grams):
    assert growth.weight_at(30, share, chart) == pytest.approx(grams, abs=0.6)
    assert growth.weight_percentile(grams, 210, chart) == pytest.approx(100 * share, abs=0.2)


@given(st.floats(14.5, 40), *[st.floats(-2.5, 2.5)] * 3)
def test_any_ordinary_fetus_gets_an_age_and_a_weight(weeks, hc, ac, fl):
    exam = exam_of(**at(weeks, hc, ac, fl))
    assert exam.age_days / 7 == pytest.approx(weeks, rel=0.16)
    assert exam.weight_g > 40
    assert 0.7 < exam.weight_low_g / exam.weight_g < 0.9 < 1.1 < exam.weight_high_g / exam.weight_g < 1.4
    assert {each.percentile for each in exam.measurements} == {None} == {exam.weight_percentile}
    assert "growth cannot be judged" in exam.notes[-1]


@pytest.mark.parametrize("names", [("hc",), ("hc", "fl")])
@pytest.mark.parametrize("weeks", [15, 20, 26, 32, 37, 40])
def test_the_ages_range_holds_the_true_age_of_nine_in_ten(weeks, names):
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(100):
        hc, fl = 0.7 * rng.normal() + 0.7 * rng.normal(size=2)
        age = growth.age_days({name: mm for name, mm in at(weeks, hc, 0, fl).items() if name in names})
        hits.append(age.low <= 7 * weeks <= age.high)
    assert np.mean(hits) >= 0.9


@pytest.mark.parametrize("weeks", range(14, 41))
def test_the_median_fetus_has_no_flag(weeks):
    exam = exam_of(7 * weeks, **at(weeks))
    assert (exam.flags, exam.notes) == ([], [])
    assert exam.weight_percentile_low < 25 < exam.weight_percentile < 75 < exam.weight_percentile_high
    assert all(each.percentile_low < each.percentile < each.percentile_high for each in exam.measurements)


def test_a_small_or_large_fetus_is_flagged():
    small = exam_of(196, **at(28, -2.6, -2.6, -2.6))
    assert flags(small) == ["small_for_dates", "small_head", "short_femur"]
    assert small.weight_percentile < 1
    assert "must not replace the dates" in small.flags[0].text
    assert flags(exam_of(196, **at(28, 1, 2, 1))) == ["large_for_dates"]
    assert flags(exam_of(196, ac=at(28, ac=-1.5)["ac"])) == ["small_for_dates"]


@pytest.mark.parametrize("age_days", [None, 224])
def test_a_short_femur_may_be_the_fetus_or_the_files(age_days):
    exam = exam_of(age_days, **at(32) | {"fl": 38})
    (flag,) = exam.flags
    assert flag.name == "short_femur"
    assert "the fetus itself" in flag.text
    assert "the files" in flag.text
    assert (exam.age_formula, exam.weight_formula) == (growth.AGE_FROM_HC, growth.INTERGROWTH_WEIGHT)


@pytest.mark.parametrize(
    ("lengths", "note"),
    [
        ({"hc": 172, "ac": 148, "fl": 62}, "cannot be of one fetus"),
        ({"hc": 300, "ac": 148}, "cannot be of one fetus"),
        ({"hc": 60, "fl": 7}, "outside them"),
    ],
)
def test_lengths_that_do_not_fit_give_no_age_or_weight(lengths, note):
    exam = exam_of(**lengths)
    assert (exam.age_days, exam.weight_g, len(exam.measurements)) == (None, None, len(lengths))
    assert note in exam.notes[0]


def test_a_percentile_needs_a_given_age_on_the_charts():
    assert exam_of(140, hc=172.5).measurements[0].percentile == pytest.approx(50, abs=0.5)
    assert "far from" in exam_of(200, hc=172.5).notes[0]
    early = exam_of(90, hc=95)
    assert early.measurements[0].percentile is None
    assert "no percentiles" in early.notes[0]


@pytest.mark.parametrize(
    ("given_dates", "days", "source"),
    [
        *(
            ({"age": text}, 227, "age")
            for text in ("32w3d", "32+3", "32 W 3 D", "32 weeks, 3 days", "32 3/7", "32+3/7")
        ),
        ({"age": "32w"}, 224, "age"),
        ({"age_days": 224, "age": "32+0"}, 224, "age"),
        ({"lmp": "2025-05-26"}, 224, "lmp"),
        ({"edd": "2026-03-02"}, 224, "edd"),
        ({"lmp": "2025-05-26", "exam_date": "2026-01-08"}, 227, "lmp"),
    ],
)
def test_an_age_is_taken_as_clinics_give_it(given_dates, days, source):
    assert dating_of(Dates(**given_dates), [Stated(DAY)])[1:] == (days, source, ())


@pytest.mark.parametrize(
    "fields",
    [{"age": x} for x in ("32", "32 3", "32.3", "32w7d", "3w", "227d")] + [{"lmp": "20"}, {"lmp": "01/02/2025"}],
)
def test_an_age_or_date_that_could_mean_two_things_is_refused(fields):
    with pytest.raises(ValidationError):
        Dates(**fields)


@pytest.mark.parametrize(
    ("given_dates", "stated", "cause"),
    [
        ({"lmp": "2025-05-26"}, [], "Give `exam_date`"),
        ({"lmp": "2024-05-26"}, [Stated(DAY)], "no age from 6 to 45 weeks"),
        ({"age": "30w", "edd": "2026-03-02"}, [Stated(DAY)], "`age` and `edd` give different ages"),
    ],
)
def test_dates_that_give_no_one_age_are_refused(given_dates, stated, cause):
    with pytest.raises(InvalidInput, match=cause):
        dating_of(Dates(**given_dates), stated)


def test_the_files_dates_are_used_only_if_they_make_sense():
    lmp = date(2025, 5, 26)
    assert dating_of(Dates(), [Stated(DAY, lmp), Stated()]) == (DAY, 224, "dicom", ())
    assert dating_of(Dates(), [Stated(DAY, lmp, date(2026, 3, 9))]).age_days == 217
    for stated in (
        [Stated(date(2001, 1, 1), lmp)],
        [Stated(None, lmp)],
        [Stated(DAY, lmp), Stated(DAY, date(2025, 7, 1))],
    ):
        doubtful = dating_of(Dates(), stated)
        assert (doubtful.age_days, len(doubtful.notes)) == (None, 1)
    later = dating_of(Dates(exam_date="2026-02-05"), [Stated(DAY, lmp)])
    assert (later.age_days, "not to `exam_date`" in later.notes[0]) == (224, True)
    overridden = dating_of(Dates(age="30w"), [Stated(DAY, lmp)])
    assert overridden.age_days == 210
    assert "14 days" in overridden.notes[0]
