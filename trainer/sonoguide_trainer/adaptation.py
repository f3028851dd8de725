"""The skill paper's meta evaluation: adapts a release on some of a site's patients, and scores it on the others."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonoguide.errors import InvalidInput
from sonoguide.release import DataSource, Manifest
from sonoguide.vocabulary import LANDMARKS
from sonoguide_trainer import sequences
from sonoguide_trainer.data.cvat import read_annotated_clips
from sonoguide_trainer.data.stills import lot_of
from sonoguide_trainer.evaluation import skill
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.networks.skill_pair import SharedPair
from sonoguide_trainer.recipe import Bilevel, fingerprint
from sonoguide_trainer.releases import Release, skill_files
from sonoguide_trainer.stages.bilevel import Windows, train_pair


class Adaptation(NamedTuple):
    pair: SharedPair
    measures: Comparison
    source: DataSource

    @property
    def is_better(self) -> bool:
        """Whether the mean Dice rose by more than the skill's root mean squared error did."""
        before, after = (
            np.nanmean([row[f"Dice, {name}"] for name in LANDMARKS]) - row["MSE"] ** 0.5
            for row in self.measures.values()
        )
        return bool(after > before)


def adapt(workshop: Workshop, base: Release, site: Path, share: float, recipe: Bilevel) -> Adaptation:
    pair, encode = base.skill_pair(), base.encode
    clips = read_annotated_clips(site, base.manifest.preparation.landmarks_size)
    patients = sorted({clip.patient for clip in clips if all(clip.labelled)}, key=lot_of)
    if len(patients) < 3:
        raise InvalidInput("missing_data", "Adapting needs at least 3 patients with all three landmarks labelled.")
    taught = patients[: min(max(round(share * len(patients)), 2), len(patients) - 1)]
    for_task = [clip for clip in clips if clip.patient in taught[::2] or clip.patient not in patients]
    for_skill = [clip for clip in clips if clip.patient in taught[1::2]]
    scored_on = [
        sequences.of_clip(clip) for clip in clips if clip.patient in patients[len(taught) :] and all(clip.labelled)
    ]

    def measures() -> dict[str, float]:
        if not (judged := skill.judge(skill.as_trained(pair, encode), scored_on, pair.definition)):
            raise InvalidInput("missing_data", "No held-out clip is longer than the skill window.")
        return skill.task_measures(judged) | skill.skill_measures(judged, pair.definition)

    before = measures()
    windows = (
        Windows(sequences.Scans(None, group, fully_labelled=whole), pair.definition, encode)
        for group, whole in ((for_task, False), (for_skill, True), (for_task, True))
    )
    key = fingerprint(
        base.manifest.release, recipe, [[clip.digest for clip in group] for group in (for_task, for_skill)]
    )
    train_pair(workshop, key, pair, recipe, *windows)
    amount = f"{len(for_task) + len(for_skill)} clips"
    source = DataSource(
        name="A site's clips", kind="real", amount=amount, trains=("landmarks", "skill"), note="The user's own."
    )
    return Adaptation(pair, {"as released": before, "adapted": measures()}, source)


def publish_adaptation(base: Release, adaptation: Adaptation, output: Path) -> Manifest:
    files = skill_files(adaptation.pair, base.graphs["encoder"], base.manifest.preparation.landmarks_size)
    return base.publish_changed(files, adaptation.source, [], output)
