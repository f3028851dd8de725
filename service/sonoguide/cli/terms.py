"""Prints the service's messages in the command line's terms, with flags in place of API fields."""

import re

import typer

# A field is named in backticks or, in a validation error, before the colon that starts its cause.
_FIELD = re.compile(r"`([a-z][a-z_]*)`|(?<=[:;] )([a-z][a-z_]*)(?=(\.\w+)*: )")
# Other names in backticks, such as a result's fields, mean the same on the command line.
_FLAGS = {
    field: "--" + field.removesuffix("_s").replace("_", "-")
    for field in (
        *("target", "pixel_size_mm", "frame_rate", "imu_offset_s", "gaze_offset_s", "imu_convention", "mounting"),
        *("region", "flipped", "upside_down", "age", "age_days", "lmp", "edd", "exam_date", "corrections"),
        *("join_studies", "study", "image", "pose"),
    )
} | {"sensor_to_world": "sensor-to-world", "world_to_sensor": "world-to-sensor"}


def in_flags(message: str) -> str:
    """Replaces each option that a message names as an API field, such as `frame_rate`, with its flag."""
    return _FIELD.sub(lambda found: _FLAGS.get(found[1] or found[2], found[0]), message)


def warn(message: str) -> None:
    """Prints a note or an error on standard error."""
    typer.echo(in_flags(message), err=True)
