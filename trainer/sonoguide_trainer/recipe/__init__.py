"""The recipe: every setting that decides what a training run makes.

`default_recipe.toml` holds the default one, and a user's config file overrides any part of it.
"""

import tomllib
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from sonoguide.anatomy import Target
from sonoguide.anatomy.records import Vector
from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide.releases.manifest import SkillDefinition
from sonoguide_trainer.recipe.losses import BilevelLosses, EncoderLosses, GuideNetLosses, LandmarksLosses, SkillLosses
from sonoguide_trainer.recipe.sampling import (
    ClassifierSampling,
    FrameSampling,
    GuideNetSampling,
    LandmarksSampling,
    SequenceSampling,
    SkillSampling,
    UNetSampling,
)
from sonoguide_trainer.recipe.section import Section as Section

DEFAULT_RECIPE = Path(__file__).parents[1] / "default_recipe.toml"

Weighting = Literal["rank", "minmax", "none"]


class MarkedLandmark(Section):
    """A landmark's position in a volume. A `paired` one has a twin across the midline."""

    at: Vector
    paired: bool = False


class CutRange(NamedTuple):
    """The elevations at which a cut with one nod is standard, in degrees. Both angles are positive towards the feet."""

    nod: float
    least_elevation: float
    greatest_elevation: float


class MarkedVolume(Section):
    """A 3D volume and its standard plane. Points are in the file's LPS millimetres."""

    name: str
    path: Path
    target: Target
    front: Vector  # the two ends of the anatomy's long axis, on the plane
    back: Vector
    top: Vector  # the anatomy's end straight above the plane, towards the crown
    width_mm: PositiveFloat
    landmarks: tuple[MarkedLandmark, MarkedLandmark]
    standard_cuts: tuple[CutRange, ...] = ()  # with none, a cut is standard within a fixed angle of the plane
    credit: str = ""

    @model_validator(mode="after")
    def _spans_a_plane(self) -> Self:
        if not np.cross(np.subtract(self.back, self.front), np.subtract(self.top, self.front)).any():
            raise ValueError("front, back and top lie on one line")
        return self

    @field_validator("standard_cuts")
    @classmethod
    def _enclose_some_cuts(cls, rows: tuple[CutRange, ...]) -> tuple[CutRange, ...]:
        if len(rows) == 1 or not all(first.nod < second.nod for first, second in pairwise(rows)):
            raise ValueError("give at least two rows, in rising order of nod")
        if not all(row.least_elevation <= row.greatest_elevation for row in rows):
            raise ValueError("each row is a nod, then the least elevation, then the greatest")
        return rows


class Schedule(Section):
    """How long and how fast one model trains."""

    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: float = 0.02


class Mix(Section):
    """The shares of a batch that come from each source. The rest are slices of the phantom."""

    distractors: float = 0.05
    stills: float = 0.41
    volumes: float = 0.41


class EncoderPhase(Schedule):
    """One phase of the encoder's training. Each goes on from the one before."""

    without: tuple[str, ...] = ()  # volumes and groups of stills that this phase leaves out
    despeckled: bool = True  # also show each volume as a scanner with speckle reduction would
    mix: Mix = Mix()
    frozen_stages: NonNegativeInt | None = None  # freezing more stages makes a long phase cheaper


class EncoderRecipe(Section):
    """The encoder's network and training."""

    backbone: str
    pretrained: bool
    size: Size
    frozen_stages: NonNegativeInt
    phases: tuple[EncoderPhase, ...]
    eight_bit: bool = False  # whether the encoder and the segmenter are served in 8 bits
    losses: EncoderLosses = EncoderLosses()


class HeadRecipe(Schedule):
    """The training of a small model on cached features."""

    examples: PositiveInt  # how many frames' features are cached


class ClassifierRecipe(HeadRecipe):
    """The classifier's training. It has a closed form, so the schedule is only for the gaze strand."""

    gaze_strand: bool = False
    refused_share: float = Field(default=0.08, ge=0, lt=1)  # the share of validation planes refused as too far off
    doubted_share: float = Field(default=0.02, ge=0, lt=1)  # and the share that the logistic head calls unknown
    logistic_decay: PositiveFloat = 3e-3
    sampling: ClassifierSampling = ClassifierSampling()


class SkillWindow(Section, SkillDefinition):
    """How a window's skill follows from its frames."""

    model_config = ConfigDict(extra="forbid")


class Bilevel(Schedule):
    """Bi-level training. A round is `steps` steps, with `batch_size` windows for each predictor."""

    rounds: PositiveInt = 1
    burn_in_rounds: NonNegativeInt = 0  # the first rounds, which are never chosen
    selection_batches: PositiveInt = 6
    weighting: Weighting = "rank"
    skill_rate_ratio: PositiveFloat = 1  # the skill predictor's learning rate over the task predictor's
    losses: BilevelLosses = BilevelLosses()
    sampling: SequenceSampling = SequenceSampling()


class SkillRecipe(HeadRecipe):
    """The skill score's training. The schedule is for the head's first stage, on cached frames."""

    patient_share: float = Field(default=0.35, gt=0, lt=1)  # the share of training patients that teach skill
    fault_penalty: float = 0.0
    window: SkillWindow = SkillWindow()
    bilevel: Bilevel = Bilevel(steps=30, batch_size=4, learning_rate=5e-5)
    losses: SkillLosses = SkillLosses()
    sampling: SkillSampling = SkillSampling()


