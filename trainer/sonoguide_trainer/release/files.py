"""Converts trained networks to a release's files, and loads them again for further training or evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load, save
from torch import nn

from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import STEP_MODELS, Layout, ModelName
from sonoguide.releases.manifest import DataSource, Manifest, Score
from sonoguide.releases.repository import MANIFEST, read_graphs, read_release
from sonoguide_trainer.augment.still_cache import cached_size
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.graphs import FrameModel, combined
from sonoguide_trainer.models.guidance.guide import Guide
from sonoguide_trainer.models.landmarks.network import Segmenter, export_segmenter
from sonoguide_trainer.models.layers import Backbone
from sonoguide_trainer.models.planes.network import PlaneStatistics
from sonoguide_trainer.models.quantisation import quantised
from sonoguide_trainer.models.skill.network import SkillHead
from sonoguide_trainer.models.skill.pairs import SharedPair
from sonoguide_trainer.recipe import Comparisons, Recipe
from sonoguide_trainer.release import export, publishing
from sonoguide_trainer.release.contracts import contract_of
from sonoguide_trainer.release.publishing import GRAPH, WEIGHTS, ModelFiles

Models = dict[ModelName, ModelFiles]


@dataclass(frozen=True)
class Release:
    """A published release, with its files in memory."""

    manifest: Manifest
    models: Models
    recipe: Recipe

    @classmethod
    def read(cls, repository: Path, release: str | None = None) -> "Release":
        """Reads the named release of a repository, or its current one."""
        manifest = read_release(repository, release)
        models = Models()
        for name, graph in read_graphs(repository, manifest).items():
            weights = manifest.model_path(repository, name).with_name(WEIGHTS)
            models[name] = {GRAPH: graph} | ({WEIGHTS: weights.read_bytes()} if weights.exists() else {})
        contract = contract_of(manifest.contract, manifest.labels, graphs_of(models))
        recipe = Recipe.model_validate(manifest.recipe).model_copy(update={"comparisons": Comparisons()})
        return cls(manifest.model_copy(update={"contract": contract}), models, recipe)

    @property
    def layout(self) -> Layout:
        """Returns the layout of the encoder's features."""
        return self.manifest.contract

    @property
    def graphs(self) -> dict[ModelName, bytes]:
        """Returns each model's ONNX graph."""
        return graphs_of(self.models)

    @property
    def image_size(self) -> Size:
        """Returns the size at which to keep an image that will be augmented for the encoder."""
        return cached_size(self.manifest.preparation.encoder_size)

    def encode(self, pixels: Pixels) -> Floats:
        """Returns the encoder's features of one image."""
        return self._encoder(frames.prepare(pixels, self.manifest.preparation.encoder_size))

    def guide(self) -> Guide:
        """Loads GuideNet from its stored weights."""
        return Guide.from_weights(self.recipe.guidenet.shape, self.layout, self._weights("guidenet"))

    def statistics(self) -> PlaneStatistics:
        """Loads the classifier's statistics."""
        return PlaneStatistics.from_tensors(self.manifest.labels, self._weights("classifier"))

    def segmenter(self) -> Segmenter:
        """Loads the segmenter from its stored weights."""
        encoder = self.recipe.encoder
        frozen_stages = encoder.phases[-1].frozen_stages or encoder.frozen_stages
        segmenter = Segmenter(
            Backbone(encoder.backbone, pretrained=False, frozen_stages=frozen_stages),
            self.layout.landmarks,
            self.layout.checked_planes,
        )
        segmenter.load_state_dict(self._weights("landmarks"))
        return segmenter.eval()

    def skill_pair(self) -> SharedPair:
        """Loads the segmenter and the skill head from their stored weights."""
        segmenter = self.segmenter()
        head = SkillHead(self.layout)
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
        """Publishes a copy of this release with some models changed, and drops the scores that depended on those.

        A new repository gets this release too, so that it can be rolled back to.
        """
        if not (output / MANIFEST).exists():
            publishing.publish(self.manifest, self.models, output)
        models = self.models | changed
        models = with_combined(models) if "combined" in models else models
        fields |= {
            "models": {name: publishing.pin(graph) for name, graph in graphs_of(models).items()},
            "contract": contract_of(self.layout, fields.get("labels", self.manifest.labels), graphs_of(models)),
            "parent": self.manifest.release,
            "training_data": (*self.manifest.training_data, source),
            "scores": (*(score for score in self.manifest.scores if not set(score.depends_on) & set(changed)), *scores),
        }
        return publishing.publish(
            publishing.named(self.manifest.model_copy(update=fields)), models, output, promote=promote
        )

    @cached_property
    def _encoder(self) -> FrameModel:
        return FrameModel(self.models["encoder"][GRAPH])

    def _weights(self, name: ModelName) -> Columns:
        if WEIGHTS not in self.models[name]:
            raise InvalidInput(
                "old_release", f"The release holds nothing to train its {name} on from. Train a new one."
            )
        return load(self.models[name][WEIGHTS])


def classifier_files(statistics: PlaneStatistics, layout: Layout, size: Size) -> ModelFiles:
    """Returns the classifier's graph and weights."""
    return {
        GRAPH: export.export_classifier(statistics, layout, size),
        WEIGHTS: save(statistics.tensors()),
    }


def skill_files(pair: SharedPair, layout: Layout, size: Size, calibration: Sequence[Pixels] = ()) -> Models:
    """Returns the files of the segmenter and the skill head. With `calibration` frames, the segmenter is in 8 bits."""
    graph = export_segmenter(pair.task, size)
    return {
        "landmarks": {
            GRAPH: quantised(graph, calibration) if calibration else graph,
            WEIGHTS: _half_precision_weights(pair.task),
        },
        "skill": {GRAPH: export.export_skill(pair.skill, layout), WEIGHTS: save(pair.skill.state_dict())},
    }


def _half_precision_weights(module: nn.Module) -> bytes:
    """Stores the weights in 16 bits, which is enough to start an adaptation from."""
    return save({name: x.half().contiguous() if x.ndim > 1 else x for name, x in module.state_dict().items()})


def with_combined(models: Models) -> Models:
    """Adds the graph that runs all of a step's models in one call."""
    return models | {"combined": {GRAPH: combined([models[name][GRAPH] for name in STEP_MODELS])}}


def graphs_of(models: Mapping[ModelName, ModelFiles]) -> dict[ModelName, bytes]:
    """Returns only the ONNX graph of each model."""
    return {name: files[GRAPH] for name, files in models.items()}
