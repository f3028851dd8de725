"""An exam, and a comparison of exams, as CSV."""

import csv
import io

from tests.support.exams import AGE_DAYS, lengths, png, still
from tests.support.reports import request, study, twins

from sonoguide.imaging import frames
from sonoguide.messages import IllustratedExam
from sonoguide.reports.exam.tables import comparison_csv


def read(text):
    return list(csv.DictReader(io.StringIO(text)))


def of_kind(rows, kind):
    return {row["name"]: row for row in rows if row["kind"] == kind}


def test_the_table_has_the_exams_figures_after_the_columns_of_earlier_releases(server):
    files = [*study(0.85), png("head", turn=(14, 0, 12)), b"no picture"]
    form = {"age_days": AGE_DAYS, "corrections": [{"clip": 3, "label": "brain_transcerebellar"}]}
    exam = request(server, files, **form).json()
    text = request(server, files, "text/csv", **form).text
    rows = read(text)
    assert text.startswith("kind,name,status,value,unit,low,high,percentile,frames,clip,time_us,detail,")
    assert "Doe" not in text

    measured = of_kind(rows, "measurement")
    assert {name: float(row["value"]) for name, row in measured.items()} == lengths(exam)
    assert (measured["bpd"]["convention"], measured["fl"]["scale"]) == ("outer to outer", "file")
    assert of_kind(rows, "best_frame")["bpd"]["convention"] == "outer to outer"
    weight = of_kind(rows, "estimate")["weight"]
    found = [float(weight[column]) for column in ("value", "low", "high", "percentile")]
    assert found == [exam[field] for field in ("weight_g", "weight_low_g", "weight_high_g", "weight_percentile")]
    assert "small_for_dates" in of_kind(rows, "flag")
    assert of_kind(rows, "plane")["brain_transcerebellar"]["corrected"] == "yes"
    listed = [(row["status"], row["corrected"]) for row in rows if row["kind"] == "file"]
    assert listed[2:] == [("used", ""), ("used", "label"), ("unreadable", "")]
    facts = {name: row["detail"] for name, row in of_kind(rows, "exam").items()}
    assert (facts["id"], facts["date"], facts["release"]) == (exam["id"], "2026-01-05", exam["release"])


def test_a_poor_plane_has_its_remedies_and_no_dates_are_said_to_leave_growth_unjudged(server):
    files = [frames.encode_png(still("head") // 4), *study()[1:]]  # too dark
    poor = next(plane for plane in request(server, files).json()["planes"] if plane["status"] == "poor")
    rows = read(request(server, files, "text/csv").text)
    row = of_kind(rows, "plane")[poor["label"]]
    assert row["remedies"] == " ".join(poor["remedies"]) != ""
    assert float(row["quality"]) < 0.5
    assert any("cannot be judged" in row["detail"] for row in rows)


def test_each_fetus_has_its_own_rows(server):
    files, corrections = twins()
    exam = request(server, files, corrections=corrections).json()
    weights = {fetus["name"]: fetus["weight_g"] for fetus in exam["fetuses"]}
    rows = read(request(server, files, "text/csv", corrections).text)
    assert {row["fetus"]: float(row["value"]) for row in rows if row["name"] == "weight"} == weights

    empty = request(server, [png("head")]).json()
    exams = {"exam-001": IllustratedExam.model_validate(empty), "exam-002": IllustratedExam.model_validate(exam)}
    first, *others = read(comparison_csv(exams))
    assert {row["fetus"]: float(row["weight_g"]) for row in others} == weights
    assert (first["hc_mm"], first["corrected"], others[1]["corrected"]) == ("", "", "yes")
    labels = [plane["label"] for plane in exam["planes"]]
    earlier = ["exam", "good", *labels, *(f"{label}_score" for label in labels)]
    earlier += ["ac_mm", "bpd_mm", "fl_mm", "hc_mm", "ofd_mm", "age_days", "weight_g"]
    assert list(first)[: len(earlier)] == earlier