class LandmarksRecipe(Schedule):
    """The segmenter's input size and its training on single frames."""

    size: Size
    head_rate_ratio: PositiveFloat = 1  # the learning rate of the decoder and the opinion over the backbone's
    losses: LandmarksLosses = LandmarksLosses()
    sampling: LandmarksSampling = LandmarksSampling()


class GuideNetShape(Section):
    """GuideNet's structure. The switches are for ablations."""

    centres: PositiveInt  # the number of gaze centres, the paper's L
    gaze: bool = True
    probe: bool = True
    pathway: bool = True
    variance: bool = True
    quaternion_prior: NonNegativeFloat = 50  # the weight of the unit-length term, the paper's η


class GuideNetRecipe(Schedule):
    """GuideNet's simulated scans and its training. The schedule is for the first stage."""

    shape: GuideNetShape
    scans: PositiveInt  # how many scans have a scripted hand
    validation_scans: PositiveInt
    follower_scans: PositiveInt  # how many have a hand that follows the half-trained network
    follower_steps: PositiveInt
    losses: GuideNetLosses = GuideNetLosses()
    sampling: GuideNetSampling = GuideNetSampling()


class EvaluationRecipe(Section):
    """How many simulated cases a release is scored on."""

    runs: PositiveInt  # closed-loop scans for each volume
    phantom_runs: PositiveInt | None = None  # the same for each phantom; by default, `runs`
    resting_stills: PositiveInt = 60  # the most stills of each target on which a resting hand is scored
    scans: PositiveInt  # scripted scans for each volume
    ablation_steps: PositiveInt | None = None  # by default, the steps of GuideNet's first stage
    ablation_seeds: PositiveInt = 3
    sequences: PositiveInt = 200  # the most sequences on which skill is scored
    look_alikes: PositiveInt = 50  # generated views of each kind


class PaperSkill(Bilevel):
    """The skill paper's experiments. `start` trains one U-Net, and the schedule trains each variant on from it."""

    size: Size = Size(128, 96)
    unet_width: PositiveInt = 24
    pretrained: bool = True  # whether the ResNet-18 starts from ImageNet
    start: Schedule = Schedule(steps=5000, batch_size=16, learning_rate=3e-3, weight_decay=0.05)
    start_losses: LandmarksLosses = LandmarksLosses()
    start_sampling: UNetSampling = UNetSampling()
    windows: PositiveInt = 2400  # cached for each predictor, so that every variant learns from the same ones
    batch_sizes: tuple[PositiveInt, ...] = (16, 32, 64)  # each sees as many windows as `batch_size` does
    seeds: PositiveInt = 3  # how often one variant is repeated, to show the noise
    site: str = "Aloka"  # the scanner or group of stills that only the meta evaluation sees
    site_shares: tuple[PositiveFloat, ...] = (0.2, 0.4, 0.6)
    site_steps: PositiveInt = 80


class TwinRecipe(Schedule):
    """The continual-learning paper's experiments. The schedule is for the first stage."""

    backbone: str = "resnet50.a1_in1k"
    pretrained: bool = True
    size: Size = Size(160, 128)
    trained_blocks: PositiveInt = 3  # the last blocks learn, and the output of the others is cached
    views: PositiveInt = 5  # the copies of each training image
    new_steps: PositiveInt = 150  # the steps of the second stage
    new_learning_rate: PositiveFloat = 1e-3


class Comparisons(Section):
    """The settings of `train compare`. A release does not record them."""

    skill: PaperSkill = PaperSkill(steps=360, batch_size=8, learning_rate=5e-4, selection_batches=2)
    twin: TwinRecipe = TwinRecipe(steps=60, batch_size=24, learning_rate=1e-3)


class Recipe(Section):
    """A whole recipe. A release's manifest records the one that made it."""

    seed: NonNegativeInt
    hold_out: tuple[str, ...]  # volumes, planes, scanners and groups of stills that no stage may see
    volumes: tuple[MarkedVolume, ...]
    recordings: Path | None = None  # a folder of real recordings, in the data folder
    clips: Path | None = None  # a folder of annotated clips, in the data folder
    stills: tuple[Path, ...] = ()  # more folders of images, each with a labels.csv
    outlines: tuple[Path, ...] = ()  # tables of outlines or calipers, for any of the stills
    sampling: FrameSampling = FrameSampling()
    encoder: EncoderRecipe
    classifier: ClassifierRecipe
    landmarks: LandmarksRecipe
    skill: SkillRecipe
    guidenet: GuideNetRecipe
    evaluation: EvaluationRecipe
    comparisons: Comparisons = Comparisons()


def load_recipe(config: Path | None = None, base: Recipe | None = None, **overrides: Any) -> Recipe:
    """Returns `base`, or the default recipe, changed first by the `config` file and then by `overrides`."""
    settings = (base or Recipe.model_validate(tomllib.loads(DEFAULT_RECIPE.read_text("utf-8")))).model_dump()
    try:
        if config is not None:
            settings = _merged(settings, tomllib.loads(config.read_text(encoding="utf-8-sig")))
        return Recipe.model_validate(_merged(settings, overrides))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidInput("bad_config", f"The config is not TOML in UTF-8: {error}") from None
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_config", error.errors()) from None


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
