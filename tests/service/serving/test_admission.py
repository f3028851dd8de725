"""The rules of admission on a made-up clock, and then on a real server."""

import asyncio
import heapq
import random
from collections import Counter
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from itertools import count

import pytest
from tests.support import neighbours, scans, servers

from sonoguide.client import open_scan
from sonoguide.errors import Overloaded, SonoguideError
from sonoguide.messages import Packet
from sonoguide.serving.admission import Admission
from sonoguide.serving.batching import Cost
from sonoguide.telemetry.metrics import Metrics


@dataclass
class Scanner:
    start: float
    cost: float = 0.008
    cpu: float | None = None  # if it is not the whole cost
    landmarks: bool = False
    costly_from: float = float("inf")  # when its steps become eight times as costly, unannounced
    answers: list = field(default_factory=list)  # whether each packet was admitted

    @property
    def was_turned_out(self):
        return True in self.answers and not all(self.answers[self.answers.index(True) :])


class Simulation:
    def __init__(self, slowdown=lambda: 1, threads=2):
        self.threads = threads
        self.slowdown = slowdown
        self.now = 100.0
        self.admission = Admission(threads, Metrics(), lambda: self.now)

    def play(self, scanners, seconds=10):
        """Each sends at 6 Hz, refused or not. Returns the threads' busy share over a second near the end."""
        order = count()
        zero = self.now
        events = [
            (s.start + n / 6, next(order), s, None) for s in scanners for n in range(int(6 * (seconds - s.start)))
        ]
        heapq.heapify(events)
        busy = 0
        while events:
            at, _, scanner, running = heapq.heappop(events)
            self.now = zero + at
            cost = scanner.cost * (8 if at > scanner.costly_from else 1) * self.slowdown()
            if running:
                stack, seat, cost = running
                self.admission.charge(seat, Cost(cost, scanner.cpu or cost), landmarks=scanner.landmarks)
                stack.close()
                busy += cost * (seconds - 1.5 < at <= seconds - 0.5)
                continue
            stack = ExitStack()
            try:
                seat = stack.enter_context(self.admission.seated(str(id(scanner)), landmarks=scanner.landmarks))
                heapq.heappush(events, (at + cost, next(order), scanner, (stack, seat, cost)))
                scanner.answers.append(True)
            except Overloaded:
                scanner.answers.append(False)
        return busy / self.threads


