"""The published check values of each formula, and what an exam makes of its frames' lengths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.servers import REPOSITORY

from sonoguide.exams import growth
from sonoguide.exams.summary import summarise
from sonoguide.messages import FrameReference, Measurement, Point, Withheld
from sonoguide.releases.repository import read_manifest
from sonoguide.step.capture import KeptFrame

MANIFEST = read_manifest(REPOSITORY)
PLANES = {"hc": "brain_transthalamic", "ac": "abdomen", "fl": "femur"}


@pytest.mark.parametrize(("name", "mean", "high"), [("hc", 172.5, 187.4), ("ac", 147.7, 163.0), ("fl", 31.3, 34.8)])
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


def frame(name, mm, clip=0, score=0.8, is_good=True):
    length = Measurement(name=name, mm=mm, low_mm=0.96 * mm, high_mm=1.04 * mm, calipers=[Point(x=clip, y=score)])
    reference = FrameReference(clip=clip, time_us=0, sequence=1)
    faults = () if is_good else ("shadow",)
    return KeptFrame(
        label=PLANES[name],
        frame=reference,
        score=score,
        is_good=is_good,
        faults=faults,
        missing=(),
        measurements=[length],
    )


def exam_of(age_days=None, **lengths):
    return summarise([frame(name, mm) for name, mm in lengths.items()], MANIFEST, age_days)


@given(st.floats(14.5, 40), *[st.floats(-2.5, 2.5)] * 3)
def test_any_ordinary_fetus_gets_an_age_and_a_weight(weeks, hc, ac, fl):
    scores = {"hc": hc, "ac": ac, "fl": fl}
    exam = exam_of(
        **{name: chart(weeks).mean + scores[name] * chart(weeks).stdev for name, chart in growth.CHARTS.items()}
    )
    assert exam.age_days / 7 == pytest.approx(weeks, rel=0.16)
    assert exam.weight_g > 40
    assert {each.percentile for each in exam.measurements} == {None}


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


def test_good_frames_are_combined_and_a_stray_file_is_left_out():
    frames = [frame("hc", 170, 0), frame("hc", 174, 1, 0.9), frame("hc", 180, 2, 1, is_good=False), frame("hc", 290, 3)]
    exam = summarise(frames, MANIFEST)
    (found,) = exam.measurements
    assert (found.mm, found.frames, found.frame.clip, found.calipers) == (172, 2, 1, frames[1].measurements[0].calipers)
    assert found.high_mm == pytest.approx(1.04 * 172)
    assert "1 of 4 files" in exam.notes[0]


def test_two_heads_of_different_sizes_give_nothing():
    exam = summarise([frame("hc", 170, 0), frame("hc", 250, 1), frame("fl", 31, 2)], MANIFEST)
    assert ([each.name for each in exam.measurements], exam.age_days) == (["fl"], None)
    assert "one fetus" in exam.withheld[0].reason


def test_every_plane_and_measurement_is_accounted_for():
    no_scale = frame("ac", 150).replace(measurements=(), withheld=(Withheld(name="ac", reason="No scale."),))
    exam = summarise([frame("fl", 31, is_good=False), no_scale], MANIFEST)
    statuses = {plane.label: plane.status for plane in exam.planes}
    assert statuses == dict.fromkeys(set(MANIFEST.labels) - {"unknown"}, "missing") | {
        "femur": "poor",
        "abdomen": "good",
    }
    assert {each.name: each.reason for each in exam.withheld} == {"ac": "No scale."} | dict.fromkeys(
        ("hc", "bpd", "ofd"), "No frame shows the head."
    )
    assert "gel" in next(plane for plane in exam.planes if plane.label == "femur").remedies[0]
    assert "poor ones" in exam.notes[0]
