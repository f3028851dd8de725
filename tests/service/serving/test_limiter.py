"""The limiter's control law in a seeded simulation, whose core is full at 70 plain scans, and the byte budget."""

import asyncio
import random
from contextlib import AsyncExitStack

import numpy as np
import pytest
from tests.support.fake_worker import FakeTimeLoop, Scanner, Worker, admitted, cores_used, latencies, p99

from sonoguide import limits
from sonoguide.errors import Overloaded
from sonoguide.serving.limiter import ByteBudget, Limiter
from sonoguide.telemetry.metrics import Metrics

seeds = pytest.mark.parametrize("seed", range(3))


def assert_undisturbed(scanners, since=0):
    assert p99(scanners, since) < 0.1
    assert np.isfinite(latencies(scanners, since)).all()
    assert not any(scanner.turned_out for scanner in scanners)


async def test_scans_with_no_frames_need_no_turn_but_are_refused_under_load():
    limiter = Limiter(Metrics(), max_delay=0.01, clock=lambda: 0)
    async with asyncio.timeout(10), AsyncExitStack() as unanswered:
        for number in range(56):
            await unanswered.enter_async_context(limiter.admitted(str(number), "sensors"))
        limiter.record(1, 1, "sensors")
        with pytest.raises(Overloaded):
            await unanswered.enter_async_context(limiter.admitted("late", "sensors"))


@seeds
def test_a_core_takes_sixty_scans_that_start_within_a_second(seed):
    worker = Worker(seed)
    worker.play(scanners := worker.group(60, 0, spread=1, retry=0.5), 4)
    assert admitted(scanners) == 60
    assert max(scanner.admitted_at for scanner in scanners) < 2.5
    assert_undisturbed(scanners)


@pytest.mark.slow
@seeds
@pytest.mark.parametrize(("spread", "retry"), [(1, 1), (1 / 6, 0.23), (0, 1)])
def test_admitted_scans_keep_their_p99_when_three_times_the_capacity_arrives(seed, spread, retry):
    """Scans that start in the same moment also step in the same moments, so fewer of them fit."""
    worker = Worker(seed)
    worker.play(scanners := worker.group(210, 0, spread, retry=retry), 5)
    assert cores_used(scanners) > 1 / 3 if spread else admitted(scanners) >= 12
    assert_undisturbed(scanners)


@seeds
def test_a_crowd_leaves_room_for_steps_to_cost_a_third_more(seed):
    worker = Worker(seed, speed=lambda now: 1 if now < 3 else 0.75)
    worker.play(scanners := worker.group(210, 0, spread=1), 7)
    assert_undisturbed(scanners)


@seeds
@pytest.mark.parametrize("cores", [1, 2])
def test_a_crowd_with_landmarks_does_not_disturb_the_first_scans(seed, cores):
    worker = Worker(seed, cores)
    first = worker.group(10, 0, spread=1)
    crowd = worker.group(150, 2, spread=1) + worker.group(20, 2, spread=1, heavy_from=0)
    worker.play(first + crowd, 6)
    assert cores_used(first + crowd) > 1 / 3
    assert_undisturbed(first + crowd)


@seeds
def test_a_crowd_of_scans_that_all_search_and_capture_at_the_same_age_beside_bulky_requests(seed):
    """This is the overload run: two cores that also run the senders, and a request that slows them every 2 s."""
    extra_costs = dict.fromkeys(range(5, 11), 0.0022) | dict.fromkeys([30, 32, 34, 38, 39, 42, 45], 0.005)
    worker = Worker(seed, cores=2, speed=lambda now: 0.3 if now % 2 < 0.1 else 0.75)
    scanners = worker.group(10, 0, 1, extra_costs=extra_costs) + worker.group(149, 3, 1, extra_costs=extra_costs)
    scanners += worker.group(21, 3, 1, heavy_from=0, heavy_cost=0.009)
    worker.play(scanners, 22)
    assert admitted(scanners) >= 25
    assert_undisturbed(scanners)


@seeds
def test_a_crowd_cannot_slip_in_with_packets_that_have_no_frame(seed):
    worker = Worker(seed)
    worker.play(scanners := worker.group(210, 1, spread=1, starts_without_frame=True), 5)
    assert cores_used(scanners) > 1 / 3
    assert_undisturbed(scanners)


def test_heavy_scans_that_wait_for_each_other_turn_no_plain_one_out():
    worker = Worker(cores=2)
    plain = worker.group(20, 0, spread=1)
    worker.play(plain + worker.group(2, 2, heavy_from=0, heavy_cost=0.2), 8)
    assert_undisturbed(plain)


