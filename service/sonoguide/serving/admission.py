"""Decides which live scans this process takes on, from what their steps are measured to cost.

A scan takes a seat with its first packet, not when it is opened. Its demand is the share of one thread that it needs
at the pace of a live scanner, so a recording that is sent faster counts as one scan. Demand is in wall time, which also
shows a slow Triton or a busy machine. A scan's weight beside the others is in CPU time, which no stall changes.
Only the event loop changes a seat.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from statistics import fmean, median, quantiles

from sonoguide.errors import Overloaded
from sonoguide.serving.batching import Cost
from sonoguide.telemetry.metrics import Metrics
from sonoguide.timing import STEPS_PER_SECOND

_STEP_SECONDS = 1 / STEPS_PER_SECOND
_FIRST_THREADS_SHARE = 0.85  # of its time that scans may take
_OTHER_THREADS_SHARE = 0.35  # they wait for the interpreter's lock, so a step costs more as they fill
_ROOM_BESIDE_CLIPS = 0.5  # of the capacity: clips and bulky requests can be slowed, but not stopped
_OVERFULL = 1.4  # times the capacity, or all of the threads' time: where every scan suffers
_MIN_SCANS = 8  # plain ones, however slow the machine is
_LATE_SECONDS = 0.06
_MAX_LATE = 0.05  # the share of recent steps

_FIRST_GUESS_SECONDS = 0.01
_LANDMARKS_WEIGHT = 6  # in plain steps
_HEAVY = 2.5  # times as costly as another step; less may be chance
_BURST_STEPS = 3  # a network bunches packets

_SETTLED_STEPS = 4
_SETTLED_SECONDS = 1
_NEW_SEAT_HELD_SECONDS = 0.3
_SEAT_HELD_SECONDS = 2
_BEHIND_SECONDS = 10  # after a dropped frame, a scan that seems quiet may only be waiting to be read
_REMEMBERED_SECONDS = 30
_REVIEW_SECONDS = 0.05
_OVERFULL_SECONDS = 3  # so that a passing stall turns nobody out
_MIN_SHARE_FOR_OTHERS = 0.05
_LONGEST_REST_SECONDS = 5
_OTHERS_REMEMBERED_SECONDS = 2 * _LONGEST_REST_SECONDS


class Seat:
    def __init__(self, now: float) -> None:
        self.taken_at: float | None = None
        self.seen_at = now
        self.packets = 0  # in progress
        self.had_company = False  # a packet of another scan was in progress with one of its own
        self.is_settled = False
        self.booked_weight = 1.0
        self.weights: deque[float] = deque(maxlen=2)  # of its latest steps
        self.demand = 0.0
        self.costs: deque[float] = deque(maxlen=2 * STEPS_PER_SECOND)
        self._times: deque[float] = deque(maxlen=2 * STEPS_PER_SECOND)
        self._first_at = now
        self._due_at = now

    @property
    def weight(self) -> float:
        """How many plain scans it is worth. One costly step does not change that."""
        return min(self.weights) if len(self.weights) > 1 else self.booked_weight

    def is_held(self, now: float, *, is_behind: bool) -> bool:
        patience = _BEHIND_SECONDS if is_behind else _SEAT_HELD_SECONDS if self.is_settled else _NEW_SEAT_HELD_SECONDS
        return self.taken_at is not None and (self.packets > 0 or now - self.seen_at < patience)

    def claim_step(self) -> bool:
        """Whether a step now is within a live scanner's pace, which is all that the seat is for."""
        if self._due_at - self.seen_at > _BURST_STEPS * _STEP_SECONDS:
            return False
        self._due_at = max(self._due_at, self.seen_at) + _STEP_SECONDS
        return True

    def miss_step(self) -> None:
        """It would have stepped, so its pace is not to seem slower."""
        self._times.append(self.seen_at)

    def charge(self, seconds: float, now: float) -> None:
        self.costs.append(seconds)
        self._times.append(now)
        if len(self.costs) < _SETTLED_STEPS:
            self.demand = max(self.demand, _demand(min(self.costs)))
            return
        self.demand = _demand(fmean(self.costs), median(b - a for a, b in pairwise(self._times)))
        self.is_settled = now - self._first_at > _SETTLED_SECONDS


