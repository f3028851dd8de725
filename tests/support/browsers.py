"""Chromium and Firefox behind one small interface. Neither can look up a name, so neither can call another host."""

import json
import os
import time
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select
from tests.support import servers

BROWSERS = ("chromium", "firefox")
DESKTOP = (1280, 800)
PHONE = (375, 667)

_SAVED = (".json", ".csv", ".html", ".dcm")
_OFFLINE_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
_LEAN_FIREFOX = {"dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False, "ui.prefersReducedMotion": 1}
# Runs before the page's own scripts.
_WATCH = """() => {
    window.faults = [];
    addEventListener("error", (event) => faults.push(event.message));
    addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
    addEventListener("securitypolicyviolation", (event) => faults.push(`${event.violatedDirective} was broken`));
}"""


@contextmanager
def browser(name, folder):
    downloads = folder / "downloads"
    downloads.mkdir()
    # Given both programs' paths, Selenium does not start its manager, which would download them. This makes sure.
    with mock.patch.dict(os.environ, SE_OFFLINE="true", SE_AVOID_STATS="true"):
        driver = {"chromium": _chromium, "firefox": _firefox}[name](downloads)
    try:
        driver.script.add_preload_script(function_declaration=_WATCH)
        yield Page(driver, downloads)
    finally:
        driver.quit()


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = servers.tool("chromium")
    options.enable_bidi = True
    for argument in ("--headless", "--no-sandbox", "--disable-gpu", *servers.OFFLINE_BROWSER):
        options.add_argument(argument)
    preferences = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(servers.tool("chromedriver")))


def _firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = servers.tool("firefox-esr")
    options.enable_bidi = True
    options.add_argument("--headless")
    saving = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
    }
    for preference in (_OFFLINE_FIREFOX | _LEAN_FIREFOX | saving).items():
        options.set_preference(*preference)
    return webdriver.Firefox(options, webdriver.FirefoxService(servers.tool("geckodriver")))


def only_in(name):
    """Runs a test in one browser, where it checks the page's logic and nothing in which browsers differ."""
    return pytest.mark.parametrize("page", [name], indirect=True)


