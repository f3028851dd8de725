"""Steering the virtual probe."""

import json
from typing import get_args

import psutil
import pytest
from selenium.webdriver import ActionChains, Keys
from tests.support.browsers import PHONE, only_in, until

from sonoguide.messages import Cue, Probe, ProbeStatus
from sonoguide.releases.repository import read_release, shipped_repository
from sonoguide.reports.wording import advice, shown_distance_deg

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


def never_go_stale(page):
    """A busy machine must not count as a lost signal, which drops the turns."""
    page.run(
        "const wait = setTimeout; window.setTimeout = (run, ms) => wait(run, ms === arguments[0] ? 6e4 : ms)",
        page.evaluate("STALE_AFTER_MS"),
    )


def turned(page):
    """The direction of each turn since the last call."""
    count = page.run("return turns.length")
    turns = until(lambda: page.run("return turns.length > arguments[0] && turns.splice(0)", count))
    totals = {axis: sum(turn.get(axis, 0) for turn in turns) for axis in ("tilt", "rock", "twist")}
    return {axis: 1 if total > 0 else -1 for axis, total in totals.items() if total}


def test_keys_buttons_and_touch_steer_and_the_target_list_does_not(page, server):
    page.open(f"{server.http.base_url}#practise", PHONE)
    never_go_stale(page)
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
    page.find("#practice-imu").click()
    page.find("#restart").click()
    page.wait_for("#practice-stage .cue", "Exploring")
    record_turns(page)
    page.press(Keys.ARROW_UP)
    until(lambda: page.run("return turns.some((turn) => turn.tilt > 0 && turn.imu === false)"))


@pytest.mark.parametrize("by", ["key", "pointer"])
def test_a_lost_person_is_told_and_gets_back(page, server, by):
    page.open(f"{server.http.base_url}#practise", PHONE)
    never_go_stale(page)
    page.wait_for("#practice-stage .cue")
    ActionChains(page.driver).key_down(Keys.ARROW_UP).perform()
    try:
        page.wait_for("#lost", "The head has gone from view")
    finally:
        ActionChains(page.driver).key_up(Keys.ARROW_UP).perform()
    assert page.texts("#truth, #practice-findings li") == []
    assert page.in_view(PICTURE, "#lost", "#back")

    if by == "key":
        page.press("b")
    else:
        page.button("⌂").click()
    assert 14 < float(page.wait_for("#truth", "°")[:-1]) < 26
    page.wait_for("#practice-stage .cue:not([data-kind=none])")
    assert not any(page.texts("#lost"))


@only_in("chromium")
def test_only_the_releases_targets_are_offered(home):
    targets = read_release(shipped_repository(), None).contract.targets
    for choices in ("#practice-target", "[name=target]"):
        values = home.run("return [...arguments[0].options].map((option) => option.value)", home.find(choices))
        assert tuple(filter(None, values)) == targets


@only_in("chromium")
def test_the_stage_words_a_cue_as_the_terminal_does(home):
    def shown(probe):
        step = {"plane": {"label": "femur"}, "skill": {"score": None}, "probe": probe.model_dump(), "gaze": {}}
        texts = "[stage.cue.textContent, stage.caption.textContent]"
        return home.evaluate(f"((stage) => (stage.show({json.dumps({'step': step})}), {texts}))(new Stage())")

    tilt = Cue(manoeuvre="tilt", direction="towards", degrees=18, confidence=0.6)
    for cue in (None, tilt, tilt.model_copy(update={"explores": True}), Cue(manoeuvre="hold", degrees=0)):
        for distance_deg in (None, 0, 17):
            probe = Probe(status="ok", cue=cue, distance_deg=distance_deg)
            words, caption = shown(probe)
            assert ("Exploring" in words) == ("exploring" in advice(probe))
            assert ("° off" in caption) == (shown_distance_deg(probe) is not None)
    assert "Flip it" in shown(Probe(status="mirrored"))[0]
    assert all(shown(Probe(status=status))[0] != "No advice" for status in get_args(ProbeStatus))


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