@seeds
@pytest.mark.parametrize("stall_seconds", [0.5, 5, 10])
def test_a_stall_turns_nobody_out_and_new_scans_get_in_within_three_seconds(seed, stall_seconds):
    end = 2 + stall_seconds
    worker = Worker(seed, stall=(2, end))
    running = worker.group(25, 0, spread=1) + worker.group(2, 0, heavy_from=0)
    worker.play([*running, late := Scanner(end + 0.05, retry=0.1)], end + 4)
    assert late.admitted_at < end + 3
    assert_undisturbed([*running, late], since=end + 1)


@seeds
def test_scans_of_very_costly_frames_are_turned_away_and_a_small_one_is_not(seed):
    worker = Worker(seed, cores=2)
    small = worker.group(1, 0)
    large = worker.group(12, 1, heavy_from=0, heavy_cost=0.1)
    worker.play(small + large, 12)
    assert 2 <= sum(len(latencies([scanner], 10)) > 6 for scanner in large) <= 4
    assert_undisturbed(small)


@seeds
def test_scans_that_turn_heavy_make_way_for_those_that_did_not(seed):
    worker = Worker(seed)
    greedy = worker.group(20, 0, heavy_from=3)
    modest = worker.group(15, 1)
    worker.play(greedy + modest, 10)
    assert_undisturbed(modest)
    assert np.isfinite(latencies(greedy, 8)).all()
    assert sum(scanner.turned_out for scanner in greedy) >= 10


@seeds
def test_when_the_machine_slows_for_good_the_newest_scans_make_way(seed):
    worker = Worker(seed, speed=lambda now: 1 if now < 3 else 0.4)
    older = worker.group(10, 0)
    newer = worker.group(40, 1, spread=1)
    worker.play(older + newer, 13)
    assert not any(scanner.turned_out for scanner in older)
    assert np.isfinite(latencies(older + newer, 11)).all()


def test_a_very_slow_machine_still_takes_eight_scans_and_keeps_them():
    worker = Worker(speed=lambda _: 0.03)
    worker.play(scanners := worker.group(8, 0, spread=5), 20)
    assert not any(scanner.refusals for scanner in scanners)


@seeds
def test_a_slow_machine_that_plain_scans_have_filled_owes_no_room_to_heavy_ones(seed):
    worker = Worker(seed, speed=lambda _: 0.2)
    plain = worker.group(8, 0, spread=1)
    heavy = worker.group(2, 2, spread=1, heavy_from=0)
    worker.play(plain + heavy, 6)
    assert not admitted(heavy)
    assert_undisturbed(plain)


def test_a_client_that_makes_one_short_session_after_another_is_never_refused():
    worker = Worker()

    async def sessions():
        for session in range(500):
            worker.limiter.check_room()
            async with worker.limiter.admitted(str(session), "heavy" if session % 2 else "plain") as permit:
                await worker.queues[0].finish(worker.pipeline, 0.02, permit)

    worker.loop.run_until_complete(sessions())
    worker.loop.close()


def test_a_recording_waits_behind_live_scans_and_does_not_count_as_delay():
    worker = Worker()

    async def recording(key):
        while worker.now < 4:
            async with worker.limiter.admitted(key) as permit:
                await worker.queues[0].finish(worker.pipeline, 0.0022, permit)

    recordings = [worker.loop.create_task(recording(key)) for key in "ab"]
    worker.play(scanners := worker.group(30, 1, spread=1), 5)
    assert all(each.done() and not each.exception() for each in recordings)
    assert admitted(scanners) == 30
    assert_undisturbed(scanners)


def test_the_state_fades_by_the_clock_alone():
    worker = Worker()
    worker.play(worker.group(20, 0), 1)
    worker.limiter.record(3600, 3600, "plain")
    with pytest.raises(Overloaded):
        worker.limiter.check_room()
    worker.loop.now += 0.6
    worker.limiter.check_room()


@pytest.mark.parametrize("seed", range(10))
def test_the_budget_bounds_large_senders_serves_them_all_and_never_delays_small_ones(seed):
    rng = random.Random(seed)
    max_bytes = limits.HELD_MB * 2**20
    budget = ByteBudget(max_bytes)
    loop = FakeTimeLoop()

    async def send(size):
        sender = object()
        await asyncio.sleep(rng.random())
        asked_at = loop.time()
        try:
            async with asyncio.timeout(rng.choice([0.1, None])):
                await budget.take(sender, size)
            assert size > limits.SMALL_PACKET_BYTES or loop.time() == asked_at
            assert budget.total <= max_bytes
            await asyncio.sleep(rng.random())
        except TimeoutError:
            assert size > limits.SMALL_PACKET_BYTES
        finally:
            budget.leave(sender)

    async def crowd():
        sizes = rng.choices([40_000, 2**21, 4096 * 3072, limits.PACKET_BYTES], k=100)
        await asyncio.wait_for(asyncio.gather(*map(send, sizes)), 100)

    loop.run_until_complete(crowd())
    loop.close()
    assert budget.total == 0