def group(number, start, rng, **options):
    return [Scanner(start + rng.random() / 6, **options) for _ in range(number)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("crowd", [{"number": 90}, {"number": 10, "cost": 0.05, "landmarks": True}])
def test_a_crowd_fills_the_room_that_is_left_and_no_more(seed, crowd):
    rng = random.Random(seed)
    first = group(10, 0, rng)
    later = group(start=3, rng=rng, **crowd)
    assert 0.4 < Simulation().play(first + later) < 0.7
    assert all(all(scanner.answers) for scanner in first)
    assert not any(scanner.was_turned_out for scanner in later)


def test_a_lone_thread_is_filled_further_but_never_past_all_its_time():
    rng = random.Random(0)
    assert 0.7 < Simulation(threads=1).play(group(90, 0, rng, cost=0.003)) < 0.9
    scanners = group(10, 0, rng, cost=0.003, costly_from=3) + group(20, 0, rng, cost=0.003)
    assert 0.7 < Simulation(threads=1).play(scanners) <= 1


def test_more_room_is_kept_while_clips_are_about():
    simulation = Simulation()
    simulation.admission.rest_after(0.01)
    assert 0.2 < simulation.play(group(90, 0, random.Random(0)), seconds=8) < 0.36
    assert simulation.play(group(90, 3, random.Random(0))) > 0.5


@pytest.mark.parametrize("seed", range(5))
def test_scans_that_turn_costly_make_way_for_those_that_did_not(seed):
    rng = random.Random(seed)
    greedy = group(10, 0, rng, costly_from=3)
    modest = group(10, 1, rng)
    assert Simulation().play(greedy + modest) < 0.9
    assert all(all(scanner.answers) for scanner in modest)


@pytest.mark.parametrize("cost", [0.002, 0.02, 0.3])
@pytest.mark.parametrize("steps", [1, 5, 200])
def test_a_lone_client_is_never_refused_however_fast_it_sends_or_slow_the_machine_is(cost, steps):
    simulation = Simulation()
    for session in range(1000 // steps):
        simulation.admission.check_room()
        for _ in range(steps):
            with simulation.admission.seated(str(session), landmarks=session % 2 == 1) as seat:
                simulation.now += cost
                simulation.admission.charge(seat, Cost(cost, cost))


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_and_erratic_machine_still_takes_eight_scans(seed):
    rng = random.Random(seed)
    simulation = Simulation(lambda: rng.choice([1, 1, 5, 40]))
    for _ in range(100):
        simulation.admission.note_latency(1)
    scanners = [Scanner(5 * rng.random(), cpu=0.008) for _ in range(8)]
    simulation.play(scanners, 20)
    assert all(all(scanner.answers) for scanner in scanners)


def test_when_the_machine_slows_for_good_the_newest_scans_make_way():
    rng = random.Random(0)
    simulation = Simulation(lambda: 3 if simulation.now > 104 else 1)
    older = group(8, 0, rng, cpu=0.008)
    newer = group(14, 1, rng, cpu=0.008)
    simulation.play(older + newer, 3)
    for _ in range(100):
        simulation.admission.note_latency(1)
    assert simulation.play(older + newer) < 0.9
    assert all(all(scanner.answers) for scanner in older)


def test_late_steps_close_the_door_whatever_they_cost():
    simulation = Simulation()
    scanners = group(16, 0, random.Random(0))
    simulation.play(scanners)
    simulation.admission.check_room()
    for _ in range(20):
        simulation.admission.note_latency(0.09)
    with pytest.raises(Overloaded):
        simulation.admission.check_room()


def test_scans_that_the_service_is_too_far_behind_to_hear_still_hold_their_room():
    simulation = Simulation()
    scanners = group(30, 0, random.Random(0))
    simulation.play(scanners, 3)
    admitted = next(scanner for scanner in scanners if all(scanner.answers))
    simulation.now += 5
    with simulation.admission.seated(str(id(admitted))) as seat:
        simulation.admission.note_drop(seat)
    with pytest.raises(Overloaded):
        simulation.admission.check_room()


def test_other_work_slows_as_scans_fill_the_service_and_room_returns_when_they_end():
    rests = []
    for number in (0, 10, 90):
        simulation = Simulation()
        simulation.play(group(number, 0, random.Random(0)))
        rests.append(simulation.admission.rest_after(0.01))
    assert 0 == rests[0] < 0.005 < rests[1] < 0.1 < rests[2]
    simulation.now += 3
    assert simulation.admission.rest_after(0.01) == 0
    simulation.admission.check_room()


def test_a_recording_has_a_live_scanners_claim_and_no_more():
    simulation = Simulation()
    claims = Counter()
    for _ in range(1000):
        with simulation.admission.seated("recording") as seat:
            claims[seat.claim_step()] += 1
            simulation.now += 0.01
    assert 60 <= claims[True] <= 65


SLOW_MODELS = """
import time
from sonoguide.engines.onnx import OnnxEngine
run = OnnxEngine.run
OnnxEngine.run = lambda self, model, inputs: (
    time.sleep(0.015 * len(inputs["frame"]) if model == "combined" else 0) or run(self, model, inputs)
)
"""


async def test_a_real_crowd_is_refused_retryably_and_a_client_finds_another_replica(tmp_path, server):
    packets = [Packet.model_validate(packet) for packet in scans.approach(seconds=3).packets()]
    is_full = asyncio.Event()

    async def scanning(scan, sent):
        for packet in sent:
            await asyncio.gather(scan.step(packet), asyncio.sleep(1 / 6))

    async def newcomer(scan):
        try:
            await scanning(scan, packets[:10])
        except SonoguideError as error:
            is_full.set()
            return error.code, error.retryable

    with servers.service(tmp_path, "--threads", 1, wrapper=neighbours.after(SLOW_MODELS)) as full:
        async with AsyncExitStack() as stack:
            opened = [await stack.enter_async_context(open_scan(full.grpc, retry_seconds=0)) for _ in range(32)]
            patient = await stack.enter_async_context(open_scan(f"{full.grpc},{server.grpc}", retry_seconds=30))
            await asyncio.gather(*(scanning(scan, packets[:8]) for scan in opened[:2]))
            first = asyncio.gather(*(scanning(scan, packets[8:]) for scan in opened[:2]))
            crowd = asyncio.gather(*map(newcomer, opened[2:]))
            await asyncio.wait_for(is_full.wait(), 60)
            opened_before = server.metrics()["sonoguide_sessions_opened_total", "head"]
            refusal, _ = await asyncio.gather(
                asyncio.to_thread(full.http.post, "/v1/sessions"), patient.step(packets[0])
            )
            outcomes = Counter(await crowd)
            await first
        assert set(outcomes) == {None, ("overloaded", True)}
        assert outcomes["overloaded", True] >= 15
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert server.metrics()["sonoguide_sessions_opened_total", "head"] == opened_before + 1
        assert len(full.steps(packet.model_dump(mode="json") for packet in packets[:2])) == 2
