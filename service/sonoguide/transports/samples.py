"""How both transports treat a packet with many sensor samples, before they convert it."""

from sonoguide import limits
from sonoguide.errors import InvalidInput

MANY_SAMPLES = 1000  # converting more would hold up the event loop


def too_many_samples() -> InvalidInput:
    most = limits.SENSOR_SAMPLES_PER_PACKET
    return InvalidInput("bad_request", f"A packet may have at most {most:,} samples in each of imu and gaze.")
