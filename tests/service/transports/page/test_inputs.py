"""The result on show is always that of the files and settings on show."""

import re

import pytest
from selenium.webdriver import Keys
from tests.support import exams, scans
from tests.support.browsers import PHONE, only_in, until
from tests.support.medical_files import dicom
from tests.support.relay import relay

from sonoguide.readers.sensors.devices import EYE_TRACKERS, IMUS

pytestmark = pytest.mark.slow

ERROR = "#upload-error"


def listed(page):
    return page.run(
        """return [...document.querySelectorAll("#files li")]
            .map(({ children: [role, name] }) => `${role.value ?? role.innerText}: ${name.innerText}`)"""
    )


def test_a_stray_text_file_is_named_left_out_and_removable(home, files):
    home.drop(files / "notes.txt")
    home.wait_for("#notice", "neither a clip nor a known kind of log: notes.txt")
    home.button("Remove notes.txt").click()
    assert listed(home) == home.texts("#notice") == []

    home.drop(files / "notes.txt")
    home.drop(files / "head.png")
    home.wait_for(".still .caption", "Brain")
    assert listed(home) == ["Clip: head.png"]
    assert home.texts(".play, .timeline, .cue") == []
    home.wait_for(".still", "A still gives no advice")

    home.drop(files / "notes.txt")
    home.wait_for("#notice", "notes.txt")
    assert home.texts(".still")
    home.find("select.role").send_keys("Gaze")  # for a log that the page fails to recognise
    home.button("Analyse").click()
    home.wait_for(ERROR, "gaze file")


def test_logs_are_known_by_the_headers_that_the_service_reads(home):
    logs = [("imu", each) for each in IMUS] + [("gaze", each) for each in EYE_TRACKERS]
    texts = [
        "A title\r\n" + ",;\t"[index % 3].join(f'"{name.title()}"' for name in (each.time, *each.columns))
        for index, (_, each) in enumerate(logs)
    ]
    others = {
        "ObjectType = Image\nDimSize = 0 0 9": "imu",
        "ObjectType = Image\nDimSize = 64 48 9": "clip",
        "filename,pixel size,time": "unused",
        "time,x,y,z": "unused",
    }
    script = "return Promise.all(arguments[0].map((text) => roleOf(new File([text], 'log'))))"
    assert home.run(script, [*texts, *others]) == [*(role for role, _ in logs), *others.values()]


def test_the_pixel_size_outlasts_a_key_and_a_refusal_but_not_its_own_clip(page, keyed, files):
    server, key = keyed
    page.open(server.http.base_url)
    page.wait_for("#key-form")
    page.fill("pixel_size_mm", "0,4")
    page.drop(files / "letter.pdf")
    page.wait_for(ERROR, "needs an API key")
    page.press("wrong-kéy", Keys.ENTER)
    page.wait_for(ERROR, "not valid")
    page.find("[href='#practise']").click()  # the right key comes in the other mode
    page.wait_for("#practice-error", "not valid")
    page.find("#key").send_keys(Keys.BACKSPACE * 9, key, Keys.ENTER)
    page.wait_for("#truth", "°")
    page.find("[href='#analyse']").click()
    page.wait_for(ERROR, "is not an MP4")
    assert not page.texts("#key-form")

    page.drop(files / "head.png")
    measured = page.wait_for(".readout", "HC")
    page.drop(files / "head.png")
    page.wait_for(".withheld", "no scale")
    assert page.value("pixel_size_mm") == ""
    page.button("Use its pixel size, 0,4 mm").click()
    assert page.wait_for(".readout", "HC") == measured

    server.kill()
    page.button("Analyse").click()
    page.wait_for(ERROR, "cannot be reached")
    assert page.texts("#result *") == []


def test_an_upload_shows_its_share_and_a_second_file_takes_the_first_ones_place(page, server, files, tmp_path):
    large = tmp_path / "large.png"
    large.write_bytes((files / "head.png").read_bytes() + bytes(24 * 2**20))
    with relay(server.http.base_url.port, hold_after=2**18) as link:
        page.open(f"http://{link.address}", PHONE)
        page.choose(large)
        until(lambda: re.match(r"Sending [1-9]\d?%", "".join(page.texts("#working"))))
        assert page.in_view("#working")
        page.choose(files / "femur.png")
        link.released.set()
        page.wait_for(".caption", "Femur")
        assert listed(page) == ["Clip: femur.png"]

        link.released.clear()
        page.fill("pixel_size_mm", "0.8")
        page.choose(files / "a.csv")
        page.choose(large)
        page.wait_for("#working", "Sending")
        assert page.texts("#result *") == []
        page.button("Cancel").click()
        page.wait_for("#notice", "Press Analyse")
        assert page.texts("#working, #result *") == []

        # What was given for the cancelled clip does not pass to the next.
        link.released.set()
        (tmp_path / "head.dcm").write_bytes(exams.scaled_dicom("head"))
        page.choose(tmp_path / "head.dcm")
        assert float(page.wait_for(".lengths .figure").split()[0]) == pytest.approx(196, rel=0.05)
        assert (listed(page), page.value("pixel_size_mm")) == (["Clip: head.dcm"], "")


