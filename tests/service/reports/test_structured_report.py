"""The DICOM structured report, as DCMTK and pydicom read it."""

import io
import re
import subprocess

import numpy as np
import pydicom
import pytest
from PIL import Image
from tests.support import servers
from tests.support.exams import AGE_DAYS, lengths, pixel_size_mm, png, scaled_dicom, still
from tests.support.medical_files import PATIENT, dicom, region
from tests.support.reports import request, study, twins

CODES = {"hc": "11984-2", "bpd": "11820-8", "ofd": "11851-3", "ac": "11979-2", "fl": "11963-6"}
UIDS = {"StudyInstanceUID": "1.2.840.1", "SeriesInstanceUID": "1.2.840.1.1"}


@pytest.fixture
def report_on(server, tmp_path):
    """Gives the report on some files, once DCMTK has read it with no complaint."""

    def made(files, **form):
        response = request(server, files, "application/dicom", **form)
        assert response.headers["content-type"] == "application/dicom"
        (path := tmp_path / "exam.dcm").write_bytes(response.content)
        dump = subprocess.run([servers.tool("dsrdump"), "+Pt", path], capture_output=True, text=True, check=True)
        assert not re.search("^[EW]: (?!The VR checker)", dump.stderr, re.MULTILINE), dump.stderr
        assert "TID 5000" in dump.stdout
        return pydicom.dcmread(io.BytesIO(response.content))

    return made


def find(item, code):
    """Returns the items with this concept name, at any depth below `item`, but not below each other."""
    children = item.get("ContentSequence", [])
    return [x for c in children for x in ([c] if c.ConceptNameCodeSequence[0].CodeValue == code else find(c, code))]


def value(item, code):
    (found,) = find(item, code)
    return float(found.MeasuredValueSequence[0].NumericValue)


def texts(item, code="121106"):
    return " ".join(each.TextValue for each in find(item, code))


def calipers(report, name):
    """Returns a length's shape, its points, and the reference to its image."""
    (shape,) = find(*find(report, CODES[name]), "121112")
    (image,) = shape.ContentSequence
    assert (shape.RelationshipType, image.RelationshipType) == ("INFERRED FROM", "SELECTED FROM")
    return shape.GraphicType, np.reshape(shape.GraphicData, (-1, 2)), image.ReferencedSOPSequence[0]


def test_it_has_the_exams_figures_with_their_sources_and_joins_the_study(server, report_on):
    files = study(PatientID="p7", IssuerOfPatientID="Clinic 2", AccessionNumber="a9")
    exam = request(server, files, age_days=AGE_DAYS).json()
    report = report_on(files, age_days=AGE_DAYS)
    assert (report.PatientName, report.PatientID, report.IssuerOfPatientID) == (PATIENT, "p7", "Clinic 2")
    assert (report.StudyInstanceUID, report.StudyDate, report.AccessionNumber) == ("1.2.840.1", "20260105", "a9")
    assert report.VerificationFlag == "UNVERIFIED"
    assert texts(report, "111003") == exam["release"]
    assert all(words in texts(report) for words in ("not for diagnosis", exam["id"], "3% above"))
    assert find(report, "11778-8")[0].Date == "20260511"  # 18 weeks after the scan

    for group, length in zip(find(report, "125005"), exam["measurements"], strict=True):
        (number,) = find(group, CODES[length["name"]])
        found = (value(group, CODES[length["name"]]), value(number, "371885007"), value(group, "125012"))
        assert found == pytest.approx((length["mm"], length["mm"] - length["low_mm"], length["percentile"]), abs=0.051)
        assert "INTERGROWTH-21st" in texts(group, "121422")
        shape, points, image = calipers(report, length["name"])
        assert shape == ("ELLIPSE" if length["name"] in ("hc", "ac") else "POLYLINE")
        np.testing.assert_allclose(points, [(each["x"], each["y"]) for each in length["calipers"]], atol=0.01)
        assert image.ReferencedSOPInstanceUID == f"1.2.840.1.1.{length['frame']['clip']}"
        assert "ReferencedFrameNumber" not in image
    assert texts(*find(report, CODES["bpd"]), "370129005") == "outer to outer"
    found = [value(report, code) for code in ("11727-5", "11767-1", "11888-5", "18185-9")]
    assert found == pytest.approx([exam["weight_g"], exam["weight_percentile"], exam["age_days"], AGE_DAYS], abs=0.051)
    (formula,) = find(*find(report, "11727-5"), "121420")
    assert formula.ConceptCodeSequence[0].CodeMeaning == "EFW by AC, FL, HC, Hadlock 1985"


