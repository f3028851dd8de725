"""The tensor contract: each graph's inputs and outputs, and what each channel means."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from sonoguide.anatomy import Target

ModelName = Literal["encoder", "classifier", "skill", "guidenet", "landmarks", "combined"]
# Every step runs these. `combined` is all of them in one graph, which saves three calls, if a release has it.
STEP_MODELS: tuple[ModelName, ...] = ("encoder", "classifier", "skill", "guidenet")
MODELS: tuple[ModelName, ...] = (*STEP_MODELS, "landmarks")

FeatureName = Literal[
    "appearance",
    "pose",
    "facing",
    "points",
    "visibility",
    "texture",
    "faults",
    "outlines",
    "upside_down",
    "early",
    "other_mode",
]


Slices = dict[FeatureName, tuple[int, int | None]]  # start and end; the last may run to the end of the features

POSE_UNIT_DEG = 10.0  # of the features' pose


class Record(BaseModel):
    """A part of a manifest. A field's alias is its name in the stored file."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class TensorSpec(Record):
    """A tensor's shape and type."""

    shape: tuple[PositiveInt | None, ...]  # after the batch dimension; None is any length
    dtype: str = "float32"

    def fits(self, wanted: "TensorSpec") -> bool:
        """Returns whether this tensor has the wanted type, and every length that is wanted."""
        if (self.dtype, len(self.shape)) != (wanted.dtype, len(wanted.shape)):
            return False
        return all(theirs in (None, ours) for ours, theirs in zip(self.shape, wanted.shape, strict=True))

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Signature(Record):
    """A graph's inputs and outputs."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def difference(self, wanted: "Signature") -> str | None:
        """Describes the first way in which this differs from `wanted`, if any. Extra outputs are allowed."""
        if set(self.inputs) != set(wanted.inputs):
            return f"takes {', '.join(self.inputs)}, not {', '.join(wanted.inputs)}"
        for ours, theirs in ((self.inputs, wanted.inputs), (self.outputs, wanted.outputs)):
            for name, spec in theirs.items():
                if name not in ours or not ours[name].fits(spec):
                    return f"has {name} as {ours.get(name, 'nothing')}, not {spec}"
        return None


class Members(Record):
    """The planes and landmarks of one anatomy that a release knows."""

    planes: tuple[str, ...]
    landmarks: tuple[str, ...]


class Layout(Record):
    """The order of the channels in each tensor."""

    features: Slices
    targets: tuple[Target, ...]
    landmarks: tuple[str, ...]
    scored_planes: tuple[str, ...]  # those that the skill model judges a frame as
    faults: tuple[str, ...] = ()
    # Those of which the landmarks model gives a second opinion. One that the release never learnt is `unknown` here.
    checked_planes: tuple[str, ...] = ()

    @staticmethod
    def packed(widths: Mapping[FeatureName, int]) -> Slices:
        """Returns slices of these widths, one after another."""
        ends = accumulate(widths.values())
        return {name: (end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}

    def __getitem__(self, name: FeatureName) -> slice:
        """Returns a feature's slice. It is empty if the release's encoder has no such output."""
        return slice(*self.features.get(name, (0, 0)))

    def width(self, *names: FeatureName) -> int:
        """Returns the number of channels that these features have together."""
        return sum(self[name].stop - self[name].start for name in names)

    @property
    def feature_width(self) -> int | None:
        """The number of channels in all the features, or None if the manifest does not say."""
        ends = [end for _, end in self.features.values()]
        return None if None in ends else max(filter(None, ends))


class Contract(Layout):
    """A layout, with the anatomies and the signature of each graph."""

    anatomies: dict[Target, Members]
    tensors: dict[ModelName, Signature]

    def anatomy_of(self, label: str) -> Target | None:
        """Returns the anatomy that a plane belongs to, if it has one."""
        return next((name for name, members in self.anatomies.items() if label in members.planes), None)

    def planes_beside(self, label: str) -> tuple[str, ...]:
        """Returns all the planes of the anatomy that this plane belongs to, or this one alone if it has none."""
        anatomy = self.anatomy_of(label)
        return self.anatomies[anatomy].planes if anatomy else (label,)
