"""From data to a published release, and back from a release to what fine-tuning and evaluation need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import load, save

from sonoguide.errors import InvalidInput
from sonoguide.release import MODELS, Manifest, ModelName, Preparation, Scoring, read_graphs, read_manifest
from sonoguide_trainer import export, publishing
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.evaluation.report import headline_scores
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.evaluation.stills import answer
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.networks.guide import Guide
from sonoguide_trainer.provenance import data_sources
from sonoguide_trainer.publishing import GRAPH, GUIDE_WEIGHTS, ModelFiles
from sonoguide_trainer.recipe import Recipe, fingerprint
from sonoguide_trainer.stages.classifier import labels_of, train_classifier
from sonoguide_trainer.stages.encoder import train_encoder
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.guidance_loss import SETTINGS
from sonoguide_trainer.stages.guidenet import train_guide
from sonoguide_trainer.stages.landmarks import train_landmarks
from sonoguide_trainer.stages.skill import train_skill


@dataclass(frozen=True)
class Release:
    manifest: Manifest
    graphs: dict[ModelName, bytes]
    recipe: Recipe
    guide: Guide

    @classmethod
    def read(cls, repository: Path) -> "Release":
        manifest = read_manifest(repository)
        recipe = Recipe.model_validate(manifest.recipe)
        guide = Guide(recipe.guidenet.shape)
        guide.load_state_dict(load(manifest.model_path(repository, "guidenet").with_name(GUIDE_WEIGHTS).read_bytes()))
        return cls(manifest, read_graphs(repository, manifest), recipe, guide.eval())


def train_release(workshop: Workshop, corpus: Corpus, output: Path, base: Release | None = None) -> Manifest | None:
    """With a `base`, keeps its image models and fine-tunes its GuideNet. Only the main process publishes."""
    if base is None:
        graphs, features = _train_image_models(workshop, corpus)
    else:
        if (corpus.recipe.encoder, corpus.recipe.guidenet.shape) != (base.recipe.encoder, base.recipe.guidenet.shape):
            raise InvalidInput("bad_config", "Fine-tuning keeps the release's [encoder] and GuideNet's shape.")
        graphs, features = dict(base.graphs), Features(workshop, corpus, base.graphs["encoder"])
    guide = train_guide(features, base.guide if base else None)
    if not workshop.accelerator.is_main_process:
        return None

    workshop.console.print("Exporting and scoring")
    graphs["guidenet"] = export.export_guide(guide)
    models: dict[ModelName, ModelFiles] = {name: {GRAPH: graph} for name, graph in graphs.items()}
    models["guidenet"] = {GRAPH: graphs["guidenet"], GUIDE_WEIGHTS: save(guide.state_dict())}
    pins, recipe = {name: publishing.pin(graphs[name]) for name in MODELS}, corpus.recipe
    manifest = Manifest(
        release=fingerprint({name: pinned.sha256 for name, pinned in pins.items()}),
        models=pins,
        labels=base.manifest.labels if base else labels_of(recipe),
        preparation=base.manifest.preparation
        if base
        else Preparation(encoder_size=recipe.encoder.size, landmarks_size=recipe.landmarks.size),
        guidance=SETTINGS,
        scoring=Scoring(),
        training_data=data_sources(corpus, base.manifest if base else None),
        recipe=recipe.model_dump(mode="json"),
    )
    manifest = manifest.model_copy(update={"scoring": _calibrated_scoring(Served(manifest, graphs), corpus)})
    manifest = manifest.model_copy(update={"scores": tuple(headline_scores(Served(manifest, graphs), corpus))})
    publishing.publish(manifest, models, output)
    return manifest


def _train_image_models(workshop: Workshop, corpus: Corpus) -> tuple[dict[ModelName, bytes], Features]:
    recipe = corpus.recipe
    encoder, encoder_key = train_encoder(workshop, corpus)
    graphs: dict[ModelName, bytes] = {"encoder": export.export_encoder(encoder, recipe.encoder.size)}
    features = Features(workshop, corpus, graphs["encoder"])
    graphs["classifier"] = export.export_head(train_classifier(features), "probabilities")
    segmenter = train_landmarks(workshop, corpus, encoder.backbone, encoder_key)
    graphs["landmarks"] = export.export_landmarks(segmenter, recipe.landmarks.size)
    graphs["skill"] = export.export_head(train_skill(features, graphs["landmarks"]), "score")
    return graphs, features


def _calibrated_scoring(served: Served, corpus: Corpus) -> Scoring:
    ratios = [
        still.head_circumference_mm / measured
        for still in corpus.stills("validation")
        if still.head_circumference_mm and (measured := answer(served, still).circumference_mm)
    ]
    return Scoring(circumference_scale=round(float(np.median(ratios)), 5) if ratios else 1)
