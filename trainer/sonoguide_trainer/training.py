"""Runs the stages in order, from data to a scored and published release."""

from pathlib import Path

import numpy as np
from safetensors.torch import save

from sonoguide.errors import InvalidInput
from sonoguide.release import (
    MODELS,
    Manifest,
    Preparation,
    Scoring,
)
from sonoguide_trainer import export, publishing
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.evaluation.report import headline_scores
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.evaluation.stills import answer
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.networks.planes import GAZE_MAP_SIZE
from sonoguide_trainer.provenance import data_sources
from sonoguide_trainer.publishing import GRAPH, WEIGHTS
from sonoguide_trainer.releases import Models, Release, classifier_files, graphs_of, skill_files
from sonoguide_trainer.stages.classifier import train_classifier
from sonoguide_trainer.stages.encoder import train_encoder
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.guidance_loss import SETTINGS
from sonoguide_trainer.stages.guidenet import train_guide
from sonoguide_trainer.stages.landmarks import train_landmarks
from sonoguide_trainer.stages.skill import train_skill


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
    graphs = graphs_of(models)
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
