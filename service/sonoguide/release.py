"""A release: the manifest that pins the models of a repository and says what they were made from."""

import hashlib
import json
import math
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, ValidationError

from sonoguide.errors import InvalidInput
from sonoguide.frames import Size
from sonoguide.vocabulary import Target

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 2  # only adds fields to format 1, whose meaning their defaults keep

ModelName = Literal["encoder", "classifier", "skill", "guidenet", "landmarks"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class PinnedModel(Record):
    version: int
    sha256: str
    folder: str | None = None  # Triton gives each model one signature, so a version with another lives apart


class Preparation(Record):
    """Frames are made grey and stretched to these sizes; the models standardise brightness themselves."""

    encoder_size: Size
    landmarks_size: Size
    second_look: bool = False  # landmarks are averaged over mirror images, and over a closer view of the head
    gaze_map_size: Size | None = None  # for a classifier with a gaze strand


class Guidance(Record):
    state_size: int
    least_familiarity: float = 0.0  # log odds that the imagery is the target's
    warm_up_steps: int = 6
    side_confidence: float = 0.9  # below it, the service asks for a sweep
    hold_within_deg: float = 3.5
    hold_until_deg: float = 5.5


class SkillDefinition(Record):
    """Which frames make up a window, and which of them its skill counts: the best, all, or the best share."""

    definition: Literal["min", "average", "top"] = "average"
    top_share: float = Field(default=0.2, gt=0, le=1)
    window_steps: PositiveInt = 6
    stride_steps: PositiveInt = 1  # a window samples 6 / stride_steps frames a second

    @property
    def span_steps(self) -> int:
        return (self.window_steps - 1) * self.stride_steps + 1

    def frames_counted(self, frames: int) -> int:
        return {"min": 1, "average": frames, "top": math.ceil(round(self.top_share * frames, 6))}[self.definition]


class Scoring(SkillDefinition):
    targets: tuple[Target, ...] = ("head",)
    least_visibility: float = 0.6  # below it, a landmark is missing
    least_for_best_frame: float = 0.1
    circumference_scale: float = 1.0  # corrects the bias of an ellipse fitted to a mask


class DataSource(Record):
    name: str
    kind: Literal["real", "simulated"]
    amount: str
    trains: tuple[ModelName, ...]
    note: str


class Score(Record):
    name: str
    value: float
    data: Literal["real", "simulated"]
    cases: int
    baseline: str
    baseline_value: float
    depends_on: tuple[ModelName, ...] = ()  # of the models that can be changed without measuring again


class Manifest(Record):
    format: int = MANIFEST_FORMAT
    release: str
    parent: str | None = None  # the release that this one was made from, or replaced
    models: dict[ModelName, PinnedModel]
    labels: tuple[str, ...]
    preparation: Preparation
    guidance: Guidance
    scoring: Scoring
    training_data: tuple[DataSource, ...] = ()
    scores: tuple[Score, ...] = ()
    recipe: JsonValue = None

    @property
    def state_owner(self) -> str:
        """The weights that session state is bound to. A new classifier leaves live scans alone."""
        return "".join(self.models[name].sha256[:8] for name in ("encoder", "guidenet", "skill"))

    def folder(self, name: ModelName) -> str:
        return self.models[name].folder or name

    def model_path(self, repository: Path, name: ModelName) -> Path:
        return repository / self.folder(name) / str(self.models[name].version) / "model.onnx"


def read_manifest(repository: Path, file: str = MANIFEST) -> Manifest:
    try:
        fields = json.loads((repository / file).read_bytes())
        if fields["format"] > MANIFEST_FORMAT:
            raise InvalidInput("bad_repository", "The model repository needs a later version of Sonoguide.")
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_repository", error.errors()) from None
    except (OSError, ValueError, KeyError, TypeError):
        raise InvalidInput("bad_repository", f"{repository} has no readable {file}.") from None


def read_graphs(repository: Path, manifest: Manifest) -> dict[ModelName, bytes]:
    graphs = {}
    for name, pinned in manifest.models.items():
        path = manifest.model_path(repository, name)
        graphs[name] = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(graphs[name]).hexdigest() != pinned.sha256:
            raise InvalidInput("bad_repository", f"{path} is missing, or is not the file that the manifest pins.")
    return graphs


def shipped_repository() -> Path:
    """Inside the package in a wheel, and at the root of a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "model_repository"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "model_repository"
