"""The data that one training run may see."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from sonoguide.errors import InvalidInput
from sonoguide.frames import Size
from sonoguide.vocabulary import TARGETS
from sonoguide_trainer.data.cvat import AnnotatedClip, read_annotated_clips
from sonoguide_trainer.data.recordings import Recording, read_recordings
from sonoguide_trainer.data.stills import Split, Still, lot_of, read_stills
from sonoguide_trainer.data.views import Gallery
from sonoguide_trainer.examples import Examples
from sonoguide_trainer.recipe import EncoderPhase, MarkedVolume, Mix, Recipe, fingerprint
from sonoguide_trainer.sequences import Scans
from sonoguide_trainer.simulator.volumes import Volume, despeckled, phantom_volume, read_volume

Role = Literal["task", "skill"]


@dataclass
class Corpus:
    """Leaves out whatever the recipe holds out, and reads the rest when it is first needed."""

    data: Path
    recipe: Recipe
    _galleries: dict[tuple[Split, Size], Gallery] = field(default_factory=dict)
    _clips: dict[Size, list[AnnotatedClip]] = field(default_factory=dict)

    def stills(self, split: Split) -> list[Still]:
        return [s for s in self._stills if s.split == split and s.plane not in self.recipe.hold_out]

    def recordings(self, split: Split) -> list[Recording]:
        return [recording for recording in self._recordings if recording.split == split]

    def gallery(self, split: Split = "train", size: Size | None = None) -> Gallery:
        key = split, size or self.recipe.encoder.size
        if key not in self._galleries:
            self._galleries[key] = Gallery(self.stills(split), key[1])
        return self._galleries[key]

    def examples(self, split: Split = "train", phase: EncoderPhase | None = None) -> Examples:
        volumes = self.volumes if phase and not phase.despeckled else self.varied_volumes
        kept = [volume for volume in volumes if not (phase and volume.name in phase.without)]
        return Examples(self.gallery(split), kept, self.recordings(split), phase.mix if phase else Mix())

    def examples_of(self, role: Role, size: Size | None = None, *, close_up: bool = False) -> Examples:
        """The training patients of one predictor. HC18 lacks two landmarks, so it can teach only the task."""
        stills = [s for s in self.stills("train") if role == (self._role(s.patient) if s.plane else "task")]
        if not any(still.mask_path for still in stills):
            raise InvalidInput("missing_data", f"No patient with masks is left for the {role} predictor.")
        gallery = Gallery(
            [s for s in stills if s.mask_path or not close_up], size or self.recipe.landmarks.size, close_up=close_up
        )
        names = [marks.name for marks in self.marks()][("task", "skill").index(role) :: 2]
        return Examples(gallery, [v for v in self.varied_volumes if v.name in names or not v.real], [], Mix())

    def bilevel_scans(self, size: Size | None = None) -> tuple[Scans, Scans, Scans]:
        """For the task predictor, for the skill predictor, and to select between rounds."""
        task, skill = self.examples_of("task", size), self.examples_of("skill", size)
        clips = self.clips("train", size)
        for_task, for_skill = ([c for c in clips if self._role(c.patient) == role] for role in ("task", "skill"))
        return (
            Scans(task, for_task, fully_labelled=False),
            Scans(skill, for_skill, fully_labelled=True),
            Scans(task, for_task, fully_labelled=True),
        )

    def clips(self, split: Split, size: Size | None = None) -> list[AnnotatedClip]:
        size = size or self.recipe.landmarks.size
        if self.recipe.clips is not None and size not in self._clips:
            self._clips[size] = read_annotated_clips(self.data / self.recipe.clips, size)
        return [clip for clip in self._clips.get(size, []) if clip.split == split]

    def clips_key(self) -> str:
        return fingerprint([clip.digest for clip in self.clips("train")])

    @cached_property
    def volumes(self) -> list[Volume]:
        return [*(read_volume(self.data, marks) for marks in self.marks()), *map(phantom_volume, TARGETS)]

    @cached_property
    def varied_volumes(self) -> list[Volume]:
        return [*self.volumes, *(despeckled(volume) for volume in self.volumes if volume.real)]

    def marks(self, without: Collection[str] = ()) -> list[MarkedVolume]:
        return [marks for marks in self.recipe.volumes if marks.name not in {*self.recipe.hold_out, *without}]

    def key(self, without: Collection[str] = ()) -> str:
        if absent := [marks.name for marks in self.marks(without) if not (self.data / marks.path).exists()]:
            raise InvalidInput("missing_data", f"The data folder lacks the recipe's volumes: {', '.join(absent)}.")
        stills = [(s.path.name, s.path.stat().st_size, s.plane, s.mask_path is None) for s in self.stills("train")]
        volumes = [(m.model_dump(exclude={"credit"}), (self.data / m.path).stat().st_size) for m in self.marks(without)]
        return fingerprint(self.recipe.seed, stills, volumes, *(recording.digest for recording in self._recordings))

    def _role(self, patient: str) -> Role:
        return "skill" if lot_of(f"role of {patient}") < self.recipe.skill.patient_share else "task"

    @cached_property
    def _stills(self) -> list[Still]:
        return read_stills(self.data)

    @cached_property
    def _recordings(self) -> list[Recording]:
        folder = self.recipe.recordings
        return [] if folder is None else read_recordings(self.data / folder, self.recipe.encoder.size)
