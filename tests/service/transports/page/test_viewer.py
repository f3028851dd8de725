"""A clip's result, on the page and in its report."""

import csv
import json
from contextlib import suppress

import pytest
from selenium.webdriver import Keys
from tests.support import servers
from tests.support.browsers import PHONE, until

from sonoguide.messages import ClipEvent
from sonoguide.reports import WRITERS
from sonoguide.step.faults import REMEDIES

pytestmark = pytest.mark.slow

CALIPERS = (253, 224, 71)
OUTLINE = (94, 234, 212)


@pytest.fixture(scope="session")
def events(server, files):
    names = {"clip": "scan.dcm", "imu": "a.csv", "gaze": "b.csv"}
    response = server.http.post(
        "/v1/clips",
        files={role: (files / name).read_bytes() for role, name in names.items()},
        data={"pixel_size_mm": 0.4, "previews": True},
        headers={"accept": "application/x-ndjson"},
    )
    return response.raise_for_status().text.splitlines()


@pytest.fixture(scope="session")
def command_line_results(files, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    (files / "Jane Doe.dcm").symlink_to("scan.dcm")
    arguments = ["Jane Doe.dcm", "--imu=a.csv", "--gaze=b.csv", "--pixel-size-mm=0.4", "--format=csv", "--format=html"]
    servers.sonoguide("analyze", *arguments, f"--output={out}", cwd=files).check_returncode()
    return out


def written(kind, events, folder):
    path = folder / f"result.{kind}"
    with WRITERS[kind].open(path) as write:
        for event in events:
            write(ClipEvent.model_validate_json(json.dumps(event)))
    return path


def table(text):
    def cell(text):
        with suppress(ValueError):
            return round(float(text), 3)
        return text

    return [{name: cell(value) for name, value in row.items()} for row in csv.DictReader(text.splitlines())]


def position(page):
    return int(page.find(".timeline").get_attribute("aria-valuenow"))


def test_a_cine_on_a_phone_plays_seeks_and_downloads(page, server, files, events):
    *steps, last = map(json.loads, events)
    best = last["summary"]["best"]
    page.open(server.http.base_url, PHONE)
    page.fill("pixel_size_mm", "0.4")
    page.choose(files / "scan.dcm", files / "b.csv", files / "a.csv")
    page.wait_for(".cue", "Warming up")
    assert page.in_view(".cue", ".player .picture", ".timeline")
    assert page.texts(".lengths .figure") == [f"{each['mm']:.1f} mm" for each in best["landmarks"]["measurements"]]

    page.press(" ")  # on Play
    until(lambda: position(page) == 11 and page.texts(".play") == ["Play"])
    page.drag(".timeline", "touch", 0.9, 0.7, 0.5, 0.4, 3.5 / 12)
    until(lambda: position(page) == 3)
    page.drag(".timeline", "mouse", 0.1, 0.5, 8.5 / 12)
    assert position(page) == 8
    page.press(Keys.PAGE_DOWN, Keys.ARROW_LEFT)
    assert position(page) == 1

    page.button("Go to the best frame").click()
    assert steps[position(page)]["step"]["time_us"] == best["time_us"]
    assert page.in_view(".player .picture")
    until(lambda: min(page.pixels(".player canvas", colour) for colour in (CALIPERS, OUTLINE)) > 200)

    assert json.loads(page.download("Download JSON")) == {"steps": [each["step"] for each in steps], **last["summary"]}
    rows = table(page.download("Download CSV"))
    (best_row,) = (row for row in rows if row["best_frame"])
    assert len(rows) == len(steps)
    assert f"Biparietal diameter, {best_row['bpd_convention']}" in page.texts(".lengths dt")
    page.wait_for(".summary", "A pixel is 0.400 mm, as typed.")
    assert best_row["time_us"] == best["time_us"]
    assert best_row["hc_low_mm"] < best_row["hc_mm"] == round(best["head_circumference_mm"], 3) < best_row["hc_high_mm"]
    assert {row["clip_skill_score"] for row in rows} == {round(last["summary"]["skill"]["score"], 3)}


def test_the_report_needs_no_server_and_has_the_command_lines_table(page, command_line_results):
    report = command_line_results / "clip-001.html"
    page.open(report.as_uri())
    page.wait_for(".lengths", "Head circumference")
    until(lambda: page.pixels(".best canvas", OUTLINE) > 1000)
    assert "Jane" not in report.read_text("utf-8").replace("/", " ").split()
    ours = page.download("Download CSV")
    theirs = report.with_suffix(".csv").read_text("utf-8")
    assert ours.splitlines()[0] == theirs.splitlines()[0]
    assert table(ours) == table(theirs)


def test_each_frame_has_its_own_legend_remedies_and_notes(page, events, tmp_path):
    edited = list(map(json.loads, events))
    steps = [event["step"] for event in edited[:-1]]
    added = '=<img src="x">,plane'
    labels = ["abdomen", "femur", "thorax", "brain_transthalamic", added]
    for step, label in zip(steps, [*labels, *["unknown"] * 7], strict=True):
        step["plane"] = {"label": label, "probabilities": {label: 1}}
        step["landmarks"] = {"outlines": [], "missing": []}
        step["gaze"]["centres"] = None
    steps[0]["skill"] |= {"faults": list(REMEDIES), "missing": ["csp"]}
    steps[0]["notes"] = ["<b>A note</b>"]
    steps[1]["skill"] |= {"faults": [], "missing": []}
    centre = {"mean": {"x": 0.5, "y": 0.5}, "covariance": [[0.01, 0], [0, 0.01]], "weight": 1}
    steps[1]["gaze"] |= {"status": "unfamiliar_imagery", "centres": [centre]}
    edited[2]["preview"] = None
    reason = "The femur is too far from level."
    landmarks = {"outlines": [], "missing": [], "withheld": [{"name": "fl", "reason": reason}]}
    edited[-1]["summary"]["best"] = {"time_us": steps[2]["time_us"], "landmarks": landmarks}
    page.open(written("html", edited, tmp_path).as_uri())

    assert page.texts(".legend li") == ["abdomen", "stomach"]
    assert page.texts(".findings li") == [*REMEDIES.values(), "Not seen: CSP.", "<b>A note</b>"]
    planes = ["Abdomen", "Femur", "Thorax", "Brain transthalamic", added, "No standard plane"]
    assert page.texts(".plane") == [name + time for name, time in zip(planes, ["0.2 s"] * 5 + ["1.2 s"], strict=True)]
    assert page.texts(".withheld") == [f"Femur length\nNot measured. {reason}"]

    page.button("Femur").click()
    assert page.texts(".legend li, .findings li") == ["femur", "where to look"]
    until(lambda: page.pixels(".player canvas"))
    page.button("Thorax").click()
    assert [text.split(":")[0] for text in page.texts(".blank")] == ["No picture"] * 2
    assert page.pixels(".player canvas") == 0

    rows = table(page.download("Download CSV"))
    assert rows[4]["plane_label"] == f"'{added}"
    assert rows == table(written("csv", edited, tmp_path).read_text("utf-8"))


def test_a_message_names_controls_and_planes_as_the_page_does(home):
    messages = {
        "Say so with `upside_down`.": "Say so with “Upside down”.",
        "Set `imu_convention` to `world_to_sensor`.": "Set “IMU's quaternions” to “World to sensor”.",
        "frame_rate: It is too low": "“Frame rate”: It is too low",
        "The left one shows brain_transventricular.": "The left one shows brain transventricular.",
        "Give `no_such_field`.": "Give “no such field”.",
    }
    assert home.evaluate(f"{json.dumps(list(messages))}.map(inWords)") == list(messages.values())
