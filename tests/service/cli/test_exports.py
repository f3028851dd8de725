"""A study as clinics export it gives the same exam as the clean one, on the command line and over REST."""

import json

import numpy as np
import pytest
from tests.support import exams
from tests.support.exports import encrypted, heic, zipped
from tests.support.medical_files import dicom, saved, structured_report

TARGETS = ("abdomen", "femur", "head")
STUDY = {"StudyInstanceUID": "1.2.840.1", "StudyDate": "20260105"}


def over_rest(server, *contents, **form):
    return server.http.post("/v1/exams", files=[("clip", each) for each in contents], data=form).json()


def test_a_zipped_study_is_the_study_with_the_dates_of_its_report(command, server, tmp_path):
    images = {f"DICOM/{target}": exams.scaled_dicom(target, **STUDY) for target in TARGETS}
    report = structured_report(LastMenstrualDate="20250818", **STUDY)
    content = zipped({"__MACOSX/._head": b"", **images, "DICOM/report": report, "readme.txt": b"Open the viewer."})
    (tmp_path / "study.zip").write_bytes(content)
    _, printed, said = command("exam", "study.zip", "--json")
    assert "left out 'study.zip/readme.txt'" in said
    expected = over_rest(server, *images.values(), age_days=140)
    uploaded = over_rest(server, content)
    for exam in (json.loads(printed), uploaded):
        assert exams.lengths(exam) == pytest.approx(exams.lengths(expected), rel=1e-4)
        assert exam["weight_percentile"] == pytest.approx(expected["weight_percentile"], abs=0.1)
    assert [(file["upload"], file["entry"]) for file in uploaded["files"]] == [(0, 1), (0, 2), (0, 3), (0, 4)]


def test_a_member_with_a_password_is_reported_and_the_rest_are_read(server):
    exam = over_rest(server, encrypted(zipped({"a": exams.scaled_dicom("head"), "b": exams.scaled_dicom("femur")})))
    assert "hc" in exams.lengths(exam)
    assert [(each["clip"], "password" in each["reason"]) for each in exam["left_out"]] == [(1, True)]


def test_a_clip_may_come_in_a_zip(server):
    still = exams.scaled_dicom("head")
    assert server.clip(clip=zipped({"a/b": still})).json()["best"] == server.clip(clip=still).json()["best"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: dicom([pixels], PixelSpacing=[0.264583] * 2),
        lambda pixels: dicom([np.dstack([pixels] * 3)], "YBR_FULL"),
        lambda pixels: saved(pixels, "WEBP", lossless=True),
        heic,
    ],
    ids=["dots per inch", "tagged YBR", "WebP", "HEIC"],
)
def test_converted_stills_take_the_one_size_that_is_given_for_them(server, convert):
    size = exams.pixel_size_mm("head")
    stills = exams.still("head"), exams.still("head", seed=1)
    expected = exams.lengths(over_rest(server, *(saved(each, "PNG") for each in stills), pixel_size_mm=size))
    assert "hc" in expected
    assert exams.lengths(over_rest(server, *map(convert, stills), pixel_size_mm=size)) == pytest.approx(expected, 1e-3)


def test_malformed_tags_leave_nothing_in_the_log(server):
    content = exams.scaled_dicom("head", PatientName="Jane Doe", StudyTime="123000").replace(b"123000", b"Jane 1")
    reply = server.http.post("/v1/exams", files={"clip": content}, headers={"accept": "application/dicom"})
    assert reply.status_code == 200
    assert "Jane" not in server.log.read_text()
