"""The `adapt-skill` command: trains a release on some of a site's patients, and scores it on the others.

The skill paper calls this meta evaluation.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.errors import InvalidInput
from sonoguide.releases.manifest import Calibration, DataSource, Manifest
from sonoguide_trainer.datasets.cvat import AnnotatedClip, read_site
from sonoguide_trainer.datasets.splits import hash_fraction
from sonoguide_trainer.evaluation import skill
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.models.quantisation import CALIBRATION_FRAMES
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.bilevel import WindowSampler, train_pair
from sonoguide_trainer.models.skill.pairs import SharedPair
from sonoguide_trainer.recipe import Bilevel
from sonoguide_trainer.release.calibration import MarkedImage, calibrations
from sonoguide_trainer.release.files import Release, graphs_of, skill_files
from sonoguide_trainer.sampling import sequences

_MIN_PATIENTS = 3  # one for each predictor, and one to score them on


class Adaptation(NamedTuple):
    """The adapted networks, with their measures before and after."""

    pair: SharedPair
    measures: Comparison
    source: DataSource
    clips: list[AnnotatedClip]  # the clips that only the skill predictor learnt from

    @property
    def is_better(self) -> bool:
        """Returns whether the mean Dice rose by more than the skill's root mean squared error did."""
        before, after = (
            np.nanmean([value for name, value in row.items() if name.startswith("Dice")]) - row["MSE"] ** 0.5
            for row in self.measures.values()
        )
        return bool(after > before)


def adapt(runner: Runner, base: Release, site: Path, share: float, recipe: Bilevel) -> Adaptation:
    """Trains on a `share` of the site's patients, and measures on the rest."""
    clips = _checked_clips(base, site)
    pair = base.skill_pair()
    encode = base.encode
    patients = sorted({clip.patient for clip in clips if clip.is_fully_labelled}, key=hash_fraction)
    training_patients = patients[: min(max(round(share * len(patients)), 2), len(patients) - 1)]
    for_task = [clip for clip in clips if clip.patient in training_patients[::2] or clip.patient not in patients]
    for_skill = [clip for clip in clips if clip.patient in training_patients[1::2]]
    scored_on = [
        sequences.from_clip(clip)
        for clip in clips
        if clip.patient in patients[len(training_patients) :] and clip.is_fully_labelled
    ]
    before = skill.measures(pair, encode, scored_on)
    windows = (
        WindowSampler(sequences.SequenceSampler(None, group, recipe.sampling, fully_labelled=whole), pair, encode)
        for group, whole in ((for_task, False), (for_skill, True), (for_task, True))
    )
    digests = [[clip.digest for clip in group] for group in (for_task, for_skill)]
    settings = {"bilevel": Part(recipe, only={"sampling"}), "seed": runner.seed}
    key = Key("site windows", digests, settings, model=base.manifest.release)
    train_pair(runner, key, pair, recipe, *windows)
    amount = f"{len(for_task) + len(for_skill)} clips or stills"
    source = DataSource(
        name="A site's clips", kind="real", amount=amount, trains=("landmarks", "skill"), note="The user's own."
    )
    after = skill.measures(pair, encode, scored_on)
    return Adaptation(pair, {"as released": before, "adapted": after}, source, for_skill)


def publish_adaptation(base: Release, adaptation: Adaptation, output: Path) -> Manifest:
    """Publishes the adapted models. The lengths' corrections were for the old segmenter, so it sets them again."""
    frames = [frame for clip in adaptation.clips for frame in clip.frames] if base.recipe.encoder.eight_bit else []
    calibration = frames[:: len(frames) // CALIBRATION_FRAMES + 1]
    files = skill_files(adaptation.pair, base.layout, base.manifest.preparation.landmarks_size, calibration)
    served = ServedRelease(base.manifest, base.graphs | graphs_of(files))
    # The service takes its second look at a frame's own detail, so a shrunken one would show another bias.
    cases = (
        MarkedImage(ANATOMIES[clip.anatomy], *original) for clip in adaptation.clips for original in clip.originals
    )
    old = base.manifest.scoring.calibrations
    # A few clips cannot show that the error has shrunk.
    fresh = {
        name: found.model_copy(update={"error": max(found.error, old.get(name, found).error)})
        for name, found in calibrations(served.pipeline, cases).items()
    }
    unscaled = {name: Calibration(error=math.hypot(each.error, each.scale - 1)) for name, each in old.items()}
    scoring = base.manifest.scoring.model_copy(update={"calibrations": unscaled | fresh})
    return base.publish_changed(files, adaptation.source, [], output, scoring=scoring)


def _checked_clips(base: Release, folder: Path) -> list[AnnotatedClip]:
    """Reads a site's clips, and refuses them once, with every problem that would stop the adaptation."""
    clips, problems, unread_rows = read_site(folder, base.manifest.preparation.landmarks_size)
    members = base.manifest.contract.anatomies
    for name in sorted({clip.anatomy for clip in clips}):
        if name not in members or not members[name].landmarks:
            problems.add(InvalidInput("old_release", f"The release does not outline the {name}. Train a new one."))
    patients = len({clip.patient for clip in clips if clip.is_fully_labelled})
    # A row that could not be read may be one more patient, once its own problem is fixed.
    if unread_rows is not None and patients + unread_rows < _MIN_PATIENTS:
        message = f"Adapting needs {_MIN_PATIENTS} patients with every landmark labelled, and has {patients}."
        if lacking := dict.fromkeys(name for clip in clips for name in clip.lacking_labels):
            message += f" Some CVAT tasks have no label for: {', '.join(lacking)}."
        elif sum(len(clip.frames) == 1 for clip in clips) > patients:
            message += " If one export holds several patients' stills, give each still a row with an 'image' column."
        problems.add(InvalidInput("missing_data", message))
    problems.raise_all()
    return clips
