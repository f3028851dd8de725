"""The data that one training run may see."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sonoguide.frames import Size
from sonoguide.vocabulary import TARGETS
from sonoguide_trainer.data.recordings import Recording, read_recordings
from sonoguide_trainer.data.stills import Split, Still, read_stills
from sonoguide_trainer.data.views import Gallery
from sonoguide_trainer.examples import Examples
from sonoguide_trainer.recipe import EncoderPhase, MarkedVolume, Mix, Recipe, fingerprint
from sonoguide_trainer.simulator.volumes import Volume, despeckled, phantom_volume, read_volume


@dataclass
class Corpus:
    """Leaves out whatever the recipe holds out, and reads the rest when it is first needed."""

    data: Path
    recipe: Recipe
    _galleries: dict[tuple[Split, Size], Gallery] = field(default_factory=dict)

    def stills(self, split: Split) -> list[Still]:
        return [s for s in self._stills if s.split == split and s.plane not in self.recipe.hold_out]

    def recordings(self, split: Split) -> list[Recording]:
        return [recording for recording in self._recordings if recording.split == split]

    def gallery(self, split: Split = "train", size: Size | None = None) -> Gallery:
        key = split, size or self.recipe.encoder.size
        if key not in self._galleries:
            self._galleries[key] = Gallery(self.stills(split), key[1])
        return self._galleries[key]

    def examples(self, split: Split = "train", size: Size | None = None, phase: EncoderPhase | None = None) -> Examples:
        volumes = self.volumes if phase and not phase.despeckled else self.varied_volumes
        kept = [volume for volume in volumes if not (phase and volume.name in phase.without)]
        return Examples(self.gallery(split, size), kept, self.recordings(split), phase.mix if phase else Mix())

    @cached_property
    def volumes(self) -> list[Volume]:
        return [*(read_volume(self.data, marks) for marks in self.marks()), *map(phantom_volume, TARGETS)]

    @cached_property
    def varied_volumes(self) -> list[Volume]:
        return [*self.volumes, *(despeckled(volume) for volume in self.volumes if volume.real)]

    def marks(self, without: Collection[str] = ()) -> list[MarkedVolume]:
        return [marks for marks in self.recipe.volumes if marks.name not in {*self.recipe.hold_out, *without}]

    def key(self, without: Collection[str] = ()) -> str:
        stills = [(s.path.name, s.path.stat().st_size, s.plane, s.mask_path is None) for s in self.stills("train")]
        volumes = [(m.model_dump(exclude={"credit"}), (self.data / m.path).stat().st_size) for m in self.marks(without)]
        return fingerprint(self.recipe.seed, stills, volumes, *(recording.digest for recording in self._recordings))

    @cached_property
    def _stills(self) -> list[Still]:
        return read_stills(self.data)

    @cached_property
    def _recordings(self) -> list[Recording]:
        folder = self.recipe.recordings
        return [] if folder is None else read_recordings(self.data / folder, self.recipe.encoder.size)
