"""Several files make an exam, which the page shows as the service's own report."""

import json
import shutil

from selenium.webdriver import Keys
from tests.support.browsers import PHONE, until


def report(page, part="innerText"):
    script = f"return document.querySelector('.paper')?.shadowRoot.querySelector('article.exam').{part}"
    return until(lambda: page.run(script))


def test_a_folder_is_an_exam_whose_files_are_numbered_as_in_its_report(home, server, files, tmp_path):
    folder = tmp_path / "Jane Doe"
    (folder / "more").mkdir(parents=True)
    names = {"IM2": "femur.png", "IM10": "head.png", "more/IM1": "abdomen.png"}
    for name, source in (names | {"IM0.txt": "notes.txt", ".DS_Store": "letter.pdf"}).items():
        shutil.copy(files / source, folder / name)
    home.fill("pixel_size_mm", "0.4")
    home.fill("weeks", "23")
    home.fill("days", "7")
    home.give_folder(folder)
    home.wait_for("#upload-error", "from 0 to 6")
    home.fill("days", "4" + Keys.ENTER)

    assert "23 w 4 d" in report(home)
    assert home.texts("#files .name") == [*names, "IM0.txt"]
    assert home.texts("span.role") == ["File 1", "File 2", "File 3"]
    expected = server.http.post(
        "/v1/exams",
        files=[("clip", (files / name).read_bytes()) for name in names.values()],
        data={"pixel_size_mm": 0.4, "age_days": 165, "previews": True},
        headers={"accept": "application/x-ndjson"},
    )
    expected = json.loads(expected.text.splitlines()[-1])
    assert json.loads(home.download("Download JSON")) == expected["exam"]
    assert home.download("Download HTML") == expected["html"]
    assert home.download("Download CSV") == expected["csv"]
    assert home.run("return getComputedStyle(arguments[0]).fill", report(home, "querySelector('.outline')")) == "none"

    # The page's rules for paper, applied to the screen.
    home.run(
        """window.print = () => [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules])
            .filter((rule) => rule.media?.mediaText === "print").forEach((rule) => rule.media.appendMedium("screen"))"""
    )
    home.button("Print").click()
    assert home.texts("header, form, button, #notice, footer") == []
    assert len(home.texts(".paper")) == 1


def test_one_still_becomes_an_exam_that_can_grow_and_shrink(page, server, files):
    page.open(server.http.base_url, PHONE)
    page.drop(files / "femur.png")
    page.wait_for(".summary", "It shows the femur")
    page.button("Make an exam of it").click()
    assert "file 1" in report(page)
    assert page.in_view(".exam-actions")

    page.choose(files / "femur.png", files / "head.png", picker="more")
    until(lambda: "file 2" in report(page))
    assert page.texts("#files .name") == ["femur.png", "head.png"]
    page.button("Remove femur.png").click()
    assert page.texts("span.role, .paper") == ["File 1"]
    page.button("Open it in the player").click()
    page.wait_for(".still .caption", "Brain")
