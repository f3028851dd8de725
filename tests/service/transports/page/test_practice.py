"""Steering the virtual probe."""

import psutil
import pytest
from selenium.webdriver import Keys
from tests.support.browsers import PHONE, until

pytestmark = pytest.mark.slow

PICTURE = "#practice-stage canvas"


def record_turns(page):
    page.run(
        """const { send } = WebSocket.prototype;
        window.turns = [];
        WebSocket.prototype.send = function (text) {
            turns.push(JSON.parse(text));
            send.call(this, text);
        };"""
    )


def turned(page):
    """The direction of each turn since the last call."""
    count = page.run("return turns.length")
    turns = until(lambda: page.run("return turns.length > arguments[0] && turns.splice(0)", count))
    totals = {axis: sum(turn.get(axis, 0) for turn in turns) for axis in ("tilt", "rock", "twist")}
    return {axis: 1 if total > 0 else -1 for axis, total in totals.items() if total}


def test_keys_buttons_and_touch_steer_and_the_target_list_does_not(page, server):
    page.open(f"{server.http.base_url}#practise", PHONE)
    # A busy machine must not count as a lost signal, which drops the turns.
    page.run(
        "const wait = setTimeout; window.setTimeout = (run, ms) => wait(run, ms === arguments[0] ? 6e4 : ms)",
        page.evaluate("STALE_AFTER_MS"),
    )
    record_turns(page)
    turned(page)
    page.wait_for("#truth", "°")
    assert page.in_view("#practice-stage .cue", PICTURE, "#truth", "#pad")

    page.find("#practice-help").click()
    page.press(Keys.ARROW_UP, "e")
    assert turned(page) == {"tilt": 1, "twist": 1}
    page.find("[data-axis=rock]").send_keys(" ")
    assert turned(page) == {"rock": -1}
    page.drag(PICTURE, "touch", 0.2, 0.4, 0.6)
    assert turned(page) == {"rock": 1}

    page.find("#practice-target").send_keys(Keys.ARROW_DOWN)
    page.wait_for("#truth", "°")
    page.press(Keys.ARROW_DOWN)
    page.wait_for("#truth", "°")
    assert page.run("return document.activeElement.value") == "femur"
    assert turned(page) == {}


def test_with_the_imu_off_the_cue_asks_and_the_keys_still_steer(page, server):
    page.open(f"{server.http.base_url}#practise")
    page.wait_for("#practice-stage .cue", "Sweep")
    page.find("#practice-imu").click()
    page.wait_for("#practice-stage .cue", "Tilt")
    record_turns(page)
    page.press(Keys.ARROW_UP)
    until(lambda: page.run("return turns.some((turn) => turn.tilt > 0 && turn.imu === false)"))


def test_nothing_looks_live_while_the_service_is_paused_or_stopped(page, keyed):
    def is_blank():
        return page.texts("#practice-stage .cue, #truth") == ["–"] and not page.pixels(PICTURE)

    server, key = keyed
    page.open(f"{server.http.base_url}#practise")
    page.wait_for("#practice-error", "API key")
    page.press(key, Keys.ENTER)
    page.wait_for("#practice-stage .cue")

    process = psutil.Process(server.process.pid)
    process.suspend()
    try:
        page.wait_for(".blank", "waiting for the service")
        until(is_blank)
    finally:
        process.resume()
    until(lambda: page.texts("#practice-stage .cue") and page.pixels(PICTURE))

    server.kill()
    page.wait_for("#practice-error", "out of reach")
    assert is_blank()
