"""The command line names options by their flags."""

import pytest

from sonoguide.cli.terms import in_flags


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("Give `frame_rate`, or `imu_offset_s`.", "Give --frame-rate, or --imu-offset."),
        ("Set `imu_convention` to `world_to_sensor`.", "Set --imu-convention to world-to-sensor."),
        ("sonoguide: age: not weeks; region.left: too large", "sonoguide: --age: not weeks; --region.left: too large"),
        ("Read `withheld`. The age: unknown.", "Read `withheld`. The age: unknown."),
    ],
)
def test_a_field_becomes_its_flag(message, printed):
    assert in_flags(message) == printed
