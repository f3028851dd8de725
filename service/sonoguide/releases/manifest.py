"""The manifest, which describes a release: its exact models, thresholds, training data and scores."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AwareDatetime, Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import MODELS, STEP_MODELS, Contract, ModelName, Record, Signature, TensorSpec

MANIFEST_FORMAT = 4

Chance = Annotated[float, Field(ge=0, le=1)]
PerReading = tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]


class PinnedModel(Record):
    """The exact version of one model."""

    version: int
    sha256: str
    folder: str | None = None  # Triton gives each model one signature, so a version with another lives apart


class Preparation(Record):
    """How frames are prepared: made grey and stretched to these sizes. The models normalise brightness themselves."""

    encoder_size: Size
    landmarks_size: Size
    second_look: bool = False  # landmarks are averaged with those of a mirrored close-up of the anatomy
    gaze_map_size: Size | None = None  # for a classifier with a gaze strand


class Hill(NamedTuple):
    """How a reading falls from its peak on the plane to its floor far from it."""

    floor: float
    peak: float
    tilt_deg: float  # at which it is half way down
    twist_deg: float
    power: float  # the higher, the flatter its top and the steeper its sides


class Noise(Record):
    """How a frame's readings depend on the way to the plane, and how they err.

    The four readings are the pose's tilt and twist, and the log odds of the faintest landmark and of the label.
    The trainer's `fit_noise` fits it. docs/guidance.md says how the defaults differ from that fit.
    """

    slopes: tuple[float, float] = (0.75, 0.43)  # the degrees that the pose reads for each true one
    landmarks: Hill = Hill(-8, 3.4, 13, 35, 1)
    label: Hill = Hill(-7.2, 5.4, 16, 26, 1.3)
    good: Hill = Hill(0.01, 0.9, 8.8, 21, 4)  # the chance that the frame is good
    standard: Hill = Hill(0, 0.9, 2, 10, 1.7)  # the chance that the cut is a standard one
    spreads: PerReading = (2.9, 3.8, 1.9, 2.6)  # of the error that neighbouring places share
    spans_deg: PerReading = (17, 17, 60, 50)  # the turn that leaves 1/e of that error
    jitters: PerReading = (0.4, 0.6, 0.6, 0.6)  # of the error that each frame has to itself


class Changes(NamedTuple):
    """The chance that each thing is not as it was."""

    place: float
    hand: float
    side: float
    twist: float  # its sign alone, as in a mirror, or when the fetus's front is taken for its back
    width: float = 0.01


class Prior(Record):
    """What the belief assumes of a scan before it has seen it."""

    off_deg: PositiveFloat = 15  # the spread of the tilt and of the twist to the plane
    ignores: Chance = 0.1  # that the hand does not follow the cue
    widths: tuple[PositiveFloat, PositiveFloat] = (0.42, 1.25)  # the range by which an anatomy widens the hills
    at_first: Changes = Changes(1, 1, 0.5, 0.1, width=1)
    each_step: Changes = Changes(0.03, 0.01, 0.002, 0.005)
    drift_deg: float = 0.1  # in a step, that the IMU does not feel
    slip: float = 0.17  # the same, as a share of the turn


class Hand(Record):
    """How the usual hand follows a cue. Angles are those of one step."""

    reaction_steps: PositiveInt = 3
    pace: float = 0.13  # the share of the cue's angle that it turns
    fastest_deg: PositiveFloat = 2
    tremor_deg: float = 0.45
    unevenness: float = 0.25  # the spread of a turn, as a share of it
    wander_deg: float = 0.4  # the scale of the rare long turns of a hand that follows no cue


class Policy(Record):
    """How the cue is chosen from the belief."""

    # The tilt, the rock and the twist that matter alike.
    widths_deg: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (6, 20, 13)
    steadiness: float = 1.5  # another cue must gain this share more to take over, so that the cue does not flicker
    min_confidence: Chance = 0.75  # below it, a cue only explores
    exploring_deg: PositiveFloat = 10
    min_deg: PositiveFloat = 8  # after a smaller cue, a hand stops at the very edge of the good frames
    clearer_by: float = 0.6  # the log odds by which an earlier frame must be clearer, to count against a good one
    faint_below: float = 1.4  # the log odds, about 80%, under which a landmark may end a hold
    fading: float = 0.01  # of the earlier frame's log odds, in a step
    sure_hold: Chance = 0.65  # from this confidence, nothing counts against a good frame


class Guidance(Record):
    """The thresholds that decide when advice is given, and all that the belief and the policy assume."""

    state_size: int
    min_familiarity: float = Field(default=0.0, alias="least_familiarity")  # log odds that the target is in view
    benefit_of_doubt: float = 4  # in log odds, for the frame after a familiar one; without advice, a hand stays lost
    max_upside_down: float = Field(default=0.0, alias="most_upside_down")  # log odds that the beam runs up the screen
    upside_down_rate: float = 0.2  # how much one frame counts towards that
    warm_up_steps: int = 6
    max_turn_deg: float = 30  # in a step; after more, guidance starts again
    side_confidence: float = 0.9  # below it, there is no `to_target`
    near_deg: float = Field(default=5.5, alias="hold_until_deg")  # unless the plane is this near
    found_steps: int = 3  # that must show the target, before unfamiliar imagery gets a cue
    lost_steps: int = 24  # without it, after which the cues stop
    min_rock_deg: PositiveFloat = 4  # the least rock that is checked against the image
    particles: int = Field(default=208, ge=16, le=4096)
    noise: Noise = Noise()
    prior: Prior = Prior()
    hand: Hand = Hand()
    policy: Policy = Policy()


class SkillDefinition(Record):
    """Which frames make up a window, and which of them count towards its skill: the best, all, or a top share."""

    definition: Literal["min", "average", "top"] = "average"
    top_share: float = Field(default=0.2, gt=0, le=1)
    window_steps: PositiveInt = 6
    stride_steps: PositiveInt = 1  # a window samples 6 / stride_steps frames a second

    @property
    def span_steps(self) -> int:
        """The number of steps from a window's first frame to its last, both included."""
        return (self.window_steps - 1) * self.stride_steps + 1

    def frames_counted(self, frames: int) -> int:
        """Returns how many of a window's best frames count towards its skill."""
        return {"min": 1, "average": frames, "top": math.ceil(round(self.top_share * frames, 6))}[self.definition]


