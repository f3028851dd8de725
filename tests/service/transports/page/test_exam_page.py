"""Several files make an exam, which a person reviews, corrects and signs off."""

import io
import json
import math
import shutil
import zipfile

import pydicom
import pytest
from selenium.webdriver import Keys
from tests.support import exams
from tests.support.browsers import PHONE, only_in, until
from tests.support.medical_files import dicom

from sonoguide.imaging.frames import encode_png
from sonoguide.simulation.phantom import FRAME_SIZE

pytestmark = pytest.mark.slow

TARGETS = ("head", "abdomen", "femur")
PICTURE = ".surface canvas"


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A folder with one fetus's DICOM stills, a smaller twin's in the same study, and a zip of two studies."""
    folder = tmp_path_factory.mktemp("study")
    with zipfile.ZipFile(folder / "two.zip", "w") as archive:
        for target in TARGETS:
            (folder / f"{target}.dcm").write_bytes(exams.scaled_dicom(target, StudyDate="20250331"))
            (folder / f"twin-{target}.dcm").write_bytes(exams.scaled_dicom(target, scale=0.8, StudyDate="20250331"))
            archive.write(folder / f"{target}.dcm", f"a/{target}")
        archive.writestr("b/femur", exams.scaled_dicom("femur", study="1.2.840.2", scale=1.5))
    return folder


def settle(page):
    """Waits until the result on show is that of the inputs, and its picture is drawn."""
    ready = "return document.querySelector('#review[aria-busy=false]:not([hidden]) .blank[hidden]')"
    until(lambda: page.texts("#upload-error") or page.run(ready))
    assert not page.texts("#upload-error")


def lengths(page):
    """Returns the findings' lengths, by name."""
    settle(page)
    names = page.texts(".biometry .link")
    figures = [float(text.split()[0]) for text in page.texts(".biometry b") if text.endswith("mm")]
    return dict(zip(names, figures, strict=True))


def open_file(page, number):
    page.find(f".thumbnail:nth-child({number})").click()
    settle(page)


def handles(page):
    script = "return [...document.querySelectorAll('.handle:not([hidden])')].map((each) => each.style)"
    return page.run(f"{script}.map(({{ left, top }}) => [parseFloat(left), parseFloat(top)])")


