"""The page and the HTML report, in Chromium."""

import csv
import json

import pytest
from playwright.sync_api import expect, sync_playwright
from tests.support import servers
from tests.support.medical_files import dicom

expect.set_options(timeout=60_000)
COLOURED_PIXELS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 2]) > 40).length;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=servers.tool("chromium"), args=servers.OFFLINE_BROWSER)


@pytest.fixture
def page(browser):
    """At a tablet's width. No script may fail, and nothing may be asked of another host."""
    opened = browser.new_page(viewport={"width": 768, "height": 1024})
    faults = []
    opened.on("pageerror", faults.append)
    opened.on(
        "request", lambda r: r.url.startswith(("http://127.0.0.1", "data:", "blob:", "file:")) or faults.append(r.url)
    )
    yield opened
    assert opened.evaluate("document.documentElement.scrollWidth") <= 768
    opened.close()
    assert not faults


def drop(page, **files):
    contents = {name.replace("_", "."): list(content) for name, content in files.items()}
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const name in files) transfer.items.add(new File([new Uint8Array(files[name])], name));
            return transfer;
        }""",
        contents,
    )
    page.dispatch_event("body", "drop", {"dataTransfer": transfer})


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text("utf-8")


def test_a_dicom_cine_plays_seeks_and_downloads(page, server, scan, tmp_path):
    files = {"clip": dicom(scan.frames, FrameTime="166.667"), "imu": scan.imu_csv(), "gaze": scan.gaze_csv()}
    page.goto(str(server.http.base_url))
    expect(page.get_by_text("Drop a clip here")).to_be_visible()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        page.set_input_files(f"[name={name}]", tmp_path / name)
    page.get_by_label("Pixel size").fill("0.4")
    page.keyboard.press("Enter")

    expected = server.clip({"pixel_size_mm": 0.4, "previews": True}, **files).json()
    expect(page.get_by_text(f"{expected['best']['head_circumference_mm']:.1f} mm")).to_be_visible()
    timeline = page.get_by_role("slider")
    cue = page.locator(".player .cue")
    expect(cue).to_have_text("Warming up")
    timeline.click(position={"x": timeline.bounding_box()["width"] * 14.5 / 30, "y": 40})
    expect(timeline).to_have_attribute("aria-valuenow", "14")
    expect(cue).to_contain_text(expected["steps"][14]["probe"]["cue"]["direction"])
    for key in ("PageUp", "ArrowRight", " "):
        page.keyboard.press(key)
    expect(timeline).to_have_attribute("aria-valuenow", "29")
    expect(cue).to_contain_text("Hold")
    assert page.locator(".player .stage canvas").evaluate(COLOURED_PIXELS) > 3000

    assert json.loads(downloaded(page, "Download JSON")) == expected
    servers.sonoguide("analyze", "clip", "--imu=imu", "--gaze=gaze", "--output=out", "--format=csv", cwd=tmp_path)
    ours, theirs = (
        list(csv.reader(text.splitlines()))
        for text in (downloaded(page, "Download CSV"), (tmp_path / "out/clip-001.csv").read_text("utf-8"))
    )
    assert [row[:5] for row in ours] == [row[:5] for row in theirs]
    assert ours[0] == theirs[0]


def test_dropped_files_find_their_places_and_an_error_names_its_cause(page, server, scan):
    page.goto(str(server.http.base_url))
    drop(
        page,
        b_csv=scan.gaze_csv(),
        a_csv=scan.imu_csv(),
        scan_dcm=dicom([scan.frames[0][::4, ::4]] * 2, FrameTime="170"),
    )
    expect(page.locator(".player .cue")).to_be_visible()
    assert [page.input_value(f"[name={name}]")[-5:] for name in ("imu", "gaze")] == ["a.csv", "b.csv"]
    drop(page, notes_docx=b"<b>not a clip</b>")
    expect(page.get_by_role("alert")).to_contain_text("is not an MP4")
    assert page.input_value("[name=imu]") == ""


def test_practice_asks_for_a_key_and_follows_the_keyboard_and_mouse(page, tmp_path):
    key = "a-key-for-practice"
    with servers.service(tmp_path, env={"SONOGUIDE_API_KEYS": key}) as server:
        sent = []
        page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(json.loads(text))))
        page.goto(f"{server.http.base_url}#practise")
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="New fetus").click()
        cue = page.locator("#practice-stage .cue")
        expect(cue).to_contain_text("Sweep")
        for name in ("ArrowUp", "e") * 4:
            page.keyboard.press(name, delay=200)
        expect(cue).to_contain_text("°")
        page.locator("#practice-stage canvas").hover()
        page.mouse.down()
        page.mouse.move(20, 300, steps=4)
        page.wait_for_timeout(1000)
        assert (
            min(sum(turn[axis] for turn in sent) for axis in ("tilt", "twist")) > 0 > sum(turn["rock"] for turn in sent)
        )
        server.kill()
        expect(page.get_by_role("alert")).to_contain_text("out of reach")


def test_the_report_needs_no_server(page, scan, tmp_path):
    (tmp_path / "Jane Doe.dcm").write_bytes(dicom(scan.frames[-8:]))
    servers.sonoguide("analyze", "Jane Doe.dcm", "--output=out", "--pixel-size-mm=0.4", cwd=tmp_path)
    page.goto((tmp_path / "out/clip-001.html").as_uri())
    expect(page.get_by_text("The cine has no timing")).to_be_visible()
    expect(page.locator(".figure").first).to_contain_text(" mm")
    page.wait_for_function(f"() => ({COLOURED_PIXELS})(document.querySelector('.best canvas')) > 1000")
    assert not any("Jane" in path.read_text("utf-8").replace("/", " ").split() for path in (tmp_path / "out").iterdir())
