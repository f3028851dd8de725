"""The messages that a scanner sends in a live scan."""

from typing import Self

from pydantic import Field, model_validator

from sonoguide import limits
from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.messages.base import Binary, Message, PixelSize, TimeUs, UnitQuaternion


class RawImage(Message):
    """An image that is not compressed."""

    width: int = Field(gt=0)
    height: int = Field(gt=0)
    pixels: Binary
    """8-bit grey, row by row from the top left."""

    @model_validator(mode="after")
    def _fills_its_size(self) -> Self:
        if len(self.pixels) != self.width * self.height:
            raise ValueError("pixels must hold width × height bytes")
        return self


class Frame(Message):
    """One image from the scanner, with its time."""

    time_us: TimeUs
    encoded: Binary | None = None
    """A PNG or JPEG."""
    raw: RawImage | None = None
    frozen: bool = False
    """The scanner is in freeze mode."""

    @model_validator(mode="after")
    def _has_one_image(self) -> Self:
        if (self.encoded is None) == (self.raw is None):
            raise ValueError("give either encoded or raw")
        return self


class ImuSample(Message):
    """One reading of the probe's orientation."""

    time_us: TimeUs
    orientation: UnitQuaternion
    """Maps the IMU's frame, which is the probe's unless the session says otherwise, to any fixed world frame."""


class GazeSample(Message):
    """Fractions of the frame from its top left. A sample that is null, NaN in gRPC, or off the image counts as lost."""

    time_us: TimeUs
    x: float | None = Field(allow_inf_nan=True)
    y: float | None = Field(allow_inf_nan=True)


class Region(Message):
    """A rectangle, in fractions of the frame from its top left."""

    left: float = Field(ge=0, le=1)
    top: float = Field(ge=0, le=1)
    right: float = Field(ge=0, le=1)
    bottom: float = Field(ge=0, le=1)

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Its left, top, right and bottom."""
        return self.left, self.top, self.right, self.bottom

    @model_validator(mode="after")
    def _has_an_area(self) -> Self:
        if self.right <= self.left or self.bottom <= self.top:
            raise ValueError("right and bottom must be greater than left and top")
        return self


class Setup(Message):
    """How a scanner's sensors and screen are arranged."""

    imu_offset_us: TimeUs = 0
    """Added to the IMU's times, to bring them onto the frames' clock."""
    gaze_offset_us: TimeUs = 0
    mounting: UnitQuaternion | None = None
    """Maps the probe frame to the IMU's. `sonoguide mounting` estimates it."""
    region: Region | None = None
    """Where the ultrasound image is on the screen. Without it, the service looks for it."""
    flipped: bool = False
    """The image is mirrored left to right from how it was when the mounting was measured."""
    upside_down: bool = False
    """The image is mirrored top to bottom: the probe is at its lower edge."""
    pixel_size_mm: PixelSize | None = None
    """For measuring. Without it, the service reads the screen's ruler."""


class Include(Message):
    """Extras to put in the step."""

    samples: int = Field(default=0, ge=0, le=limits.DRAWS_PER_STEP)
    """How many samples to draw from each distribution."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    saliency: bool = False
    landmarks: bool = False
    pixel_size_mm: PixelSize | None = None
    """For this frame, in place of the setup's."""
    region: bool = Field(default=False, repr=False)  # a stored reply knows its packet by the repr of the rest


class Packet(Message):
    """What a scanner sends at one time: a frame, sensor samples, or both."""

    sequence: int = Field(ge=0, lt=2**63)
    """Increases from packet to packet, and may skip."""
    frame: Frame | None = None
    imu: list[ImuSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    gaze: list[GazeSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    include: Include = Include()
    target: Target | None = None
    """Changes the session's target from this packet on."""
    setup: Setup | None = None
    """Replaces the session's whole setup from this packet on."""
    acknowledged: int | None = Field(default=None, ge=0, lt=2**63)
    """The latest sequence that the sender has a step for. If the session does not remember it, state was lost."""


class NewSession(Message):
    """The request that opens a live scan."""

    target: Target = DEFAULT_TARGET
    setup: Setup = Setup()


class Session(Message):
    """A live scan that has been opened."""

    session_id: str
