"""From data to a published release, and back from a release to what later training and evaluation need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load, save
from torch import nn

from sonoguide import frames
from sonoguide.errors import InvalidInput
from sonoguide.frames import Size
from sonoguide.release import (
    MANIFEST,
    MODELS,
    DataSource,
    Manifest,
    ModelName,
    Preparation,
    Score,
    Scoring,
    read_graphs,
    read_manifest,
)
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer import export, publishing
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.data.views import kept_size
from sonoguide_trainer.evaluation.report import headline_scores
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.evaluation.stills import answer
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.networks.guide import Guide
from sonoguide_trainer.networks.heads import Segmenter, SkillHead
from sonoguide_trainer.networks.layers import Backbone
from sonoguide_trainer.networks.planes import GAZE_MAP_SIZE, Classifier, Knowledge
from sonoguide_trainer.networks.skill_pair import SharedPair
from sonoguide_trainer.provenance import data_sources
from sonoguide_trainer.publishing import GRAPH, WEIGHTS, ModelFiles
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.stages.classifier import train_classifier
from sonoguide_trainer.stages.encoder import train_encoder
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.guidance_loss import SETTINGS
from sonoguide_trainer.stages.guidenet import train_guide
from sonoguide_trainer.stages.landmarks import train_landmarks
from sonoguide_trainer.stages.skill import train_skill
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
        return _graphs(self.models)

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
            "models": {name: publishing.pin(graph) for name, graph in _graphs(models).items()},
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


def train_release(workshop: Workshop, corpus: Corpus, output: Path, base: Release | None = None) -> Manifest | None:
    """With a `base`, keeps its image models and fine-tunes its GuideNet. Only the main process publishes."""
    recipe = corpus.recipe
    if base is None:
        models, features, labels = _train_image_models(workshop, corpus)
        preparation = Preparation(
            encoder_size=recipe.encoder.size,
            landmarks_size=recipe.landmarks.size,
            second_look=True,
            gaze_map_size=GAZE_MAP_SIZE if recipe.classifier.gaze_strand else None,
        )
        scoring = Scoring(**recipe.skill.window.model_dump())
    else:
        if (recipe.encoder, recipe.guidenet.shape) != (base.recipe.encoder, base.recipe.guidenet.shape):
            raise InvalidInput("bad_config", "Fine-tuning keeps the release's [encoder] and GuideNet's shape.")
        models, features = dict(base.models), Features(workshop, corpus, base.graphs["encoder"])
        labels, preparation, scoring = base.manifest.labels, base.manifest.preparation, base.manifest.scoring
    guide = train_guide(features, base.guide() if base else None)
    if not workshop.accelerator.is_main_process:
        return None

    workshop.console.print("Exporting and scoring")
    models["guidenet"] = {
        GRAPH: export.export_guide(guide, models["encoder"][GRAPH]),
        WEIGHTS: save(guide.state_dict()),
    }
    graphs = _graphs(models)
    manifest = Manifest(
        release="",
        parent=base and base.manifest.release,
        models={name: publishing.pin(graphs[name]) for name in MODELS},
        labels=labels,
        preparation=preparation,
        guidance=SETTINGS,
        scoring=scoring,
        training_data=data_sources(corpus, base.manifest if base else None),
        recipe=recipe.model_dump(mode="json"),
    )
    if base is None:
        manifest = manifest.model_copy(update={"scoring": _calibrated_scoring(Served(manifest, graphs), corpus)})
    manifest = manifest.model_copy(update={"scores": tuple(headline_scores(Served(manifest, graphs), corpus))})
    return publishing.publish(publishing.named(manifest), models, output)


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


def _train_image_models(workshop: Workshop, corpus: Corpus) -> tuple[Models, Features, tuple[str, ...]]:
    recipe = corpus.recipe
    encoder, encoder_key = train_encoder(workshop, corpus)
    graph = export.export_encoder(encoder, recipe.encoder.size)
    features = Features(workshop, corpus, graph)
    knowledge = train_classifier(features)
    pair = train_skill(
        features, train_landmarks(workshop, corpus, encoder.backbone, encoder_key), encoder.fault_reader()
    )
    models: Models = {"encoder": {GRAPH: graph}, "classifier": classifier_files(knowledge, graph, recipe.encoder.size)}
    return models | skill_files(pair, graph, recipe.landmarks.size), features, knowledge.labels


def _calibrated_scoring(served: Served, corpus: Corpus) -> Scoring:
    ratios = [
        still.head_circumference_mm / measured
        for still in corpus.stills("validation")
        if still.head_circumference_mm and (measured := answer(served, still).circumference_mm)
    ]
    scale = round(float(np.median(ratios)), 5) if ratios else 1
    return served.service.manifest.scoring.model_copy(update={"circumference_scale": scale})


def _halved(module: nn.Module) -> bytes:
    """A start for adaptation needs no more than 16 bits."""
    return save({name: x.half().contiguous() if x.ndim > 1 else x for name, x in module.state_dict().items()})


def _graphs(models: Mapping[ModelName, ModelFiles]) -> dict[ModelName, bytes]:
    return {name: files[GRAPH] for name, files in models.items()}
