"""A release's files: from trained networks, and back to what later training and evaluation need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load, save
from torch import nn

from sonoguide import frames
from sonoguide.errors import InvalidInput
from sonoguide.frames import Size
from sonoguide.release import (
    MANIFEST,
    DataSource,
    Manifest,
    ModelName,
    Score,
    read_graphs,
    read_manifest,
)
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer import export, publishing
from sonoguide_trainer.data.views import kept_size
from sonoguide_trainer.networks.guide import Guide
from sonoguide_trainer.networks.heads import Segmenter, SkillHead
from sonoguide_trainer.networks.layers import Backbone
from sonoguide_trainer.networks.planes import Classifier, Knowledge
from sonoguide_trainer.networks.skill_pair import SharedPair
from sonoguide_trainer.publishing import GRAPH, WEIGHTS, ModelFiles
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.tables import Table

Models = dict[ModelName, ModelFiles]


@dataclass(frozen=True)
class Release:
    manifest: Manifest
    models: Models
    recipe: Recipe

    @classmethod
    def read(cls, repository: Path) -> "Release":
        manifest, models = read_manifest(repository), Models()
        for name, graph in read_graphs(repository, manifest).items():
            weights = manifest.model_path(repository, name).with_name(WEIGHTS)
            models[name] = {GRAPH: graph} | ({WEIGHTS: weights.read_bytes()} if weights.exists() else {})
        return cls(manifest, models, Recipe.model_validate(manifest.recipe))

    @property
    def graphs(self) -> dict[ModelName, bytes]:
        return graphs_of(self.models)

    @property
    def image_size(self) -> Size:
        """At which to keep an image that is to be varied."""
        return kept_size(self.manifest.preparation.encoder_size)

    def encode(self, pixels: Pixels) -> Floats:
        return self._encoder(frames.prepare(pixels, self.manifest.preparation.encoder_size))

    def guide(self) -> Guide:
        guide = Guide(self.recipe.guidenet.shape)
        guide.load_state_dict(self._weights("guidenet"))
        return guide.eval()

    def knowledge(self) -> Knowledge:
        return Knowledge.from_tensors(self.manifest.labels, self._weights("classifier"))

    def skill_pair(self) -> SharedPair:
        encoder = self.recipe.encoder
        frozen_stages = encoder.phases[-1].frozen_stages or encoder.frozen_stages
        segmenter, head = (
            Segmenter(Backbone(encoder.backbone, pretrained=False, frozen_stages=frozen_stages)),
            SkillHead(),
        )
        segmenter.load_state_dict(self._weights("landmarks"))
        head.load_state_dict(self._weights("skill"))
        return SharedPair(self.recipe.skill.window, segmenter, head).eval()

    def publish_changed(
        self,
        changed: Models,
        source: DataSource,
        scores: Sequence[Score],
        output: Path,
        *,
        promote: bool = True,
        **fields: Any,
    ) -> Manifest:
        """A new repository gets this release too, to roll back to. Scores of the changed models are left out."""
        if not (output / MANIFEST).exists():
            publishing.publish(self.manifest, self.models, output)
        models = self.models | changed
        fields |= {
            "models": {name: publishing.pin(graph) for name, graph in graphs_of(models).items()},
            "parent": self.manifest.release,
            "training_data": (*self.manifest.training_data, source),
            "scores": (*(score for score in self.manifest.scores if not set(score.depends_on) & set(changed)), *scores),
        }
        return publishing.publish(
            publishing.named(self.manifest.model_copy(update=fields)), models, output, promote=promote
        )

    @cached_property
    def _encoder(self) -> export.FrameModel:
        return export.FrameModel(self.models["encoder"][GRAPH])

    def _weights(self, name: ModelName) -> Table:
        if WEIGHTS not in self.models[name]:
            raise InvalidInput(
                "old_release", f"The release holds nothing to train its {name} on from. Train a new one."
            )
        return load(self.models[name][WEIGHTS])


def classifier_files(knowledge: Knowledge, encoder_graph: bytes, size: Size) -> ModelFiles:
    return {
        GRAPH: export.export_classifier(Classifier(knowledge), encoder_graph, size),
        WEIGHTS: save(knowledge.tensors()),
    }


def skill_files(pair: SharedPair, encoder_graph: bytes, size: Size) -> Models:
    return {
        "landmarks": {GRAPH: export.export_landmarks(pair.task, size), WEIGHTS: _halved(pair.task)},
        "skill": {GRAPH: export.export_skill(pair.skill, encoder_graph), WEIGHTS: save(pair.skill.state_dict())},
    }


def _halved(module: nn.Module) -> bytes:
    """A start for adaptation needs no more than 16 bits."""
    return save({name: x.half().contiguous() if x.ndim > 1 else x for name, x in module.state_dict().items()})


def graphs_of(models: Mapping[ModelName, ModelFiles]) -> dict[ModelName, bytes]:
    return {name: files[GRAPH] for name, files in models.items()}
