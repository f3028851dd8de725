"""`POST /v1/exams`, on the phantom."""

import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from tests.support import scans
from tests.support.exams import (
    AGE_DAYS,
    LENGTHS_MM,
    MEASURED,
    exam_of,
    lengths,
    pixel_size_mm,
    planes,
    png,
    post,
    scaled_dicom,
    still,
)
from tests.support.medical_files import dicom, region, structured_report

from sonoguide import limits
from sonoguide.anatomy import ANATOMIES, MEASUREMENT_TITLES
from sonoguide.imaging import frames
from sonoguide.step.faults import REMEDIES

TRUE_MM = dict(LENGTHS_MM.values())
HEAD = ANATOMIES["head"].standard_plane.label


@pytest.fixture(scope="module")
def study():
    return [scaled_dicom(target) for target in MEASURED]


@pytest.fixture(scope="module")
def exam(server, study):
    return exam_of(server, *study, age_days=AGE_DAYS)


def test_a_study_gives_a_checklist_lengths_an_age_and_a_weight(exam):
    found = {label: plane["best"]["clip"] for label, plane in planes(exam).items() if plane["status"] != "missing"}
    assert found == {HEAD: 0, "abdomen": 1, "femur": 2}
    assert planes(exam)["thorax"]["status"] == "missing"
    assert {name: lengths(exam)[name] for name in TRUE_MM} == pytest.approx(TRUE_MM, rel=0.06)
    assert all(each["low_mm"] < each["mm"] < each["high_mm"] for each in exam["measurements"])
    assert [each["name"] for each in exam["measurements"] if each["percentile"] is not None] == list(MEASUREMENT_TITLES)
    assert exam["age_days"] == pytest.approx(AGE_DAYS, abs=7)
    assert exam["weight_g"] == pytest.approx(500, rel=0.15)


def test_each_file_keeps_its_own_scale(server, study, exam):
    shared = exam_of(server, study[0], png("abdomen"), study[2], pixel_size_mm=pixel_size_mm("abdomen"))
    one_each = exam_of(
        server, study[0], png("abdomen"), png("femur"), pixel_size_mm=["", *map(pixel_size_mm, ["abdomen", "femur"])]
    )
    assert lengths(shared) == pytest.approx(lengths(exam), rel=1e-3)
    assert lengths(one_each) == pytest.approx(lengths(exam), rel=1e-3)
    assert "2 for 3 files" in post(server, *study, pixel_size_mm=[0.1, 0.2]).json()["error"]["message"]


def test_a_shared_pixel_size_does_not_mend_a_scale_in_doubt(server):
    stale = dicom([still("head")], SequenceOfUltrasoundRegions=[region((0, 0, 639, 479), 0.02)])
    assert "hc" not in lengths(exam_of(server, stale, png("femur"), pixel_size_mm=pixel_size_mm("femur")))
    assert lengths(exam_of(server, stale, pixel_size_mm=pixel_size_mm("head")))["hc"] == pytest.approx(196, rel=0.03)


def test_one_size_for_several_files_with_no_ruler_is_noted(server):
    shared, own = (exam_of(server, png("head"), png("abdomen"), pixel_size_mm=x) for x in (0.3, [0.3, 0.3]))
    assert shared["notes"][0].startswith("Files 1, 2: One `pixel_size_mm` was given for several files")
    assert shared["notes"][1:] == own["notes"]


def test_one_size_for_several_anatomies_of_a_video_with_no_ruler_is_noted(server):
    video = scans.video([still(target, seed=seed) for target in ("head", "abdomen") for seed in range(4)], 6)
    assert "used for several anatomies" in exam_of(server, video, pixel_size_mm=0.3)["notes"][0]


def test_with_no_scale_there_is_a_checklist_and_the_reason(server):
    exam = exam_of(server, png("head"), png("femur"))
    reasons = {each["name"]: each["reason"] for each in exam["withheld"]}
    assert (exam["measurements"], exam["age_days"], exam["weight_g"]) == ([], None, None)
    assert "pixel size" in reasons["hc"] == reasons["fl"] != reasons["ac"]


def test_lengths_of_two_fetuses_give_no_age_or_weight(server, study):
    exam = exam_of(server, *study[:2], scaled_dicom("femur", scale=1.8))
    assert (exam["age_days"], exam["weight_g"]) == (None, None)
    assert "cannot be of one fetus" in exam["notes"][-1]


