"""A virtual hand and eye that move like real ones at 6 Hz, and the sensors that track them."""

from collections import deque
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.sensors import quaternions, rotations

Intent = Literal["expert", "mistaken", "wander", "rest"]

_MIRRORED = np.array([-1, 1, -1])
_REACTION_STEPS = 3
_AXIS_ERROR_DEG = 8
_SWEEP_DEG = 5
_PAPER_PIXELS = np.array([288, 224])


class Hand:
    """A virtual hand.

    A real one turns 0.8° a step at the median and 2.7° at the 95th percentile, and successive steps correlate by 0.6.
    """

    def __init__(self, rng: Generator, *, expert: bool) -> None:
        self._rng = rng
        self._always_expert = expert
        self._gain = rng.uniform(0.04, 0.14)
        self._max_step_deg = rng.uniform(0.4, 1.4)
        self._tremor = np.exp(rng.normal(np.log(0.28), 0.5))
        self._intent: Intent = "expert"
        self._last: Floats = np.zeros(3)
        if not expert:
            self._change_intent()

    def expert_move(self, to_target_deg: Floats) -> Floats:
        """Returns the turn that an expert would make next, whatever this hand does."""
        return self._moving(to_target_deg, self._tremor)

    def move(self, to_target_deg: Floats, expert_move: Floats, advice_deg: Floats | None) -> Floats:
        """Returns this hand's next turn.

        A novice heads the wrong way as often as the right, so motion alone is no clue.
        """
        if not self._always_expert and self._rng.random() < 0.05:
            self._change_intent()
        if np.linalg.norm(to_target_deg) > 32:
            self._intent = "expert"
        if advice_deg is not None:
            self._last = quaternions.at_most(0.25 * advice_deg, 2 * self._max_step_deg) + self._noise(
                1.2 * self._tremor
            )
        elif self._intent == "expert":
            self._last = expert_move
        elif self._intent == "mistaken":
            self._last = self._moving(to_target_deg * _MIRRORED, self._tremor)
        else:
            self._last = self._moving(np.zeros(3), self._tremor * (2 if self._intent == "wander" else 0.15))
        return self._last

    def _moving(self, goal_deg: Floats, tremor: float) -> Floats:
        return (
            0.5 * self._last
            + 0.5 * quaternions.at_most(self._gain * goal_deg, self._max_step_deg)
            + self._noise(tremor)
        )

    def _noise(self, size: float) -> Floats:
        return self._rng.normal(0, size, 3) * np.exp(self._rng.normal(0, 0.6))

    def _change_intent(self) -> None:
        intents: tuple[Intent, ...] = ("expert", "mistaken", "wander", "rest")
        self._intent = intents[self._rng.choice(4, p=[0.27, 0.27, 0.36, 0.1])]


class Listener:
    """Turns advice into the turn that a hand tries to make. With no advice, it tilts to and fro.

    A `person` acts half a second late, on only a share of the angle, and not quite about its axis.
    """

    def __init__(self, rng: Generator, *, person: bool) -> None:
        self._pending: deque[Floats | None] = deque([None] * _REACTION_STEPS * person)
        self._error = rotations.from_degrees(rng.normal(0, _AXIS_ERROR_DEG, 3) * person)
        self._share = rng.uniform(0.35, 0.7) if person else 1
        self._sweep_phase = rng.uniform(0, 2 * np.pi)
        self._sweep_pace = rng.uniform(0.3, 0.7)

    def hear(self, advice_deg: Floats | None) -> Floats:
        """Takes this step's advice, and returns the tilt, rock and twist that the hand now aims for."""
        self._pending.append(advice_deg)
        if (heard := self._pending.popleft()) is None:
            self._sweep_phase += self._sweep_pace
            heard = np.array([_SWEEP_DEG * np.sin(self._sweep_phase), 0, 0])
        return self._share * np.asarray(self._error.apply(heard))


class Eye:
    """A virtual eye that jumps between the landmarks.

    In an image of 288 × 224, real gaze shifts by 2, 4 and 11 pixels at the quartiles, and by 66 at the 95th percentile.
    """

    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self._fixated = int(rng.integers(2))
        self._offset = rng.normal(0, 5, 2)

    def look(self, landmarks: Floats) -> Floats:
        """Returns the next gaze point. It and the `landmarks` run from −0.5 to 0.5."""
        chance = self._rng.random()
        if chance < 0.075:
            self._fixated = 1 - self._fixated
            self._offset = self._rng.normal(0, 5, 2)
        elif chance < 0.33:
            self._offset = 0.3 * self._offset + self._rng.normal(0, 10, 2)
        else:
            self._offset = 0.95 * self._offset + self._rng.normal(0, 2.5, 2) * np.exp(self._rng.normal(-0.2, 0.5))
        return np.clip(landmarks[self._fixated] + self._offset / _PAPER_PIXELS, -0.5, 0.5)


class Imu:
    """A noisy, drifting orientation sensor. Some scans have none, and some lose it for a while."""

    def __init__(self, rng: Generator, *, reliable: bool) -> None:
        self._rng = rng
        self._orientation = Rotation.random(rng=rng)
        self._drift = rotations.from_degrees(rng.normal(0, 0.02, 3))
        self._noise = rng.uniform(0, 0.08)
        self._dropouts = _Dropouts(rng, 0 if reliable else rng.choice([0, 0.1, 1], p=[0.85, 0.11, 0.04]), mean_steps=4)

    def turn(self, turn: Rotation) -> None:
        """Follows one turn of the probe."""
        self._orientation = self._drift * self._orientation * turn

    def read(self) -> Floats | None:
        """Returns the orientation as a quaternion, or None while the signal is lost."""
        noise = rotations.from_degrees(self._rng.normal(0, self._noise, 3))
        return None if self._dropouts.next() else rotations.to_quaternion(self._orientation * noise)


class EyeTracker:
    """An eye tracker that loses 1% to 19% of its samples to blinks. Half of all scans have none."""

    def __init__(self, rng: Generator, *, reliable: bool) -> None:
        self._dropouts = _Dropouts(rng, rng.uniform(0.01, 0.19) if reliable or rng.random() < 0.5 else 1, 1.5)

    def read(self, gaze: Floats) -> Floats | None:
        """Returns the gaze as fractions of the frame, or None while it is lost."""
        return None if self._dropouts.next() else gaze + 0.5


class _Dropouts:
    def __init__(self, rng: Generator, share: float, mean_steps: float) -> None:
        self._rng = rng
        self._share = share
        self._mean_steps = mean_steps
        self._lost = rng.random() < share

    def next(self) -> bool:
        if self._rng.random() * self._mean_steps < 1:
            self._lost = self._rng.random() < self._share
        return self._lost