class Calibration(Record):
    """The bias and error of one measurement, as found on validation patients."""

    scale: float = 1.0  # corrects the bias of a length read off a mask
    error: float  # the standard deviation of what is left, as a share of the length


class Scoring(SkillDefinition):
    """The thresholds for landmarks, faults, good frames and measurements."""

    min_visibility: dict[str, float] = Field(alias="least_visibility")  # below it, a landmark is missing
    fault_limits: dict[str, float] = Field(default={})  # above it, a fault is named
    min_for_best_frame: float = Field(default=0.1, alias="least_for_best_frame")
    low_scores: dict[str, float] = Field(default={}, alias="least_for_good")  # few good frames of a plane score less
    # By anatomy or other plane, the second opinion's probability below which a frame is doubtful.
    min_support: dict[str, float] = Field(default={}, alias="least_support")
    min_to_measure: float = Field(default=0.5, alias="least_to_measure")  # the probability of a measured plane
    calibrations: dict[str, Calibration]


class DataSource(Record):
    """One set of training data, with its credit."""

    name: str
    kind: Literal["real", "simulated"]
    amount: str
    trains: tuple[ModelName, ...]
    note: str


class Score(Record):
    """One measured figure, beside a trivial baseline."""

    name: str
    value: float
    data: Literal["real", "simulated"]
    cases: int
    baseline: str
    baseline_value: float
    depends_on: tuple[ModelName, ...] = ()  # of the models that can be changed without measuring again


