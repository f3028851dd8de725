"""How often each kind of example is drawn. `default_recipe.toml` says what each figure is."""

from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from sonoguide_trainer.recipe.section import Chance, Section, Weight


class Odds(Section):
    """The relative odds of several choices, with a field for each. They need not add up to 1."""

    @property
    def chances(self) -> NDArray[np.float64]:
        """Returns each choice's probability, in the order of the fields."""
        odds = np.array([value for _, value in self], dtype=float)
        return odds / odds.sum()

    def choose(self, rng: Generator) -> str:
        """Returns the name of one choice, drawn at these odds."""
        names = list(type(self).model_fields)
        return names[rng.choice(len(names), p=self.chances)]

    @model_validator(mode="after")
    def _allows_a_choice(self) -> Self:
        if not any(value for _, value in self):
            raise ValueError("at least one of the odds must be above 0")
        return self


class FaultOdds(Odds):
    """The odds of each fault that is added to a frame."""

    shadow: Weight = 0.34
    blur: Weight = 0.26
    too_bright: Weight = 0.2
    too_dark: Weight = 0.2


class LookAlikeOdds(Odds):
    """The odds of each kind of look-alike: real echoes that resemble a plane and are none."""

    collage: Weight = 0.12
    beside_the_anatomy: Weight = 0.24
    swapped_inside: Weight = 0.2
    tissue_in_fluid: Weight = 0.13
    rows_of_bones: Weight = 0.21
    thigh_without_bone: Weight = 0.1
    real_bone: Weight = 0
    two_bones: Weight = 0
    spine: Weight = 0
    kidneys: Weight = 0
    doppler_trace: Weight = 0
    m_mode: Weight = 0
    rendering: Weight = 0


class FrameSampling(Section):
    """How single frames are drawn, for every stage that learns from them."""

    from_recording: Chance = 0.25
    look_alike: Chance = 0.83
    erased_landmarks: Chance = 0.17
    unzoomed: Chance = 0.12
    other_thigh: Chance = 0
    plain_screen: Chance = 0
    panels: Chance = 0
    slice_far_from_plane: Chance = 0.09
    slice_near_plane: Chance = 0.2
    fault_on_real: Chance = 0.22
    fault_on_simulated: Chance = 0.09
    mild_fault: Chance = 0.6
    upside_down: Chance = 0.08
    plane_balance: Chance = 0.4
    anatomy_balance: Chance = 0.6
    unknown_weight: PositiveFloat = 0.5
    other_view_weight: PositiveFloat = 1
    bone_weight: PositiveFloat = 1
    rare_head_weight: PositiveFloat = 2
    fault_odds: FaultOdds = FaultOdds()
    look_alike_odds: LookAlikeOdds = LookAlikeOdds()


class ClassifierSampling(Section):
    """How the frames whose features the classifier learns from are drawn."""

    extra_stills: Chance = 0.3


class LandmarksSampling(Odds):
    """The odds of each kind of frame that the segmenter learns from."""

    close_up: Weight = 0.38
    whole_still: Weight = 0.4
    any_frame: Weight = 0.22
    any_still: Weight = 0
    look_alike: Weight = 0
    plane_slice: Weight = 0


class SkillSampling(Section):
    """How the frames that the skill head starts on are drawn."""

    any_frame: Chance = 0.4
    another_fault: float = Field(default=0.45, ge=0, lt=1)


class SequenceSampling(Section):
    """How the sequences of bi-level training are drawn."""

    from_clip: Chance = 0.5
    from_volume: Chance = 0.2
    other_anatomy: Chance = 0.3


class HistoryOdds(Odds):
    """The odds of each kind of history that GuideNet has seen before a training window."""

    none: Weight = 0.55
    same_scan: Weight = 0.3
    other_scan: Weight = 0.15


class GuideNetSampling(Section):
    """How GuideNet's scans, and its windows of them, are drawn."""

    from_phantom: Chance = 0.3
    follows_cue: Chance = 0.5
    random_start: Chance = 0.7
    history_odds: HistoryOdds = HistoryOdds()


class UNetSampling(Section):
    """How the frames of the skill paper's U-Net are drawn."""

    fully_labelled: Chance = 0.7
    another_fault: float = Field(default=0.4, ge=0, lt=1)
