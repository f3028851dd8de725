"""Converts the session state that an earlier release stored to the present format."""

from typing import Any

import msgspec
import numpy as np

from sonoguide.step.measuring import Calipers

STATE_FORMAT = 4

_RENAMED_IN_FORMAT_4 = {
    "sampler": "timeline",
    "stamps": "timestamps",
    "before_jump": "before_jump",
    "odd": "bad_intervals",
}
_BINARY_FIELDS = {"network", "imu", "gaze", "step", "receipts"}
_FROM_URL_SAFE_BASE64 = str.maketrans("-_", "+/")


def current_fields(stored: bytes) -> Any:
    """Returns a stored state's fields in the present format. Raises `ValueError` for a format that it does not know."""
    is_json = stored.startswith(b"{")  # as it was up to format 3
    fields = msgspec.json.decode(stored) if is_json else msgspec.msgpack.decode(stored)
    stored_format = fields.get("format", 0) if isinstance(fields, dict) else 0
    if stored_format not in range(1, STATE_FORMAT + 1):
        raise ValueError("the state's format is unknown")
    if stored_format < 3:
        fields = _to_format_3(fields)
    if stored_format < 4:
        fields = _to_format_4(fields) | {"format": 4, "captures": _captures(fields)}
    return fields


def _to_format_3(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        "crop": fields.get("view"),
        "steps_until_crop_check": fields.get("steps_until_view_check", 0),
        "stillness": {"digest": fields.get("frame_digest", 0), "steps": fields.get("identical_steps", 0)},
    }


def _to_format_4(value: Any, name: str = "") -> Any:
    """Renames fields at any depth, and changes their base64 from the URL-safe alphabet to the standard one."""
    if isinstance(value, dict):
        return {_RENAMED_IN_FORMAT_4.get(key, key): _to_format_4(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_format_4, value))
    return value.translate(_FROM_URL_SAFE_BASE64) if isinstance(value, str) and name in _BINARY_FIELDS else value


def _captures(fields: dict[str, Any]) -> dict[str, Any]:
    """Converts kept frames, which held lengths in millimetres, to frames with calipers and a scale."""
    setup_mm = fields.get("setup", {}).get("pixel_size_mm")
    return {"frames": [_capture(frame, setup_mm) for frame in fields.get("captured", [])], "setup_mm": setup_mm}


def _capture(frame: dict[str, Any], setup_mm: float | None) -> dict[str, Any]:
    if not (lengths := frame.get("measurements")):
        reasons = [each["reason"] for each in frame.get("withheld", [])]
        return {"kept": frame | {"marking": {"reason": reasons[0]} if reasons else None}}
    points = [np.array([(point["x"], point["y"]) for point in each["calipers"]]) for each in lengths]
    sizes = [each["mm"] / Calipers.at("", ends).pixels for each, ends in zip(lengths, points, strict=True)]
    # The lengths were calibrated by a few percent and the calipers were not, so the calipers are moved to match.
    size = setup_mm if setup_mm and abs(sizes[0] / setup_mm - 1) < 0.04 else sizes[0]
    calipers = [
        [each["name"], (ends.mean(axis=0) + (ends - ends.mean(axis=0)) * own / size).tolist()]
        for each, ends, own in zip(lengths, points, sizes, strict=True)
    ]
    return {"kept": frame | {"marking": {"calipers": calipers}, "scale": [size, "given"]}, "given": [size, "shared"]}
