"""The heart in the viewer and on the review page."""

import csv

import pytest
from tests.support.browsers import until
from tests.support.exams import exam_of, png

pytestmark = pytest.mark.slow

OUTLINES = ((94, 234, 212), (147, 197, 253))  # the colours of the thorax and the heart


def test_a_heart_has_its_outlines_and_its_ratio_as_a_still_and_in_an_exam(page, server, tmp_path):
    (path := tmp_path / "heart.png").write_bytes(png("thorax"))
    ratio = exam_of(server, png("thorax"))["cardiothoracic_ratio"]["value"]
    page.open(server.http.base_url)
    page.choose(path)
    page.wait_for(".lengths", f"{ratio:.2f}")
    until(lambda: min(page.pixels(".still canvas", colour) for colour in OUTLINES) > 200)
    (row,) = csv.DictReader(page.download("Download CSV").splitlines())
    assert float(row["ctr_low"]) < float(row["ctr"]) == pytest.approx(ratio)

    page.button("Make an exam of it").click()
    page.wait_for(".biometry", f"{ratio:.2f}")
    page.wait_for("#reading", f"CTR {ratio:.2f}")
    until(lambda: min(page.pixels(".surface canvas", colour) for colour in OUTLINES) > 20)  # its lines are thinner
