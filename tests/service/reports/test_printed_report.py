"""The HTML report and the comparison, in a real browser."""

import re

import pytest
from tests.support import browsers
from tests.support.exams import AGE_DAYS, png
from tests.support.reports import request, study, twins

from sonoguide.messages import IllustratedExam
from sonoguide.reports.exam.page import comparison_html, exam_html

A4 = (703, 1020)  # between its margins, in CSS pixels


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browsers.browser("chromium", tmp_path_factory.mktemp("reports")) as page:
        yield page


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a report as it is printed, or as a screen of some size shows it. Nothing may reach past its right edge."""

    def opened(html, screen=None):
        assert not re.search("Doe[ ^]|<script|https?:| style=", html)
        (path := tmp_path / "report.html").write_text(html, "utf-8")
        chromium.open(path.as_uri(), screen or A4)
        chromium.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "screen" if screen else "print"})
        assert chromium.run("return matchMedia('print').matches") != bool(screen)
        assert chromium.run("return document.documentElement.scrollWidth <= innerWidth")
        return chromium

    return opened


def rows(page, table):
    return [[cell.strip() for cell in row.split("\t")] for row in page.texts(f"{table} tbody tr")]


def test_a_small_fetus_is_flagged_and_plotted_under_the_curves(server, show):
    exam = request(server, study(0.85), age_days=AGE_DAYS).json()
    html = request(server, study(0.85), "text/html", age_days=AGE_DAYS).text
    page = show(html)
    assert page.texts(".flag") == [flag["text"] for flag in exam["flags"]] != []
    assert page.texts(".facts dd")[:4] == [exam["id"], "2026-01-05", "22 w 0 d", "2026-05-11"]
    assert f"{exam['weight_low_g']:.0f} to {exam['weight_high_g']:.0f} g" in page.texts(".headline")[0]
    table = rows(page, ".lengths")
    assert [row[1] for row in table] == [f"{each['mm']:.1f}" for each in exam["measurements"]]
    assert table[1][0] == "Biparietal diameter (BPD), outer to outer"
    assert (
        page.run(
            """return [...document.querySelectorAll(".chart")].map((chart) => {
            const { cx, cy } = chart.querySelector("circle");
            const third = [...chart.querySelector(".centile-3").points].find((point) => point.x >= cx.baseVal.value);
            return cy.baseVal.value > third.y;
        })"""
        )
        == [True] * 6
    )
    assert all(words in page.texts(".closing")[0] for words in ("3% above one hospital's calipers", "Signature"))
    show(html, browsers.PHONE)


def test_with_no_dates_nothing_is_plotted(server, show):
    page = show(request(server, study(0.85), "text/html").text)
    assert "growth cannot be judged" in page.texts(".growth")[0]
    assert not page.texts(".chart")
    assert page.texts("article")[0].count("cannot be judged") == 1


def test_each_length_is_large_on_its_own_frame_and_a_correction_is_marked(server, show):
    files = [png("femur"), *study(), b"no picture"]  # the first femur has no scale, and so no length
    ends = [{"x": 90, "y": 110}, {"x": 195, "y": 112}]
    corrections = [{"clip": 3, "name": "fl", "calipers": ends}]
    page = show(request(server, files, "text/html", corrections).text)
    drawn = page.run(
        """return [...document.querySelectorAll("[data-length]")].map((each) =>
            [each.dataset.length, +each.closest("figure").dataset.clip, each.classList[0]])"""
    )
    assert drawn == [*([name, 1, "found"] for name in ("hc", "bpd", "ofd")), ["ac", 2, "found"], ["fl", 3, "moved"]]
    assert page.find("[data-length=fl] .caliper").get_attribute("d") == "M90.0 110.0L195.0 112.0"
    assert page.find(".measured .picture").size["width"] > 120 / 25.4 * 96  # 120 mm on paper
    assert ["corrected" in row[1] for row in rows(page, ".lengths")] == [False] * 4 + [True]
    assert ["A person" in caption for caption in page.texts(".measured figcaption")] == [False, False, True]
    listed = rows(page, ".files")
    assert (listed[0][1], listed[0][3], listed[4][2]) == ("Femur", "No scale", "unreadable")
    assert listed[3][3].endswith("from the file")
    assert "A person chose the calipers." in listed[3][4]


def test_each_twin_has_its_own_figures_charts_and_pictures(server, show):
    files, corrections = twins()
    exam = request(server, files, corrections=corrections, age_days=AGE_DAYS).json()
    html = request(server, files, "text/html", corrections, age_days=AGE_DAYS).text
    page = show(html)
    weights = [f"{fetus['weight_g']:.0f} g" for fetus in exam["fetuses"]]
    assert [row[:3] for row in rows(page, ".overview")] == [["A", "1, 2, 3", weights[0]], ["B", "4, 5, 6", weights[1]]]
    assert page.texts(".headline p:first-child b") == weights
    assert [len(page.texts(f"[data-fetus={name}] figure")) for name in "AB"] == [6, 6]
    assert [text[0] for text in re.findall(r"File (\d)", " ".join(page.texts(".measured")))] == list("123456")
    show(html, browsers.PHONE)


def test_a_caliper_outside_the_picture_is_still_in_view(server, show):
    corrections = [{"clip": 0, "name": "fl", "calipers": [{"x": 10, "y": 110}, {"x": 150, "y": 110}]}]
    page = show(request(server, study()[2:], "text/html", corrections, region="0.2,0.1,0.9,0.9").text)
    assert page.run("return document.querySelector('.picture').viewBox.baseVal.x") < 10


def test_a_notes_text_stays_text_and_names_options_in_words(server, show):
    exam = IllustratedExam.model_validate(request(server, [png("head")]).json())
    page = show(exam_html(exam.model_copy(update={"notes": ["<b>a</b> & `lmp`"]})))
    assert "<b>a</b> & the last period" in page.texts(".notes li")


def test_the_comparison_fits_the_paper_and_sums_up_each_plane(server, show):
    files, corrections = twins()
    answers = (request(server, files, corrections=corrections, age_days=AGE_DAYS), request(server, [png("head")]))
    pair = [IllustratedExam.model_validate(answer.json()) for answer in answers]
    html = comparison_html({f"exam-{number + 1:03}": pair[number % 2] for number in range(30)})
    page = show(html)
    totals = {row[0]: row[2:5] for row in rows(page, ".totals")}
    assert (totals["Femur"], totals["Thorax"]) == (["30", "0", "15"], ["0", "0", "45"])
    assert [row[0] for row in rows(page, ".figures")[:3]] == ["exam-001 A *", "exam-001 B *", "exam-002"]
    assert "small for dates" in rows(page, ".figures")[1][-1]
    page = show(html, browsers.DESKTOP)
    assert page.run("return [...document.querySelectorAll('.wide')].every((e) => e.scrollWidth <= e.clientWidth)")
