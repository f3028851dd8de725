"""Trains GuideNet: first on scripted hands and recordings, then also on hands that follow its own advice."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from numpy.random import Generator

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput
from sonoguide.guidance.guidenet import target_input
from sonoguide.sensors import quaternions
from sonoguide_trainer.batches import Columns, Row, joined, stacked
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.guidance.calibration import calibrate, knows_the_way, run_scans
from sonoguide_trainer.models.guidance.familiarity import fit_familiarity
from sonoguide_trainer.models.guidance.guide import OUTPUTS, Guide
from sonoguide_trainer.models.guidance.loss import GUIDANCE, draw_batch, guidance_losses
from sonoguide_trainer.models.guidance.network import STATE_SIZE
from sonoguide_trainer.models.guidance.pose_errors import PoseErrors, with_pose_errors
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import GuideNetRecipe
from sonoguide_trainer.simulator.rollouts import Source, recorded_scan, simulate_scan
from sonoguide_trainer.simulator.scene import Scene
from sonoguide_trainer.simulator.sonographer import Listener

_SECOND_STAGE = {"follower_scans", "follower_steps"}


def train_guide(features: Features, start: Guide | None = None) -> Guide:
    """Trains and calibrates GuideNet. `start` is a released GuideNet to fine-tune."""
    recipe = features.corpus.recipe.guidenet
    if start is not None:
        _check_familiar(start, features)
    guide, key = _train_first_stage(features, features.runner, recipe, start)
    if start is None:
        fit_familiarity(guide.familiarity, features.training, features.validation, features.layout)

    make = partial(follower_scan, features, copy.deepcopy(guide))
    key = Key("follower scans", recipe={"sampling": Part(recipe.sampling, only={"follows_cue"})}, after=key)
    followers = features.runner.collect("follower-scans", key, recipe.follower_scans, make)
    draw = partial(draw_batch, joined([_training_scans(features), followers]), features.layout, recipe.sampling)
    schedule = recipe.model_copy(update={"steps": recipe.follower_steps, "learning_rate": recipe.learning_rate / 2})
    key = Key("guidenet on followers", recipe={"guidenet": Part(recipe, only=_SECOND_STAGE)}, after=key)
    features.runner.fit("guidenet-2", key, guide.network, schedule, draw, partial(guidance_losses, recipe))
    calibrate(guide, _validation_scans(features))
    return guide


def train_variant(features: Features, recipe: GuideNetRecipe, seed: int) -> Guide:
    """Trains a variant for an ablation. It skips the second stage, whose scans would differ between variants."""
    guide, _ = _train_first_stage(features, features.runner.with_seed(features.runner.seed + seed), recipe)
    calibrate(guide, _validation_scans(features))
    return guide


def _train_first_stage(
    features: Features, runner: Runner, recipe: GuideNetRecipe, start: Guide | None = None
) -> tuple[Guide, Key]:
    """Trains on scripted hands and recordings. Returns the network and its checkpoint's key."""
    torch.manual_seed(runner.seed)
    guide = Guide(recipe.shape, features.layout) if start is None else copy.deepcopy(start)
    guide.variance_scales.fill_(1)
    unused = dict.fromkeys([*_SECOND_STAGE, "validation_scans"], True) | {"sampling": {"follows_cue"}}
    settings = {"guidenet": Part(recipe, without=unused)}
    key = Key("guidenet", recipe=settings, model=_weight_sums(guide), after=_scans_key(features))
    draw = partial(draw_batch, _training_scans(features), features.layout, recipe.sampling)
    runner.fit("guidenet-1", key, guide.network, recipe, draw, partial(guidance_losses, recipe))
    return guide.eval(), key


def _weight_sums(guide: Guide) -> list[float]:
    return [weight.sum().item() for weight in guide.network.parameters()]


def recorded_scans(features: Features, split: Split) -> list[Columns]:
    """Returns each real recording of a split as a table of one row."""
    return [
        stacked([recorded_scan(recording, features.encode, features.layout.targets)])
        for recording in features.corpus.recordings(split)
    ]