def test_one_video_gives_every_plane_at_its_time(server):
    pictures = [still(target, seed=seed) for target in MEASURED for seed in range(6)]
    shown = planes(exam_of(server, scans.video(pictures, 6)))
    assert [shown[label]["best"]["time_us"] // 10**6 for label in (HEAD, "abdomen", "femur")] == [0, 1, 2]


def test_a_poor_plane_has_its_remedy_and_gives_way_to_a_good_one(server):
    blurred = frames.encode_png(gaussian_filter(still("head"), 3.5))
    poor = planes(exam_of(server, blurred))[HEAD]
    assert (poor["status"], poor["faults"][0], poor["remedies"][0]) == ("poor", "blur", REMEDIES["blur"])
    good = planes(exam_of(server, blurred, png("head"), blurred))[HEAD]
    assert (good["status"], good["best"]["clip"], good["remedies"]) == ("good", 1, [])


def test_both_panes_of_a_dual_screen_count_at_their_own_scales(server):
    regions = [region((x, 0, x + 319, 239), pixel_size_mm(name) / 10) for x, name in ((0, "head"), (320, "femur"))]
    measured = lengths(
        exam_of(server, dicom([np.hstack([still("head"), still("femur")])], SequenceOfUltrasoundRegions=regions))
    )
    assert (measured["hc"], measured["fl"]) == pytest.approx((196, 37), rel=0.06)


def test_files_that_cannot_be_read_are_left_out_by_number(server, study, exam):
    partial = exam_of(server, *study, structured_report(), png("head")[:300], age_days=AGE_DAYS)
    assert partial["measurements"] == exam["measurements"]
    assert [each["clip"] for each in partial["left_out"]] == [3, 4]
    assert [note[:17] for note in partial["notes"][:2]] == ["File 4: Left out.", "File 5: Left out."]
    refusal = post(server, b"plain text", b"")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "bad_clip")


def test_two_studies_are_never_one_exam(server, study):
    error = post(server, study[0], scaled_dicom("femur", "1.2.840.2"), study[1]).json()["error"]
    assert error["code"] == "several_studies"
    assert error["message"].endswith("files 1, 3; file 2.")


def test_too_many_files_are_refused(server):
    assert post(server, *[b"x"] * (limits.EXAM_FILES + 1)).status_code == 413


def test_lines_give_the_progress_and_then_the_documents(server, study, exam):
    lines = post(server, *study, accept="application/x-ndjson", age_days=AGE_DAYS, previews=True).text.splitlines()
    events = list(map(json.loads, lines))
    assert [event["progress"] for event in events] == [0.25, 0.5, 0.75, 1]
    for file in events[-1]["exam"]["files"]:
        assert (
            file["pictures"][0]["preview"]["jpeg"] == events[-1]["exam"]["pictures"][file["label"]]["preview"]["jpeg"]
        )
        file["pictures"][0]["preview"] = None
    assert events[-1]["exam"] | {"pictures": {}} == exam
    assert events[-1]["html"] == post(server, *study, accept="text/html", age_days=AGE_DAYS).text


def test_an_exam_takes_a_region_and_an_image_that_is_upside_down(server):
    size = pixel_size_mm("head")
    upright = lengths(exam_of(server, png("head"), pixel_size_mm=size))
    screen = frames.encode_png(np.hstack([still("femur"), still("head")])[::-1].copy())
    found = exam_of(server, screen, pixel_size_mm=size, region="0.5,0,1,1", upside_down=True)
    assert lengths(found) == pytest.approx(upright, rel=1e-3)
    assert not any("upside down" in note for note in found["notes"])


def test_the_age_comes_from_the_files_and_the_structured_report_over_rest(server):
    dated = scaled_dicom("head", StudyDate="20251027", LastMenstrualDate="20250526")
    exam = exam_of(server, dated)
    assert (exam["given_age_days"], exam["given_age_source"], exam["exam_date"]) == (154, "dicom", "2025-10-27")
    report = post(server, dated, accept="application/dicom")
    assert (report.headers["content-type"], report.content[128:132]) == ("application/dicom", b"DICM")