class Admission:
    def __init__(self, threads: int, metrics: Metrics, clock: Callable[[], float] = time.monotonic) -> None:
        self._busy_threads = _FIRST_THREADS_SHARE + _OTHER_THREADS_SHARE * (threads - 1)
        self._overfull = min(_OVERFULL, threads / self._busy_threads)
        self._metrics = metrics
        self._clock = clock
        self._seats: dict[str, Seat] = {}
        self._stepping: set[Seat] = set()
        self._plain_costs = deque([_FIRST_GUESS_SECONDS] * _SETTLED_STEPS, maxlen=64)
        self._plain_cpu_costs = self._plain_costs.copy()
        self._landmarks_costs: deque[float] = deque(maxlen=16)
        self._late = 0.0
        self._behind_until = 0.0
        self._others_until = 0.0
        self._reviewed_at = clock() - _REVIEW_SECONDS
        self._overfull_since: float | None = None
        self._plain_seconds = _FIRST_GUESS_SECONDS
        self._plain_cpu_seconds = _FIRST_GUESS_SECONDS
        self._capacity = self._busy_threads
        self._demand = 0.0
        self._rivals: list[Seat] = []  # the scans that have had company
        metrics.load.set_function(self.load)

    def load(self) -> float:
        """The live scans' share of the capacity. Any thread may ask."""
        return self._demand / self._capacity if self._clock() - self._reviewed_at < _SEAT_HELD_SECONDS else 0

    def rest_after(self, worked_seconds: float) -> float:
        """How long work that is no live scan should now pause. Any thread may ask."""
        self._others_until = self._clock() + _OTHERS_REMEMBERED_SECONDS
        share = max(max(1 - self.load(), 0) ** 2, _MIN_SHARE_FOR_OTHERS)
        return min(worked_seconds * (1 / share - 1), _LONGEST_REST_SECONDS)

    def check_room(self) -> None:
        """Refuses if one more plain scan would not fit."""
        self._review(self._clock())
        self._check_room(_demand(self._plain_seconds), 1, is_returning=False)

    @contextmanager
    def seated(self, key: str, *, landmarks: bool = False) -> Iterator[Seat]:
        """Around each packet. It refuses a scan that has no seat, if there is no room for one."""
        now = self._clock()
        self._review(now)
        seat = self._seats.get(key) or Seat(now)
        if not self._is_held(seat, now):
            self._book(seat, now, landmarks=landmarks)
            self._seats[key] = seat
        seat.seen_at = now
        seat.packets += 1
        self._stepping.add(seat)
        if len(self._stepping) > 1:
            for each in self._stepping:
                self._note_company(each)
        try:
            yield seat
        finally:
            seat.seen_at = self._clock()
            seat.packets -= 1
            if not seat.packets:
                self._stepping.discard(seat)

    def charge(self, seat: Seat, cost: Cost, *, landmarks: bool = False) -> None:
        seat.charge(cost.seconds, self._clock())
        ratio = cost.cpu_seconds / self._plain_cpu_seconds
        seat.weights.append(max(ratio if ratio > _HEAVY else 1, _LANDMARKS_WEIGHT if landmarks else 1))
        if landmarks:
            self._landmarks_costs.append(cost.seconds)
        else:
            self._plain_costs.append(cost.seconds)
            self._plain_cpu_costs.append(cost.cpu_seconds)

    def note_latency(self, seconds: float) -> None:
        """Of a plain, live step. It shows what costs do not, such as an event loop that is full."""
        self._late += ((seconds > _LATE_SECONDS) - self._late) / 100

    def note_drop(self, seat: Seat) -> None:
        """Of a frame that waited too long for its step."""
        seat.miss_step()
        self.note_latency(_STEP_SECONDS)
        now = self._clock()
        if now >= self._behind_until:
            self._reviewed_at -= 2 * _REVIEW_SECONDS  # the last review missed the scans that it could not hear
        self._behind_until = now + _SEAT_HELD_SECONDS

    def leave(self, key: str) -> None:
        self._seats.pop(key, None)

    def _is_held(self, seat: Seat, now: float) -> bool:
        return seat.is_held(now, is_behind=now < self._behind_until)

    def _book(self, seat: Seat, now: float, *, landmarks: bool) -> None:
        seconds = self._plain_seconds
        if landmarks:
            seconds = median(self._landmarks_costs or [_LANDMARKS_WEIGHT * seconds])
        if len(seat.costs) > 1:
            seconds = max(seconds, median(seat.costs))
        is_returning = seat.is_settled and seat.taken_at is not None
        demand = seat.demand if is_returning else _demand(seconds)
        weight = max(seat.weight, _LANDMARKS_WEIGHT if landmarks else 1)
        self._check_room(demand, weight, is_returning=is_returning)
        seat.demand = demand
        if not is_returning:
            seat.taken_at = now
            seat.booked_weight = weight
        self._demand += demand * _counts(seat)
        if seat.had_company:
            self._rivals.append(seat)

    def _note_company(self, seat: Seat) -> None:
        if not seat.had_company:
            self._demand += seat.demand * (not seat.is_settled)
            self._rivals.append(seat)
            seat.had_company = True

    def _is_crowded(self, more: float = 0) -> bool:
        return len(self._rivals) > 1 and sum(seat.weight for seat in self._rivals) + more > _MIN_SCANS

    def _check_room(self, demand: float, weight: float, *, is_returning: bool) -> None:
        if not self._is_crowded(weight):
            return
        share = _ROOM_BESIDE_CLIPS if self._clock() < self._others_until else 1
        room = self._overfull if is_returning else share * (self._late <= _MAX_LATE)
        if self._demand + demand > self._capacity * room:
            raise Overloaded("overloaded", "The service has no room for another scan. Try again, or another replica.")

    def _review(self, now: float) -> None:
        if now - self._reviewed_at < _REVIEW_SECONDS:
            return
        if now - self._reviewed_at > _BEHIND_SECONDS:
            self._late = 0  # it was of steps long ago
        self._reviewed_at = now
        self._seats = {
            key: seat for key, seat in self._seats.items() if seat.packets or now - seat.seen_at < _REMEMBERED_SECONDS
        }
        self._plain_seconds = median(self._plain_costs)
        # Some clocks of CPU time tick more slowly than a step runs.
        self._plain_cpu_seconds = quantiles(self._plain_cpu_costs)[0] or _FIRST_GUESS_SECONDS
        self._capacity = max(self._busy_threads, _MIN_SCANS * _demand(self._plain_seconds))
        counted = [seat for seat in self._seats.values() if self._is_held(seat, now) and _counts(seat)]
        self._demand = sum(seat.demand for seat in counted)
        self._rivals = [seat for seat in counted if seat.had_company]
        if len(self._rivals) > 2 and self._is_crowded() and self._demand > self._overfull * self._capacity:
            self._turn_one_out(counted, now)
        else:
            self._overfull_since = None

    def _turn_one_out(self, seats: list[Seat], now: float) -> None:
        """Better one than all: a scan that has become costlier than it was booked for or, in the end, the newest."""
        self._overfull_since = self._overfull_since or now
        candidates = [seat for seat in seats if seat.weight > _HEAVY * seat.booked_weight]
        if not candidates and self._late > _MAX_LATE and now - self._overfull_since > _OVERFULL_SECONDS:
            candidates = seats
        if candidates:
            newest = max(candidates, key=lambda seat: seat.taken_at or 0)
            newest.taken_at = None
            self._metrics.turned_out.inc()


def _counts(seat: Seat) -> bool:
    """A client that makes one short session after another is no crowd."""
    return seat.is_settled or seat.had_company


def _demand(step_seconds: float, interval_seconds: float = _STEP_SECONDS) -> float:
    """A scan's steps run one at a time, so it needs one thread at most."""
    return min(step_seconds / max(interval_seconds, _STEP_SECONDS), 1)