class Manifest(Record):
    """The contents of `manifest.json`."""

    format: int = MANIFEST_FORMAT
    release: str
    parent: str | None = None  # the release that this one was made from, or replaced
    published: AwareDatetime | None = None
    models: dict[ModelName, PinnedModel]
    labels: tuple[str, ...]
    optional_planes: tuple[str, ...] = ()  # added planes that are recognised, but that an exam does not ask for
    contract: Contract
    preparation: Preparation
    guidance: Guidance
    scoring: Scoring
    training_data: tuple[DataSource, ...] = ()
    scores: tuple[Score, ...] = ()
    recipe: JsonValue = None

    @model_validator(mode="after")
    def _names_only_what_exists(self) -> Self:
        contract = self.contract
        if not set(MODELS) <= set(self.models) or UNKNOWN not in self.labels:
            raise ValueError(f"it must pin {', '.join(MODELS)}, and have the label {UNKNOWN}")
        if set(contract.anatomies) != set(contract.targets):
            raise ValueError("the contract's anatomies are not its targets")
        for name, members in contract.anatomies.items():
            known = {landmark.name for landmark in ANATOMIES[name].landmarks} & set(contract.landmarks)
            if not (set(members.planes) <= set(self.labels) and set(members.landmarks) <= known):
                raise ValueError(f"the contract gives the {name} a plane or a landmark that the release lacks")
        if contract.width("visibility") != len(contract.landmarks) or contract.width("faults") != len(contract.faults):
            raise ValueError("the contract's features do not match its landmarks and faults")
        if set(contract.landmarks) - set(self.scoring.min_visibility):
            raise ValueError("a landmark has no least_visibility")
        return self

    def required_tensors(self) -> dict[ModelName, Signature]:
        """Returns the tensors that the step sends to each graph and reads from it."""
        contract = self.contract
        preparation = self.preparation
        features = {"features": _floats(contract.feature_width)}
        frame = {"frame": TensorSpec(shape=preparation.encoder_size[::-1], dtype="uint8")}
        gaze = frame | {"gaze_map": _floats(*preparation.gaze_map_size[::-1])} if preparation.gaze_map_size else {}
        state = _floats(self.guidance.state_size)
        sensors = {"target": _floats(len(contract.targets)), "turn": _floats(5), "gaze": _floats(3), "state": state}
        policies = {name: _floats(1) for name in ("familiarity", "distance_deg", "remaining_deg", "side_confidence")}
        for name, size in (("to_target", 4), ("next_step", 4), ("gaze", 2)):
            policies |= {f"{name}_mean": _floats(size), f"{name}_covariance": _floats(size, size)}
        centres = {"weights": _floats(None), "means": _floats(None, 2), "covariances": _floats(None, 2, 2)}
        policies |= {f"centre_{name}": spec for name, spec in centres.items()}
        opinion = {"planes": _floats(len(contract.checked_planes))} if contract.checked_planes else {}
        graphs: dict[ModelName, Signature] = {
            "encoder": Signature(inputs=frame, outputs=features),
            "classifier": Signature(inputs=features | gaze, outputs={"probabilities": _floats(len(self.labels))}),
            "skill": Signature(inputs=features, outputs={"score": _floats(len(contract.scored_planes))}),
            "guidenet": Signature(inputs=features | sensors, outputs=policies | {"next_state": state}),
            "landmarks": Signature(
                inputs={"frame": TensorSpec(shape=preparation.landmarks_size[::-1], dtype="uint8")},
                outputs={"masks": _floats(len(contract.landmarks), *preparation.landmarks_size[::-1])} | opinion,
            ),
        }
        if "combined" not in self.models:
            return graphs
        outputs = {name: spec for model in STEP_MODELS for name, spec in graphs[model].outputs.items()}
        return {"combined": Signature(inputs=frame | gaze | sensors, outputs=outputs), "landmarks": graphs["landmarks"]}

    @property
    def checklist(self) -> list[str]:
        """The planes that a complete exam shows."""
        return [label for label in self.labels if label != UNKNOWN and label not in self.optional_planes]

    @property
    def state_owner(self) -> str:
        """A digest of the weights that session state depends on. A new classifier does not change it."""
        return "".join(self.models[name].sha256[:8] for name in ("encoder", "guidenet", "skill"))

    def folder(self, name: ModelName) -> str:
        """Returns the name of a model's folder, which is also its name on Triton."""
        return self.models[name].folder or name

    def model_path(self, repository: Path, name: ModelName) -> Path:
        """Returns the path of a model's graph."""
        return repository / self.folder(name) / str(self.models[name].version) / "model.onnx"


def _floats(*shape: int | None) -> TensorSpec:
    return TensorSpec(shape=shape)