def until(condition, seconds=60):
    """Returns the condition's value, once it is true."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(StaleElementReferenceException):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError


class Page:
    def __init__(self, driver, downloads):
        self.driver = driver
        self.run = driver.execute_script
        self._downloads = downloads
        self._size = None

    def open(self, url, size=DESKTOP):
        self.resize(size)
        self.driver.get(str(url))

    def resize(self, size):
        if size != self._size:
            viewport = dict(zip(("width", "height"), size, strict=True))
            self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self._size = size

    def leave(self):
        """No script may have failed or broken the page's policy, and the page may not scroll sideways."""
        faults, overflow = self.run(
            "const root = document.documentElement; return [window.faults, root.scrollWidth - root.clientWidth]"
        )
        self.driver.get("about:blank")
        assert not faults
        assert overflow <= 0

    def evaluate(self, expression):
        """Unlike `run` in Firefox, it sees the constants of the page's scripts."""
        target = {"context": self.driver.current_window_handle}
        reply = self.driver.script.evaluate(f"JSON.stringify({expression})", target, await_promise=False)
        return json.loads(reply["result"]["value"])

    def find(self, selector):
        return until(lambda: self.run("return document.querySelector(arguments[0])", selector))

    def texts(self, selector):
        """Returns the text of each match that is on show."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(f"{script}.map(e => e.innerText)", selector)

    def wait_for(self, selector, text=""):
        try:
            return until(lambda: next((each for each in self.texts(selector) if each and text in each), None))
        except TimeoutError:
            raise AssertionError(f"No {text!r} in {selector}. The page says: {self.texts('body')}") from None

    def button(self, name):
        """Returns a button, wholly in view. Firefox's driver would miss one that shows only its edge."""
        script = """const found = [...document.querySelectorAll("button")]
            .find(e => e.checkVisibility() && (e.ariaLabel ?? e.innerText).startsWith(arguments[0]));
            found?.scrollIntoView({ block: "nearest" });
            return found;"""
        return until(lambda: self.run(script, name))

    def value(self, name):
        return self.find(f"[name={name}]").get_property("value")

    def fill(self, name, text):
        field = self.find(f"[name={name}]")
        field.send_keys(webdriver.Keys.BACKSPACE * len(self.value(name)) + text)

    def press(self, *keys):
        """Presses keys wherever the focus is."""
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def drag(self, selector, pointer, *shares):
        """Presses at the first share of the element's width, and moves through the others."""
        width = self.find(selector).size["width"]
        self.trace(selector, pointer, *[((share - 0.5) * width, 0) for share in shares])

    def trace(self, selector, pointer, *offsets):
        """Presses at the first offset from the element's centre, moves through any others, and lets go."""
        script = """const target = document.querySelector(arguments[0]);
            target.scrollIntoView({ block: "nearest" });
            const { x, y, width, height } = target.getBoundingClientRect();
            return [x + width / 2, y + height / 2];"""
        x, y = self.run(script, selector)
        first, *others = [(round(x) + round(right), round(y) + round(down)) for right, down in offsets]
        actions = ActionBuilder(self.driver, mouse=PointerInput(pointer, pointer), duration=30)
        actions.pointer_action.move_to_location(*first).pointer_down()
        for place in others:
            actions.pointer_action.move_to_location(*place)
        actions.pointer_action.pointer_up()
        actions.perform()

    def select(self, selector, title):
        Select(self.find(selector)).select_by_visible_text(title)

    def pick_date(self, name, date):
        """Typing a date depends on the browser's locale, so this does what its calendar does."""
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.run(script, self.find(f"[name={name}]"), date)

    def choose(self, *paths, picker="clip"):
        field = self.find(f"[name={picker}]")
        self.run("arguments[0].value = ''", field)  # as a click on it does; a driver would add to its files
        field.send_keys("\n".join(map(str, paths)))

    def drop(self, *paths):
        script = "new DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true })"
        self._with_transfer(paths, f"document.body.dispatchEvent({script})")

    def _with_transfer(self, paths, script, *arguments):
        """A driver cannot drag from the desktop, so the files come by way of an input of the test's own."""
        field = self.run(
            "return document.body.appendChild(Object.assign(document.createElement('input'), arguments[0]))",
            {"type": "file", "multiple": True},
        )
        field.send_keys("\n".join(map(str, paths)))
        prelude = """const dataTransfer = new DataTransfer();
            for (const file of arguments[0].files) dataTransfer.items.add(file);
            arguments[0].remove();"""
        self.run(prelude + script, field, *arguments)

    def give_folder(self, folder):
        """Dropped in Chromium. Firefox's driver takes no folder, so the picker gets its files and their paths."""
        if self.driver.name == "firefox":
            paths = [path for path in folder.rglob("*") if path.is_file()]
            script = """const picker = document.querySelector("[webkitdirectory]");
                picker.files = dataTransfer.files;
                arguments[1].forEach((value, index) => {
                    Object.defineProperty(picker.files[index], "webkitRelativePath", { value });
                });
                picker.dispatchEvent(new Event("change"));"""
            self._with_transfer(paths, script, [path.relative_to(folder.parent).as_posix() for path in paths])
            return
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.driver.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})

    def download(self, button):
        """Returns the text of the file that a button saves, or its bytes if it is DICOM."""
        self.button(button).click()

        def finished():
            files = list(self._downloads.iterdir())
            is_whole = len(files) == 1 and files[0].suffix in _SAVED and files[0].stat().st_size
            return files[0] if is_whole else None

        path = until(finished)
        content = path.read_bytes()
        path.unlink()
        return content if path.suffix == ".dcm" else content.decode()

    def in_view(self, *selectors):
        """Returns whether each is wholly on the screen."""
        return self.run(
            """return [...arguments].every((selector) => {
                const { top, bottom, left, right, height } = document.querySelector(selector).getBoundingClientRect();
                return height > 0 && top > -1 && left > -1 && bottom < innerHeight + 1 && right < innerWidth + 1;
            })""",
            *selectors,
        )

    def pixels(self, selector, colour=None):
        """How many of a canvas's pixels are close to a colour or, with none given, are drawn at all."""
        return self.run(
            """const [canvas, colour] = [document.querySelector(arguments[0]), arguments[1]];
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let at = 0; at < data.length; at += 4) {
                count += data[at + 3] > 0 && (colour ?? []).every((level, i) => Math.abs(data[at + i] - level) < 20);
            }
            return count;""",
            selector,
            colour,
        )
