"""Builds the messages that answer an image. Every answer has them all, so none is left over from an earlier one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyigtl import StringMessage, TransformMessage
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.messages import Landmarks, Measurement, Step
from sonoguide.transports.igtl.geometry import Pose

_NOTHING = "none"


class Answer(NamedTuple):
    """What the peer's screen is to show."""

    cue: str
    plane: str = _NOTHING
    score: str = _NOTHING
    measurements: str = _NOTHING
    notes: Sequence[str] = ()
    target: Floats | None = None
    stamp: float | None = None  # of the image that it answers

    @classmethod
    def from_step(cls, step: Step, cue: str, pose: Pose | None, stamp: float) -> "Answer":
        """Returns the answer to the image that has this timestamp."""
        turn = step.probe and step.probe.to_target
        score = step.skill.score if step.skill else None
        return cls(
            cue,
            step.plane.label if step.plane else _NOTHING,
            _NOTHING if score is None else f"{score:.2f}",
            _measurements(step.landmarks) if step.landmarks else _NOTHING,
            step.notes,
            pose.turned(Rotation.from_quat(turn.mean.wxyz, scalar_first=True)) if pose and turn else None,
            stamp,
        )

    @classmethod
    def withheld(cls, why: str, notes: Sequence[str] = ()) -> "Answer":
        """Returns an answer that clears the screen, and says why."""
        return cls(f"{_NOTHING}: {why}", notes=notes)

    def pack(self) -> bytes:
        """Returns the messages with version 1 headers, which every peer reads. As in PLUS, identity means no pose."""
        texts = {
            "SonoguideCue": self.cue,
            "SonoguidePlane": self.plane,
            "SonoguideScore": self.score,
            "SonoguideMeasures": self.measurements,
            "SonoguideNotes": " ".join(self.notes) or _NOTHING,
        }
        messages = [StringMessage(_in_ascii(text), self.stamp, name) for name, text in texts.items()]
        messages.append(
            TransformMessage(np.eye(4) if self.target is None else self.target, self.stamp, "SonoguideTarget")
        )
        return b"".join(message.pack() for message in messages)


def _in_ascii(text: str) -> str:
    """Returns the text in ASCII, since pyigtl fails on any other letter."""
    return text.replace("°", " deg").replace("×", "x").encode("ascii", "replace").decode()


def _measurements(landmarks: Landmarks) -> str:
    if ratio := landmarks.cardiothoracic_ratio:
        return f"CTR {ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"
    if landmarks.cardiothoracic_ratio_withheld:
        return f"{_NOTHING}: {landmarks.cardiothoracic_ratio_withheld}"
    if not landmarks.measurements:
        return next((f"{_NOTHING}: {each.reason}" for each in landmarks.withheld), _NOTHING)
    return ", ".join(map(_length, landmarks.measurements))


def _length(length: Measurement) -> str:
    text = f"{length.name.upper()} {length.mm:.1f} mm ({length.low_mm:.1f} to {length.high_mm:.1f})"
    return f"{text} {length.convention}" if length.convention else text
