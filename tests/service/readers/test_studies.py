"""A DICOM file's identifiers and dates, as anonymisers leave them."""

import io
from datetime import date

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import validate_value
from tests.support.medical_files import dicom, nested, saved

from sonoguide.readers.dicom.studies import Dates, dates_of, fetus_of, identifiers, study_of

PICTURE = np.zeros((4, 6), np.uint8)


def tagged(**texts):
    """A file that holds these values exactly as they are given."""
    tags = pydicom.dcmread(io.BytesIO(dicom([PICTURE], SpecificCharacterSet="ISO_IR 192")))
    for keyword, text in texts.items():
        value = text.encode() + b" " * (len(text.encode()) % 2)
        tags[keyword] = RawDataElement(Tag(keyword), dictionary_VR(keyword), len(value), value, 0, False, True)
    tags.save_as(file := io.BytesIO())
    return file


@pytest.mark.parametrize(
    ("keyword", "written", "expected"),
    [
        *(("PatientBirthDate", text, "19900105") for text in ("19900105", "1990-01-05", "1990.01.05", "1990/01/05")),
        *(("StudyDate", text, "") for text in ("00000000", "00010101", "20260230", "05/01/2026", "ANONYMIZED", "")),
        *(("StudyTime", text, time) for text, time in (("12:30:00", "123000"), ("1230", "1230"), ("999999", ""))),
        *(("PatientSex", text, sex) for text, sex in (("F", "F"), ("female", "F"), ("U", ""), ("0000", ""))),
        ("PatientName", "Müller^Zoë", "Müller^Zoë"),
        ("PatientName", "a^b^c^d^e^f^g", "a^b^c^d^e"),
        ("PatientID", "one\\two", "one two"),
        ("IssuerOfPatientID", "Clinic", "Clinic"),
        ("AccessionNumber", "f" * 32, ""),
        *(("StudyInstanceUID", text, uid) for text, uid in (("1.2.3", "1.2.3"), ("1.02.3", ""), ("anonymous", ""))),
    ],
)
def test_an_identifier_is_kept_respelt_or_blank(keyword, written, expected):
    assert identifiers(tagged(**{keyword: written})).get(keyword) == expected


@given(st.text("0123456789:.-^=\\ FUé\0\n", max_size=80))
def test_any_text_gives_valid_identifiers(text):
    keywords = ("PatientName", "PatientID", "PatientSex", "StudyID", "StudyDate", "StudyTime", "StudyInstanceUID")
    for element in identifiers(tagged(**dict.fromkeys(keywords, text))):
        assert element.VM <= 1
        if element.keyword in keywords:
            validate_value(element.VR, str(element.value), config.RAISE)


def test_studies_with_invalid_uids_stay_apart():
    assert study_of(tagged(StudyInstanceUID="1.02")) != study_of(tagged(StudyInstanceUID="1.03"))


def test_dates_skip_placeholders():
    file = tagged(StudyDate="19000101", ContentDate="2026-01-05", LastMenstrualDate="20250526")
    assert dates_of(file) == Dates(date(2026, 1, 5), date(2025, 5, 26), None)
    assert dates_of(tagged(StudyDate="00000000", LastMenstrualDate="00010101")) == Dates()
    assert dates_of(io.BytesIO(saved(PICTURE, "PNG"))) == Dates()


def test_a_scanners_report_gives_the_last_period_and_the_due_date_but_not_its_own_estimate():
    dates = {"11781-2": "20260320", "11955-2": "20250526", "11778-8": "20260302"}
    items = [nested(ConceptNameCodeSequence=nested(CodeValue=code), Date=day)[0] for code, day in dates.items()]
    file = io.BytesIO(dicom([PICTURE], ContentSequence=nested(ContentSequence=items)))
    assert dates_of(file) == Dates(None, date(2025, 5, 26), date(2026, 3, 2))


@pytest.mark.parametrize(
    ("comment", "fetus"),
    [
        *((text, "B") for text in ("TWIN B", "femur, Fetus 2", "baby_b", "Twin II", "Fetus 2/2", "twinB HC")),
        *((text, None) for text in ("twins", "twin A / twin B", "Twin A/B", "fetus 2D", "fetus 4 chamber", "")),
        ("fetus abdomen", None),
    ],
)
def test_a_comment_may_name_one_fetus(comment, fetus):
    assert fetus_of(tagged(ImageComments=comment)) == fetus
