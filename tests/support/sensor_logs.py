"""Generated sensor logs, and the tables that hold them."""

import io

import numpy as np

from sonoguide.sensors import rotations

X_IMU3 = "Timestamp (us),W,X,Y,Z"


def turning(count=500, interval_us=20_000):
    """Rows of a probe that turns steadily, by 0.2° a sample."""
    turns = rotations.from_degrees(np.arange(count)[:, None] * [0.16, 0, 0.12] + [0, 40, 0])
    return np.column_stack([np.arange(count) * interval_us, rotations.to_quaternion(turns).round(6)])


def looking(count=600, interval_us=16_000):
    """Rows of an eye that moves on every third of a second."""
    points = np.random.default_rng(0).uniform(0.25, 0.75, (count, 2)).round(4)
    return np.column_stack([np.arange(count) * interval_us, points[np.arange(count) // 20]])


def timed(rows, times):
    return np.column_stack([times, rows[:, 1:]])


def table(header, rows, separator=","):
    lines = (separator.join(map(str, row)) for row in (rows.tolist() if isinstance(rows, np.ndarray) else rows))
    return io.BytesIO("\n".join([header, *lines, ""]).encode())
