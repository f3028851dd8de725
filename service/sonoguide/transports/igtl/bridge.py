"""Steps a session with a source's newest image, and clears the peer's screen whenever its answer is out of date."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import NamedTuple

from cachetools import TTLCache

from sonoguide.errors import Unauthenticated, public_error
from sonoguide.messages import Packet, Probe, Step
from sonoguide.transports.igtl.answers import Answer
from sonoguide.transports.igtl.feed import Feed
from sonoguide.transports.igtl.incoming import Image, Received, now_us
from sonoguide.transports.igtl.link import Address, Link
from sonoguide.transports.igtl.packets import Packets
from sonoguide.transports.igtl.tracking import Placement, Rig

Stepper = Callable[[Packet], Awaitable[Step]]
SessionOpener = Callable[[], AbstractAsyncContextManager[Stepper]]

NO_SCALE = "The source gives no scale that can be trusted, so lengths need a ruler on screen. Give `pixel_size_mm`."

_RETRY_SECONDS = 0.5
_WATCH_SECONDS = 0.05
_QUIET_SECONDS = 10  # a note is said again only once it has been away for so long


class Console(NamedTuple):
    """The functions that word a cue, and that print steps and notes for the person who runs the bridge."""

    advice: Callable[[Probe], str]
    show: Callable[[Step], None]
    say: Callable[[str], None]
    reword: Callable[[str], str] = str  # puts the names of options in a note into the terms of the interface


class Timeouts(NamedTuple):
    """How long the bridge waits for a pose or a silent server, and how long an answer stays valid."""

    pose_seconds: float = 0.1  # how long an image waits for its TRANSFORM
    live_seconds: float = 1  # how long after an image came its answer may be shown
    silence_seconds: float = 3  # how long a server that has been sending may be silent


class _Scan(NamedTuple):
    origin: tuple[Feed, str, str]  # the connection, and the devices that give the images and the poses
    step: Stepper
    packets: Packets


class Bridge:
    """Answers a source's images. The answers go to `display` if there is one, and otherwise back to the source."""

    def __init__(
        self,
        source: Address,
        display: Address | None,
        rig: Rig,
        open_session: SessionOpener,
        console: Console,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._rig = rig
        self._open_session = open_session
        self._console = console
        self._timeouts = timeouts or Timeouts()
        self._source = Link("source", source, self._say, self._timeouts.silence_seconds)
        self._display = Link("display", display, self._say, self._timeouts.silence_seconds) if display else self._source
        self._feed = Feed(rig)
        self._arrived = asyncio.Event()
        self._session = AsyncExitStack()
        self._scan: _Scan | None = None
        self._failure: str | None = None
        self._latest_image_us: int | None = None
        self._blank_at_us = 0
        self._said: TTLCache[str, bool] = TTLCache(256, _QUIET_SECONDS)

    async def run(self) -> None:
        """Runs until it is cancelled, or until the server refuses the API key."""
        jobs = [self._source.run(self._connected, self._received), self._follow(), self._blank_when_stale()]
        if self._display is not self._source:
            jobs.append(self._display.run(self._blank, lambda _: None))
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            self._display.send(Answer.withheld("Sonoguide has stopped").pack())
            await asyncio.wait(tasks)
            await self._display.close()
            await self._source.close()
            await self._end_scan()

    def _connected(self) -> None:
        self._feed = Feed(self._rig)
        self._latest_image_us = None
        self._blank()

    def _received(self, message: Received) -> None:
        self._feed.add(message)
        self._arrived.set()

    async def _follow(self) -> None:
        while True:
            await self._until(lambda: self._feed.newest is not None)
            try:
                await self._step(self._feed)
            except (Unauthenticated, BrokenPipeError):  # the second is the console's
                raise
            except Exception as error:
                self._failure = f"The service made no step: {public_error(error).message}"
                self._say(self._failure)
                self._blank()
                await self._end_scan()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _step(self, feed: Feed) -> None:
        image = feed.newest
        assert image is not None
        feed.newest = None
        self._latest_image_us = image.arrival_us
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeouts.pose_seconds):
                await self._until(lambda: feed.tracking.is_ready_for(image))
        placement = feed.tracking.place(image)
        if given := self._rig.pixel_size_mm:
            placement = placement._replace(spacing=(given, given))
        scan = await self._scan_of((feed, image.name, placement.device), image)
        step = await scan.step(await asyncio.to_thread(scan.packets.build, image, placement.pose, placement.spacing))
        self._failure = None
        step = _as_placed(step, placement)
        if step.probe is None:  # it fell between steps
            return
        self._console.show(step)
        if feed is self._feed and self._is_live(image.arrival_us):
            self._send(
                Answer.from_step(step, self._console.advice(step.probe), placement.pose, image.stamp), image.arrival_us
            )

    async def _scan_of(self, origin: tuple[Feed, str, str], image: Image) -> _Scan:
        """Returns the session. Another connection or device may have another patient, so it starts a new one."""
        if self._scan is None or self._scan.origin != origin:
            await self._end_scan()
            self._scan = _Scan(origin, await self._session.enter_async_context(self._open_session()), Packets(image))
        return self._scan

    async def _end_scan(self) -> None:
        self._scan = None
        await self._session.aclose()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._arrived.clear()
            await self._arrived.wait()

    async def _blank_when_stale(self) -> None:
        while True:
            if now_us() >= self._blank_at_us:
                self._blank()
            await asyncio.sleep(_WATCH_SECONDS)

    def _blank(self) -> None:
        answer = Answer.withheld("no images")
        if self._feed.newest is not None or self._is_live(self._latest_image_us):
            answer = Answer.withheld("waiting for the service", [self._failure] if self._failure else [])
        self._send(answer, now_us())

    def _is_live(self, arrival_us: int | None) -> bool:
        return arrival_us is not None and now_us() - arrival_us < self._timeouts.live_seconds * 1e6

    def _send(self, answer: Answer, since_us: int) -> None:
        answer = answer._replace(notes=list(map(self._console.reword, [*answer.notes, *self._feed.notes])))
        self._display.send(answer.pack())
        self._blank_at_us = since_us + round(self._timeouts.live_seconds * 1e6)
        for note in answer.notes:
            self._say(note)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._console.say(text)
        self._said[text] = True


def _as_placed(step: Step, placement: Placement) -> Step:
    """Adds the notes on pose and scale, and removes the cue if the pose is lost: the probe may be anywhere."""
    probe = step.probe
    if placement.pose is None and probe is not None and probe.cue is not None:
        probe = Probe(status="no_imu", distance_deg=probe.distance_deg)
    has_scale = placement.spacing or (step.landmarks and step.landmarks.pixel_size_mm)
    notes = [*step.notes, placement.why_no_pose, None if has_scale else NO_SCALE]
    return step.model_copy(update={"probe": probe, "notes": list(filter(None, notes))})