def test_each_fetus_has_its_own_sections(server, report_on):
    files, corrections = twins()
    exam = request(server, files, corrections=corrections).json()
    report = report_on(files, corrections=corrections)
    sections = zip(*(find(report, code) for code in ("125008", "125002", "125003")), strict=True)
    for fetus, (summary, biometry, bones) in zip(exam["fetuses"], sections, strict=True):
        assert {texts(each, "11951-1") for each in (summary, biometry, bones)} == {fetus["name"]}
        found = (value(summary, "11727-5"), value(biometry, CODES["hc"]), value(bones, CODES["fl"]))
        assert found == pytest.approx((fetus["weight_g"], lengths(fetus)["hc"], lengths(fetus)["fl"]), abs=0.051)
    assert "File 6: A person chose the fetus." in texts(report)
    assert "cannot be judged" in texts(report)


def test_calipers_are_in_the_stored_pixels_of_a_cines_frame(server, report_on):
    shown = Image.fromarray(still("head")).rotate(15)
    stored = np.asarray(shown.resize((shown.width // 2, shown.height)))
    size = pixel_size_mm("head")
    regions = [region((0, 0, stored.shape[1] - 1, stored.shape[0] - 1), size / 5, cm_down=size / 10)]
    cine = dicom([0 * stored, 0 * stored, *[stored] * 8], FrameTime=170, SequenceOfUltrasoundRegions=regions, **UIDS)
    measured = {each["name"]: each for each in request(server, [cine]).json()["measurements"]}
    report = report_on([cine])

    _, ends, image = calipers(report, "ofd")
    assert image.ReferencedFrameNumber == measured["ofd"]["frame"]["sequence"] > 2
    np.testing.assert_allclose(ends * (2, 1), [(x["x"], x["y"]) for x in measured["ofd"]["calipers"]], atol=0.01)
    axes = calipers(report, "hc")[1]
    long, short = (axes[1::2] - axes[::2]) / 2
    assert long @ short == pytest.approx(0, abs=0.1)
    assert long @ long > short @ short
    on_the_unit_circle = np.linalg.solve(np.transpose([long, short]), (ends - axes.mean(axis=0)).T)
    np.testing.assert_allclose(np.hypot(*on_the_unit_circle), 1, atol=0.01)


def test_a_persons_ellipse_is_marked_and_has_its_long_axis_first(report_on):
    ends = [{"x": x, "y": y} for x, y in ((140, 60), (140, 160), (70, 110), (210, 110))]
    report = report_on([scaled_dicom("head")], corrections=[{"clip": 0, "name": "hc", "calipers": ends}])
    assert sorted(calipers(report, "hc")[1][:2].tolist()) == [[70, 110], [210, 110]]
    assert "A person placed" in texts(*find(report, CODES["hc"]))


def test_an_excluded_file_lends_no_patient_and_a_plain_image_no_calipers(report_on):
    files = [scaled_dicom("femur", "1.2.840.9", PatientID="other"), scaled_dicom("head", PatientID="p7"), png("femur")]
    form = {"corrections": [{"clip": 0, "exclude": True}], "join_studies": True}
    report = report_on(files, pixel_size_mm=["", "", pixel_size_mm("femur")], **form)
    assert (report.PatientID, report.StudyInstanceUID) == ("p7", "1.2.840.1")
    assert "PertinentOtherEvidenceSequence" not in report
    assert not find(*find(report, CODES["fl"]), "121112")


@pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, as the test writes these values
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PatientBirthDate": "00000000", "StudyDate": "00000000"}, {"PatientBirthDate": "", "StudyDate": ""}),
        ({"PatientBirthDate": "1990-01-05", "StudyTime": "12:30:00"}, {"StudyTime": "123000"}),
        ({"PatientSex": "U", "PatientName": "Jane Doe"}, {"PatientSex": "", "PatientName": "Jane Doe"}),
        ({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Doe^Zoë"}, {"PatientName": "Doe^Zoë"}),
        ({"SeriesInstanceUID": ""}, {"StudyInstanceUID": "1.2.840.1"}),
        ({"StudyInstanceUID": "removed", "PatientID": "p7"}, {"PatientID": "p7"}),
    ],
)
def test_an_anonymised_study_gets_a_valid_report_and_the_log_no_name(server, report_on, tags, expected):
    report = report_on([scaled_dicom("head", **tags)])
    assert {keyword: report.get(keyword) for keyword in expected} == expected
    assert value(report, CODES["hc"]) == pytest.approx(196, rel=0.05)
    assert "Doe" not in server.log.read_text("utf-8")


@pytest.mark.parametrize("day", ["0001-01-01", "9999-12-31"])
def test_a_placeholder_for_the_day_gives_no_due_date(report_on, day):
    assert not find(report_on([scaled_dicom("head")], age="22w", exam_date=day), "11778-8")


def test_each_scanners_own_file_gets_a_valid_report(report_on, real_data):
    paths = sorted((real_data / "devices/dicom").iterdir())
    assert paths
    for path in paths:
        source = pydicom.dcmread(path, force=True, specific_tags=["StudyInstanceUID"], stop_before_pixels=True)
        assert report_on([path.read_bytes()]).StudyInstanceUID == source.StudyInstanceUID
