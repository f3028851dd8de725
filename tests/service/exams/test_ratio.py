"""The cardiothoracic ratio in an exam and its reports, from kept frames that are made up."""

import csv
import io
from pathlib import Path

import pytest
from tests.support.hearts import LENGTHS, WITH_HEART, exam_of, thorax, with_ratio
from tests.support.servers import FORMATS

from sonoguide.cli.exam_display import comparison, exam_text
from sonoguide.exams.summary import remedies_for
from sonoguide.messages import Exam
from sonoguide.releases.repository import read_manifest
from sonoguide.reports.exam.dicom_content import content_tree
from sonoguide.reports.exam.page import comparison_html, exam_html
from sonoguide.reports.exam.tables import comparison_csv, exam_csv
from sonoguide.step.scale import Scale
from sonoguide.transports.grpc.converters import exam_from_proto, exam_to_proto

PATHS = [Path(f"{number}.png") for number in range(9)]


def row(exam):
    return next(plane for plane in exam.planes if plane.label == "thorax")


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_ratio_is_that_of_the_checklists_frame_and_changes_no_length():
    frames = [thorax(0.2, 3, score=0.8), thorax(0.3, 4), thorax(None, 5, score=1), thorax(0.4, 6, 1, is_good=False)]
    exam, without = exam_of([*LENGTHS, *frames]), exam_of(LENGTHS)
    assert row(exam).best.clip == 4
    assert list(dict(exam.cardiothoracic_ratio).values()) == pytest.approx([0.3, 0.2507, 0.3493], abs=1e-4)
    assert exam.cardiothoracic_ratio == exam.fetuses[0].cardiothoracic_ratio
    assert exam.cardiothoracic_ratio == exam.picture_of(row(exam).best).cardiothoracic_ratio
    assert exam.cardiothoracic_ratio_withheld is None
    assert (exam.measurements, exam.withheld, exam.notes) == (without.measurements, without.withheld, without.notes)


def test_a_scale_gives_a_thorax_no_advantage():
    assert row(exam_of([thorax(0.2, 0, score=0.8, scale=Scale(0.3, "given")), thorax(0.3, 1)])).best.clip == 1


def test_a_ratio_from_a_poor_frame_says_so():
    exam = exam_of([thorax(0.3, 0, is_good=False), thorax(None, 1)])
    assert (exam.cardiothoracic_ratio.value, row(exam).status) == (0.3, "poor")
    assert "better view in file 2 gives no ratio" in exam.notes[0]


@pytest.mark.parametrize(
    ("frames", "manifest", "reason"),
    [
        (LENGTHS, WITH_HEART, "No frame shows the thorax"),
        ([thorax(None)], WITH_HEART, "cut off"),
        ([thorax(None).replace(chosen=True), thorax(0.3, 4)], WITH_HEART, "cut off"),
        ([thorax(0.3)], with_ratio(WITH_HEART, None), "This release does not"),
    ],
)
def test_an_absent_ratio_has_a_reason(frames, manifest, reason):
    exam = exam_of(frames, manifest)
    assert exam.cardiothoracic_ratio is None
    assert reason in exam.cardiothoracic_ratio_withheld


def test_an_earlier_release_only_recognises_the_thorax():
    frame = thorax(None, scale=Scale(0.3, "given")).replace(marking=None)
    exam = exam_of([frame], read_manifest(FORMATS / "repository-0.3.0"))
    assert (row(exam).status, exam.cardiothoracic_ratio) == ("good", None)
    assert "This release does not" in exam.cardiothoracic_ratio_withheld
    assert not frame.rank.has_scale


def test_each_twin_has_its_own_ratio():
    exam = exam_of([thorax(0.25, 0), thorax(0.35, 1)], fetuses={0: "A", 1: "B"})
    assert [fetus.cardiothoracic_ratio.value for fetus in exam.fetuses] == [0.25, 0.35]
    assert exam.cardiothoracic_ratio is None
    assert "not of one fetus" in exam.cardiothoracic_ratio_withheld


@pytest.mark.parametrize("ratio", [0.3, None])
def test_grpc_carries_the_ratio_or_the_reason(ratio):
    exam = Exam(**{name: value for name, value in exam_of([thorax(ratio)]) if name in Exam.model_fields})
    assert exam_from_proto(exam_to_proto(exam)) == exam


def test_every_report_gives_the_ratio():
    exam = exam_of([*LENGTHS, thorax(0.2846)])
    assert "Cardiothoracic area ratio: 0.28 (90% interval 0.24–0.33)." in exam_text(exam, PATHS)
    assert " 0.28 " in comparison({"one": exam}, {"one": PATHS[0]})
    assert all(text in exam_html(exam) for text in ("<b>0.28</b>", "0.24 to 0.33", "point of the heartbeat"))
    assert "<td>0.28" in comparison_html({"one": exam})
    (cells,) = (each for each in table(exam_csv(exam)) if each["name"] == "ctr")
    assert (cells["kind"], cells["clip"], float(cells["value"])) == ("ratio", "3", 0.2846)
    assert float(table(comparison_csv({"one": exam}))[0]["ctr"]) == 0.2846

    (section,) = (x for x in content_tree(exam, {}).ContentSequence if x.name.value == "125001")
    (number,) = section.ContentSequence
    assert (number.name.value, number.value, number.unit.value) == ("59076-0", 0.285, "{ratio}")
    assert [each.value for each in number.ContentSequence] == [0.047, 0.047]


def test_a_report_says_why_a_thorax_gave_no_ratio_and_is_silent_without_one():
    cut_off, without = exam_of([*LENGTHS, thorax(None)]), exam_of(LENGTHS)
    for report in (exam_html, lambda exam: exam_text(exam, PATHS)):
        assert "Part of the thorax is cut off." in report(cut_off)
        assert "Cardiothoracic" not in report(without)
    (cells,) = (each for each in table(exam_csv(cut_off)) if each["name"] == "ctr")
    assert (cells["status"], cells["detail"]) == ("withheld", "Part of the thorax is cut off.")


def test_missing_landmarks_are_named_in_their_own_number():
    thalami, heart = remedies_for(thorax(None).replace(missing=("thalami", "heart")))
    assert (thalami.split(".")[0], heart.split(".")[0]) == ("The thalami are not seen", "The heart is not seen")
