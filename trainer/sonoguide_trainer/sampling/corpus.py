"""The data of one training run, without what its recipe holds out."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from sonoguide.anatomy import Target
from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide.releases.manifest import Manifest
from sonoguide_trainer.augment.still_cache import Locate, StillCache
from sonoguide_trainer.datasets.cvat import AnnotatedClip, read_annotated_clips
from sonoguide_trainer.datasets.recordings import Recording, read_recordings
from sonoguide_trainer.datasets.splits import Split, hash_fraction
from sonoguide_trainer.datasets.still_sets import HC18, read_stills
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.keys import fingerprint
from sonoguide_trainer.labels import PLANES, TARGETS
from sonoguide_trainer.recipe import EncoderPhase, MarkedVolume, Recipe
from sonoguide_trainer.recipe.sampling import SequenceSampling
from sonoguide_trainer.sampling.frame_sampler import FrameSampler
from sonoguide_trainer.sampling.sequences import SequenceSampler
from sonoguide_trainer.simulator.volumes import Volume, despeckled, phantom_volume, read_volume

Role = Literal["task", "skill"]

_SEEN_SPLITS: tuple[Split, ...] = ("train", "validation")


@dataclass
class Corpus:
    """A data folder as a recipe sees it. Each part is read when it is first needed.

    Given a `release`, it leaves out the planes and anatomies that the release never had.
    """

    data: Path
    recipe: Recipe
    release: Manifest | None = None
    _caches: dict[tuple[Split, Size], StillCache] = field(default_factory=dict)
    _clips: dict[Size, list[AnnotatedClip]] = field(default_factory=dict)

    @property
    def targets(self) -> tuple[Target, ...]:
        """Returns the anatomies that it has a phantom of, and outlines."""
        return self.release.contract.targets if self.release else TARGETS

    def stills(self, split: Split, without: Collection[str] = ()) -> list[Still]:
        """Returns a split's stills, except those that the recipe or `without` holds out."""
        left_out = {*self.recipe.hold_out, *without}
        return [still for still in self._stills if still.split == split and not still.kinds & left_out]

    def held_out_stills(self) -> list[Still]:
        """Returns the held-out stills of every split, since no stage saw any of them."""
        return [still for still in self._stills if still.kinds & set(self.recipe.hold_out)]

    def recordings(self, split: Split) -> list[Recording]:
        """Returns a split's real recordings."""
        return [recording for recording in self._recordings if recording.split == split]

    def still_cache(self, split: Split = "train", size: Size | None = None) -> StillCache:
        """Returns a split's decoded stills, for the encoder's size unless another is given."""
        key = split, size or self.recipe.encoder.size
        if key not in self._caches:
            self._caches[key] = StillCache(self.stills(split), key[1])
        return self._caches[key]

    def examples(self, split: Split = "train", phase: EncoderPhase | None = None) -> FrameSampler:
        """Returns a sampler of a split's frames. With a `phase`, it follows that phase's mix and exclusions."""
        volumes = self.volumes if phase and not phase.despeckled else self.varied_volumes
        kept = [volume for volume in volumes if not (phase and volume.name in phase.without)]
        stills = self.still_cache(split).subset(self.stills(split, phase.without if phase else ()))
        mix = (phase or self.recipe.encoder.phases[-1]).mix
        return FrameSampler(stills, kept, self.recordings(split), mix, self.recipe.sampling)

    def stills_for(self, role: Role) -> list[Still]:
        """Returns the training stills of one predictor. The two share no patient.

        A still with no masks, or with only HC18's outline, cannot teach skill. Patients with only such stills all teach
        the task.
        """
        stills = self.stills("train")
        for_skill = [x for x in stills if x.has_masks and x.source != HC18 and self._role(x.patient) == "skill"]
        patients = {still.patient for still in for_skill}
        return for_skill if role == "skill" else [still for still in stills if still.patient not in patients]

    def examples_for(self, role: Role, size: Size | None = None, *, locate: Locate | None = None) -> FrameSampler:
        """Returns a sampler of one predictor's patients and volumes. With `locate`, the stills are close-ups."""
        stills = self.stills_for(role)
        if not any(still.has_masks for still in stills):
            raise InvalidInput("missing_data", f"No patient with masks is left for the {role} predictor.")
        size = size or self.recipe.landmarks.size
        if locate:
            still_cache = StillCache(stills, size, locate=locate)
        else:
            still_cache = self.still_cache("train", size).subset(stills)
        names = [marks.name for marks in self.marked_volumes()][("task", "skill").index(role) :: 2]
        return FrameSampler(
            still_cache,
            [v for v in self.varied_volumes if v.name in names or not v.real],
            [],
            self.recipe.encoder.phases[-1].mix,
            self.recipe.sampling,
        )

    def bilevel_scans(
        self, sampling: SequenceSampling, size: Size | None = None, anatomies: Collection[Target] = TARGETS
    ) -> tuple[SequenceSampler, SequenceSampler, SequenceSampler]:
        """Returns the samplers for the task predictor, for the skill predictor, and for choosing a round."""
        task = self.examples_for("task", size)
        skill = self.examples_for("skill", size)
        clips = self.clips("train", size)
        for_task, for_skill = ([c for c in clips if self._role(c.patient) == role] for role in ("task", "skill"))
        return (
            SequenceSampler(task, for_task, sampling, anatomies, fully_labelled=False),
            SequenceSampler(skill, for_skill, sampling, anatomies, fully_labelled=True),
            SequenceSampler(task, for_task, sampling, anatomies, fully_labelled=True),
        )

    def clips(self, split: Split, size: Size | None = None) -> list[AnnotatedClip]:
        """Returns a split's annotated clips, at the segmenter's size unless another is given."""
        size = size or self.recipe.landmarks.size
        if self.recipe.clips is not None and size not in self._clips:
            self._clips[size] = read_annotated_clips(self.data / self.recipe.clips, size)
        return [clip for clip in self._clips.get(size, []) if clip.split == split]

    def clips_key(self) -> str:
        """Returns a digest of the annotated training clips."""
        return fingerprint([clip.digest for clip in self.clips("train")])

    @cached_property
    def volumes(self) -> list[Volume]:
        """Returns the real volumes and the phantom of each target."""
        real = [read_volume(self.data, marks) for marks in self.marked_volumes()]
        return [*real, *map(phantom_volume, self.targets)]

    @cached_property
    def varied_volumes(self) -> list[Volume]:
        """Returns the volumes, and a copy of each real one with less speckle."""
        return [*self.volumes, *(despeckled(volume) for volume in self.volumes if volume.real)]

    def marked_volumes(self, without: Collection[str] = ()) -> list[MarkedVolume]:
        """Returns the recipe's entries for the volumes that neither it nor `without` holds out."""
        return [marks for marks in self.recipe.volumes if marks.name not in {*self.recipe.hold_out, *without}]

    def key(self, without: Collection[str] = ()) -> str:
        """Returns a digest of the seed, and of all training and validation data but the annotated clips."""
        stills = [self._digests[still] for split in _SEEN_SPLITS for still in self.stills(split, without)]
        if absent := [marks.name for marks in self.marked_volumes(without) if not (self.data / marks.path).exists()]:
            raise InvalidInput("missing_data", f"The data folder lacks the recipe's volumes: {', '.join(absent)}.")
        volumes = [
            (m.model_dump(exclude={"credit"}), _digest(self.data / m.path)) for m in self.marked_volumes(without)
        ]
        return fingerprint(self.recipe.seed, stills, volumes, *(recording.digest for recording in self._recordings))

    def test_key(self) -> str:
        """Returns a digest of the images and the volumes that only evaluation sees."""
        held_out = [marks for marks in self.recipe.volumes if marks.name in self.recipe.hold_out]
        volumes = [(marks.model_dump(exclude={"credit"}), _digest(self.data / marks.path)) for marks in held_out]
        return fingerprint([_digest(still.path) for still in self.stills("test")], volumes)

    @property
    def frame_settings(self) -> dict[str, object]:
        """Returns the parts of the recipe that decide which frames are drawn after the encoder's training."""
        return {"sampling": self.recipe.sampling, "mix": self.recipe.encoder.phases[-1].mix}

    def _role(self, patient: str) -> Role:
        return "skill" if hash_fraction(f"role of {patient}") < self.recipe.skill.patient_share else "task"

    @cached_property
    def _stills(self) -> list[Still]:
        stills = read_stills(self.data, self.recipe.stills, self.recipe.outlines)
        known = {
            *PLANES,
            *(kind for still in stills for kind in still.kinds),
            *(marks.name for marks in self.recipe.volumes),
        }
        if unknown_names := ", ".join(sorted(set(self.recipe.hold_out) - known)):
            raise InvalidInput(
                "bad_config", f"hold_out names no volume, plane, scanner or group of stills: {unknown_names}."
            )
        planes = {*(self.release.labels if self.release else PLANES), *self.recipe.hold_out}
        return [
            still if still.anatomy in (None, *self.targets) else replace(still, anatomy=None, outlines=())
            for still in stills
            if planes.intersection(still.planes)
        ]

    @cached_property
    def _digests(self) -> dict[Still, str]:
        """Returns a digest of everything that training can see of each still."""
        return {
            still: fingerprint(
                [_digest(path) for path in (still.path, still.mask_path) if path],
                [(outline.landmark, outline.shape, outline.points.tolist()) for outline in still.outlines],
                (still.patient, still.split, still.planes, still.anatomy, still.pixel_size_mm, still.perimeter_mm),
            )
            for still in self._stills
            if still.split != "test"
        }

    @cached_property
    def _recordings(self) -> list[Recording]:
        folder = self.recipe.recordings
        return [] if folder is None else read_recordings(self.data / folder, self.recipe.encoder.size)


def _digest(path: Path) -> str:
    """Returns a digest of a file, or of the files in a folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return fingerprint([hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()])