@only_in("chromium")
def test_a_file_is_judged_as_what_it_shows_unless_a_target_is_chosen(home, files):
    home.fill("pixel_size_mm", "0.4")
    home.drop(files / "abdomen.png")
    home.wait_for(".readout", "AC")
    assert "Skill, for the abdomen" in home.texts(".summary h2")
    assert float(home.wait_for(".gauge .figure")) > 0.5
    home.wait_for(".summary", "Make an exam of it")
    home.select("[name=target]", "Head")
    home.button("Analyse").click()
    home.wait_for(".summary", "It shows the abdomen")


@only_in("firefox")
def test_an_imu_log_that_ends_early_is_given_as_the_reason_for_no_advice(home, tmp_path):
    scan = scans.approach(seconds=4, start=(24, 0, -10))
    rows = scan.imu_csv().splitlines()
    (tmp_path / "scan.dcm").write_bytes(dicom(scan.frames, FrameTime="166.667"))
    (tmp_path / "short.csv").write_bytes(b"\n".join(rows[: len(rows) // 8]))
    home.drop(tmp_path / "scan.dcm", tmp_path / "short.csv")
    home.wait_for(".cue")
    home.find(".timeline").send_keys(Keys.HOME, *[Keys.RIGHT] * 6)  # the log has ended, and the plane is still far
    home.wait_for(".cue", "the IMU log does not cover this moment")


def test_a_log_dropped_after_a_result_waits_for_its_clip_and_leaves_with_it(home, files):
    home.drop(files / "head.png", files / "b.csv")
    home.wait_for(".still")
    home.drop(files / "a.csv")
    home.wait_for("#notice", "or drop another clip")
    assert home.texts("#working, #result *") == []

    home.drop(files / "scan.dcm")
    home.wait_for(".cue", "Warming up")  # with no log it would be "No advice"
    assert listed(home) == ["Clip: scan.dcm", "imu: a.csv"]
    home.drop(files / "head.png")
    home.wait_for(".still")
    assert listed(home) == ["Clip: head.png"]

    home.fill("pixel_size_mm", "0.5")
    assert home.texts("#result *") == []


def test_a_wrong_setting_is_explained_at_its_field(home, files):
    home.drop(files / "letter.pdf")
    home.wait_for(ERROR, "is not an MP4")
    for name, text, message in [
        ("mounting", "abc", "four numbers, w,x,y,z"),
        ("mounting", "1,1,1,1", "unit length"),
        ("frame_rate", "0", "from 0.5 to 1000 Hz"),
        ("imu_offset_s", "1,000.5", "number of seconds"),
    ]:
        home.run("document.querySelector('details').open = true")
        home.fill(name, text)
        home.run("document.querySelector('details').open = false")
        home.find("#start").send_keys(" ")
        home.wait_for(ERROR, message)
        assert home.run("return [document.activeElement.name, document.activeElement.ariaInvalid]") == [name, "true"]
        home.fill(name, "")


def test_a_result_too_long_for_a_string_is_taken_as_a_blob(home, files):
    home.run(
        """const { send } = XMLHttpRequest.prototype;
        window.kinds = [];
        XMLHttpRequest.prototype.send = function (body) {
            kinds.push(this.responseType);
            this.onreadystatechange = () => this.dispatchEvent(new ProgressEvent("progress", { loaded: 2 ** 29 }));
            send.call(this, body);
        };"""
    )
    home.drop(files / "head.png")
    home.wait_for(".still .caption", "Brain")
    assert home.run("return kinds") == ["text", "blob"]


def test_only_what_was_chosen_is_sent_and_no_file_name(home, files):
    home.run(
        """const { send } = XMLHttpRequest.prototype;
        window.sent = [];
        XMLHttpRequest.prototype.send = function (body) {
            sent.push(Object.fromEntries([...body].map(([name, value]) => [name, value.name ?? value])));
            send.call(this, body);
        };"""
    )
    home.drop(files / "letter.pdf")
    home.wait_for(ERROR)
    home.find("summary").click()
    home.find("[name=flipped]").click()
    home.find("[name=upside_down]").send_keys(" ")
    home.find("[name=imu_convention]").send_keys("World")
    home.fill("mounting", "0 1 0 0" + Keys.ENTER)
    plain, chosen = until(lambda: home.run("return sent.length === 2 && sent"))
    assert plain == {"clip": "clip", "target": "head", "previews": "true"}
    more = {"flipped": "true", "upside_down": "true", "imu_convention": "world_to_sensor", "mounting": "0,1,0,0"}
    assert chosen == plain | more