def _check_familiar(guide: Guide, features: Features) -> None:
    """Refuses recordings that the encoder does not know. Fine-tuning keeps it, and its pose would mean nothing."""
    recorded = [
        run_scans(guide, scan)["familiarity"] > GUIDANCE.min_familiarity for scan in recorded_scans(features, "train")
    ]
    if recorded and torch.cat(recorded).float().mean() < 0.5:
        raise InvalidInput(
            "unfamiliar_recordings", "The release does not know this imagery. Train without --fine-tune."
        )


def _training_scans(features: Features) -> Columns:
    count = features.corpus.recipe.guidenet.scans
    simulated = features.runner.collect("scans", _scans_key(features), count, _scan_maker(features, "train"))
    recorded = recorded_scans(features, "train")
    # However few the recordings are, they make up at least a third of what is drawn.
    return joined([simulated, *recorded * max(count // (2 * len(recorded) or 1), 1)])


def _validation_scans(features: Features) -> Columns:
    count = features.corpus.recipe.guidenet.validation_scans
    scans = features.runner.collect(
        "validation-scans", _scans_key(features), count, _scan_maker(features, "validation")
    )
    return with_pose_errors(
        joined([scans, *recorded_scans(features, "validation")]), features.layout, features.runner.rng("calibration")
    )


def _scans_key(features: Features) -> Key:
    sampling = Part(features.corpus.recipe.guidenet.sampling, only={"from_phantom"})
    return Key("scans", recipe={"sampling": sampling}, after=features.key)


def _scan_maker(features: Features, split: Split) -> Callable[[Generator], Row]:
    return lambda rng: simulate_scan(_scene(features, split, rng), features.encode, features.layout.targets, rng)


def _scene(features: Features, split: Split, rng: Generator) -> Scene:
    volumes = [volume for volume in features.corpus.varied_volumes if volume.target in features.layout.targets]
    wants_real = rng.random() > features.corpus.recipe.guidenet.sampling.from_phantom
    pool = [volume for volume in volumes if volume.real == wants_real] or volumes
    return Scene(pool[rng.integers(len(pool))], volumes, features.corpus.still_cache(split), rng)


def follower_scan(features: Features, guide: Guide, rng: Generator) -> Row:
    """Simulates a scan whose hand follows `guide`, which misreads a real volume as it would an unseen fetus.

    The scan keeps those errors. If the hand followed the true pose and the errors came afterwards, it would always
    come to rest on the plane, and the network would learn that a resting hand has arrived.
    """
    scene = _scene(features, "train", rng)
    listener = Listener(rng, person=rng.random() < features.corpus.recipe.guidenet.sampling.follows_cue)
    follower = _Follower(guide, scene.volume.target, listener)
    targets = features.layout.targets
    if not scene.volume.real:
        return simulate_scan(scene, features.encode, targets, rng, adviser=follower)
    errors = PoseErrors(features.layout, rng, 1)

    def misread(pixels: Pixels) -> Floats:
        return errors(torch.tensor(features.encode(pixels))[None, None])[0, 0].numpy()

    return simulate_scan(scene, misread, targets, rng, adviser=follower) | {"source": Source.MISREAD_VOLUME.value}


class _Follower:
    """Tells a hand GuideNet's `to_target`, once that has warmed up and knows the way."""

    def __init__(self, guide: Guide, target: Target, listener: Listener) -> None:
        self._guide = guide
        self._listener = listener
        self._target = target_input(target, guide.network.layout.targets)
        self._state = torch.zeros(1, STATE_SIZE)
        self._steps = 0

    @torch.inference_mode()
    def __call__(self, features: Floats, turn: Floats, gaze: Floats) -> Floats:
        inputs = (torch.tensor(each)[None] for each in (features, self._target, turn, gaze))
        found = dict(zip(OUTPUTS, self._guide(*inputs, self._state), strict=True))
        self._state = found["next_state"]
        self._steps += 1
        is_ready = self._steps > GUIDANCE.warm_up_steps and knows_the_way(found).item()
        return self._listener.hear(quaternions.to_degrees(found["to_target_mean"][0].numpy()) if is_ready else None)