def asks_before_closing(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_a_folder_is_an_exam_that_is_signed_off_and_handed_over(home, server, study, files, tmp_path):
    folder = tmp_path / "Jane Doe"
    (folder / "more").mkdir(parents=True)
    long_name = "<b>A very long name that an export gave to every one of the files in this study, number "
    names = {f"{long_name}2": "femur.dcm", f"{long_name}10": "head.dcm", "more/IM1": "abdomen.dcm"}
    for name, source in names.items():
        shutil.copy(study / source, folder / name)
    shutil.copy(files / "notes.txt", folder / "IM0.txt")
    shutil.copy(files / "letter.pdf", folder / ".DS_Store")
    home.fill("weeks", "26")
    home.fill("days", "7")
    home.give_folder(folder)
    home.wait_for("#upload-error", "from 0 to 6")
    home.fill("days", "4" + Keys.ENTER)

    assert lengths(home)["HC"] == pytest.approx(196, rel=0.05)
    assert home.texts(".thumbnail .name") == list(names)
    assert home.texts("#files .name") == ["IM0.txt"]
    assert [text.split()[0] for text in home.texts(".thumbnail b")] == ["Femur", "Brain", "Abdomen"]
    assert all(text.endswith("from the file") for text in home.texts(".thumbnail .scale"))
    expected = server.http.post(
        "/v1/exams",
        files=[("clip", (study / name).read_bytes()) for name in names.values()],
        data={"age": "26w4d", "previews": True},
        headers={"accept": "application/x-ndjson"},
    )
    expected = json.loads(expected.text.splitlines()[-1])
    assert home.texts(".flag") == [flag["text"] for flag in expected["exam"]["flags"]] != []
    assert f"{expected['exam']['weight_low_g']:.0f} to {expected['exam']['weight_high_g']:.0f} g" in home.wait_for(
        ".headline"
    )
    assert home.run("return document.querySelector('#charts').shadowRoot.querySelectorAll('svg').length") >= 5
    assert json.loads(home.download("Download JSON")) == expected["exam"]
    assert home.download("Download HTML") == expected["html"]
    assert home.download("Download CSV") == expected["csv"]
    assert pydicom.dcmread(io.BytesIO(home.download("Download DICOM"))).Modality == "SR"

    home.find("#signer").send_keys("<i>A. Reviewer", Keys.ENTER)
    home.wait_for("#signed", "Signed off by <i>A. Reviewer")
    assert "&lt;i&gt;A. Reviewer" in home.download("Download HTML")

    # A change withdraws the signature. The last period is counted to the study's own date.
    home.fill("days", "")
    home.fill("weeks", "")
    home.pick_date("lmp", "2024-10-28")
    home.wait_for(".headline", "22 w 0 d, by the last period")
    settle(home)
    assert home.texts(".flag, #signed") == []
    assert home.texts("#sign-again")

    # The page's rules for paper are applied to the screen.
    home.run(
        """window.print = () => [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules])
            .filter((rule) => rule.media?.mediaText === "print").forEach((rule) => rule.media.appendMedium("screen"))"""
    )
    home.button("Print").click()
    assert home.texts("header, form, button, #notice, footer, .name") == []
    printed = home.run("return document.querySelector('#paper').shadowRoot.querySelector('article').innerText")
    assert "22 w 0 d" in printed
    assert "Reviewer" not in printed


def test_calipers_move_by_mouse_and_keyboard_and_every_change_can_be_undone(home, server, study):
    home.drop(*(study / f"{target}.dcm" for target in TARGETS))
    found = lengths(home)
    home.button("FL").click()
    home.wait_for("#reading", "FL")
    settle(home)
    before = handles(home)
    outwards = math.copysign(40, before[0][0] - before[1][0])
    home.trace(".handle", "mouse", (0, 0), (outwards / 2, 0), (outwards, 0))
    after = handles(home)
    assert after[0] == pytest.approx([before[0][0] + outwards, before[0][1]], abs=1)
    longer = found | {"FL": pytest.approx(found["FL"] * math.dist(*after) / math.dist(*before), abs=0.15)}
    assert lengths(home) == longer
    assert len(home.texts(".biometry .mark")) == len(home.texts(".thumbnail .changed")) == 1

    # The head's ellipse gives three lengths. One of its axes grows, and the other stays.
    home.button("HC").click()
    home.wait_for("#reading", "HC")
    settle(home)
    lowest = max(range(4), key=lambda index: handles(home)[index][1])
    home.find(f".handle:nth-of-type({lowest + 1})").send_keys(Keys.SHIFT, Keys.ARROW_DOWN, Keys.ARROW_DOWN)
    reading = home.texts("#reading b")
    wider = lengths(home)
    assert [float(text.split()[0]) for text in reading] == pytest.approx(
        [wider[n] for n in ("HC", "BPD", "OFD")], abs=0.11
    )
    assert wider["BPD"] > found["BPD"] + 1
    assert wider["OFD"] == pytest.approx(found["OFD"], abs=0.11)

    # The downloaded corrections give the same exam through the API.
    assert asks_before_closing(home)
    again = server.http.post(
        "/v1/exams",
        files=[("clip", (study / f"{target}.dcm").read_bytes()) for target in sorted(TARGETS)],
        data={"corrections": home.download("Download corrections")},
    )
    assert {name.upper(): mm for name, mm in exams.lengths(again.json()).items()} == pytest.approx(wider, abs=0.051)
    assert not asks_before_closing(home)

    # A correction stays with its file when an earlier file is removed.
    open_file(home, 1)
    home.button("Exclude").click()
    assert lengths(home).keys() == found.keys() - {"AC"}
    home.button("Remove this file").click()
    assert lengths(home) == {name: mm for name, mm in wider.items() if name != "AC"}
    for _ in range(3):
        home.button("Undo").click()
    assert lengths(home) == longer
    home.find("#undo").send_keys(Keys.CONTROL, "z")
    assert lengths(home) == found
    assert home.texts(".mark, .changed") == []
    home.button("Redo").click()
    assert lengths(home) == longer


def test_on_a_phone_a_still_gets_a_scale_a_plane_and_calipers_by_touch(page, server, files, study):
    page.open(server.http.base_url, PHONE)
    page.drop(files / "femur.png")
    page.wait_for(".still")
    page.button("Make an exam of it").click()
    assert lengths(page) == {}
    assert page.texts(".thumbnail .scale") == ["No scale"]
    assert page.in_view(PICTURE)

    def set_scale(cm):
        """Taps two marks 150 pixels apart on the screen, and returns the pixel size that they should give."""
        page.button("Set scale").click()
        settle(page)
        for down in (-75, 75):
            page.trace(PICTURE, "touch", (100, down))
        page.press(str(cm), Keys.ENTER)
        size = page.find(PICTURE).size
        return 10 * cm / 150 * min(size["width"] / FRAME_SIZE.width, size["height"] / FRAME_SIZE.height)

    def pixel_sizes():
        settle(page)
        return [file["pixel_size_mm"] for file in json.loads(page.download("Download JSON"))["files"]]

    size = set_scale(5)
    assert pixel_sizes() == [pytest.approx(size, rel=0.01)]
    found = lengths(page)["FL"]
    before = handles(page)
    page.trace(".handle", "touch", (0, 0), (10, 0), (20, 0))
    assert lengths(page)["FL"] == pytest.approx(found * math.dist(*handles(page)) / math.dist(*before), abs=0.15)
    assert lengths(page)["FL"] != found

    # Given another plane, it is measured wherever the person puts the calipers: here, on a circle.
    per_pixel = found / math.dist(*before)
    page.select("#plane", "Abdomen")
    assert "FL" not in lengths(page)
    page.button("Place calipers").click()
    for offset in [(-50, 0), (50, 0), (0, 50)]:
        page.trace(PICTURE, "touch", offset)
    assert lengths(page) == {"AC": pytest.approx(math.pi * 100 * per_pixel, rel=0.02)}

    # One more file joins the exam. A browser cannot decode DICOM, so its whole frame comes from the service.
    page.drop(study / "head.dcm")
    page.wait_for("#arrival", "Added 1 file")
    assert {"AC", "HC"} <= lengths(page).keys()
    open_file(page, 2)
    head_size = set_scale(4)
    assert pixel_sizes() == pytest.approx([size, head_size], rel=0.01)


@only_in("chromium")
def test_twins_have_a_result_each_and_a_file_can_change_fetus(home, study):
    home.drop(*study.glob("*.dcm"))
    settle(home)
    assert home.texts(".fetus h2") == ["Fetus A", "Fetus B"]
    assert len(set(home.texts(".headline div:first-child b"))) == 2
    home.select("#fetus", "C")
    settle(home)
    assert home.texts(".fetus h2") == ["Fetus A", "Fetus B", "Fetus C"]


@only_in("chromium")
def test_each_view_of_a_cine_is_corrected_alone_and_calipers_are_placed_by_keyboard(home, tmp_path):
    frames = [exams.still(target, seed=seed) for target in ("head", "femur") for seed in range(8)]
    (tmp_path / "cine.dcm").write_bytes(dicom(frames, FrameTime="166.667"))
    (tmp_path / "blank.png").write_bytes(encode_png(frames[0] * 0))
    home.drop(tmp_path / "cine.dcm", tmp_path / "blank.png")
    assert lengths(home) == {}
    for name, target in (("HC", "head"), ("FL", "femur")):
        home.button(name).click()
        home.button("Set scale").click()
        home.find("#own-pixel-size").send_keys(f"{exams.pixel_size_mm(target):.4f}", Keys.ENTER)
        assert lengths(home)[name] == pytest.approx(exams.LENGTHS_MM[target][1], rel=0.07)
    head = lengths(home)["HC"]
    home.button("Leave out this view").click()
    assert (lengths(home)["HC"], lengths(home).get("FL")) == (head, None)

    # The models find nothing on a blank frame, but a person may.
    open_file(home, 1)
    home.select("#plane", "Femur")
    settle(home)
    home.button("Place calipers").send_keys(Keys.ENTER)
    home.press(Keys.ENTER, Keys.ARROW_RIGHT * 40, Keys.ENTER)
    assert math.dist(*handles(home)) == pytest.approx(40, abs=0.1)
    settle(home)
    (picture,) = json.loads(home.download("Download JSON"))["files"][0]["pictures"]
    assert picture["corrected"] == ["fl"]


@only_in("firefox")
def test_a_zip_of_two_studies_offers_a_choice_and_can_be_taken_back(home, study, files):
    home.drop(files / "letter.pdf", files / "head.png")
    home.wait_for("#notes", "“letter.pdf”")
    home.fill("weeks", "22")
    home.wait_for(".headline", "22 w 0 d, as given")

    home.drop(study / "two.zip")
    home.button("Study 2, 1 file").click()
    assert lengths(home) == {"FL": pytest.approx(1.5 * 37, rel=0.1)}
    assert home.value("weeks") == ""
    home.button("Exclude").click()
    assert lengths(home) == {}
    home.fill("weeks", "30")
    home.wait_for(".headline", "30 w 0 d")
    home.button("Study 1, 3 files").click()
    assert home.value("weeks") == ""  # another study may be another patient's
    assert lengths(home)["FL"] == pytest.approx(37, rel=0.1)
    home.button("All as one exam").click()
    settle(home)
    assert home.texts(".thumbnail .name") == [f"two.zip, image {number}" for number in range(1, 5)]
    assert len(home.texts(".thumbnail.excluded")) == 1

    for _ in range(6):
        home.button("Undo").click()
    settle(home)
    assert (home.texts(".thumbnail .name"), home.value("weeks")) == (["head.png", "letter.pdf"], "22")
    home.drop(files / "femur.png")
    home.button("Start a new scan instead").click()
    home.wait_for(".still .caption", "Femur")
