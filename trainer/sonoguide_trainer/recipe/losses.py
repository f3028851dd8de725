"""The weight of each term of each stage's loss. `default_recipe.toml` says what each one is."""

from sonoguide_trainer.recipe.section import Chance, Section, Weight


class EncoderLosses(Section):
    """The weights of the encoder's tasks."""

    plane: Weight = 1.3
    target: Weight = 0.4
    pose: Weight = 2.5
    pooled_pose: Weight = 0.7
    distance: Weight = 1.5
    facing: Weight = 0.6
    coordinates: Weight = 5
    masks: Weight = 6
    presence: Weight = 0.6
    heatmaps: Weight = 0.25
    points: Weight = 3
    faults: Weight = 8
    upside_down: Weight = 0.5
    early: Weight = 0
    other_mode: Weight = 0
    shaft_pixel: Weight = 4
    region_pixel: Weight = 12
    label_smoothing: Chance = 0.03


class LandmarksLosses(Section):
    """The weights of the segmenter's terms, on single frames."""

    pixels: Weight = 1.5
    dice: Weight = 1
    outlines: Weight = 4
    plane: Weight = 0
    small_landmark_pixel: Weight = 4


class SkillLosses(Section):
    """The weight of the skill head's one term, on single frames."""

    frame_dice: Weight = 10


class BilevelLosses(Section):
    """The weights of both predictors' terms, on windows of frames."""

    dice: Weight = 1
    pixels: Weight = 3
    small_landmark_pixel: Weight = 4
    window_skill: Weight = 1
    frame_dice: Weight = 1


class GuideNetLosses(Section):
    """The weights of GuideNet's outputs."""

    side: Weight = 3
    to_target: Weight = 1
    next_step: Weight = 1
    gaze: Weight = 1
    centres: Weight = 1
