"""The `train` command: runs the stages in order, then scores and publishes the release."""

from pathlib import Path

from safetensors.torch import save

from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.releases.manifest import Manifest, Preparation
from sonoguide.releases.repository import MANIFEST, read_manifest
from sonoguide_trainer.evaluation.report import manifest_scores
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import PLANES
from sonoguide_trainer.models.earlier_checkpoints import segmenter_in
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.encoder.training import train_encoder
from sonoguide_trainer.models.guidance.loss import GUIDANCE
from sonoguide_trainer.models.guidance.training import train_guide
from sonoguide_trainer.models.landmarks.network import Segmenter
from sonoguide_trainer.models.landmarks.training import train_landmarks
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE
from sonoguide_trainer.models.planes.training import train_classifier
from sonoguide_trainer.models.quantisation import CALIBRATION_FRAMES, quantised
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.training import train_skill
from sonoguide_trainer.release import calibration, export, publishing
from sonoguide_trainer.release.contracts import contract_of
from sonoguide_trainer.release.files import Models, Release, classifier_files, graphs_of, skill_files, with_combined
from sonoguide_trainer.release.provenance import data_sources
from sonoguide_trainer.release.publishing import GRAPH, WEIGHTS
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.sampling.frame_sampler import FrameSampler


def added_planes(output: Path) -> list[str]:
    """Returns the planes that `add-planes` gave the repository's current release. A full training would drop them."""
    labels = read_manifest(output).labels if (output / MANIFEST).exists() else ()
    return [label for label in labels if label not in PLANES]


def train_release(
    runner: Runner,
    corpus: Corpus,
    output: Path,
    base: Release | None = None,
    *,
    promote: bool = True,
    encoder_from: Release | Path | None = None,
    segmenter_from: Release | Path | None = None,
) -> Manifest | None:
    """Trains and publishes a release. With a `base`, it keeps the image models and fine-tunes GuideNet.

    The encoder starts from `encoder_from`, and the segmenter from `segmenter_from`, if those are given.
    Only the main process publishes, and the others return None.
    """
    recipe = corpus.recipe
    if base is None:
        models, features, labels = _train_image_models(runner, corpus, encoder_from, segmenter_from)
        preparation = Preparation(
            encoder_size=recipe.encoder.size,
            landmarks_size=recipe.landmarks.size,
            second_look=True,
            gaze_map_size=GAZE_MAP_SIZE if recipe.classifier.gaze_strand else None,
        )
        scoring = calibration.uncalibrated(features.layout, recipe.skill.window)
    else:
        if (recipe.encoder, recipe.guidenet.shape) != (base.recipe.encoder, base.recipe.guidenet.shape):
            raise InvalidInput("bad_config", "Fine-tuning keeps the release's [encoder] and GuideNet's shape.")
        models = dict(base.models)
        features = Features(runner, corpus, base.graphs["encoder"], base.layout)
        labels = base.manifest.labels
        preparation = base.manifest.preparation
        scoring = base.manifest.scoring
    guide = train_guide(features, base.guide() if base else None)
    if not runner.accelerator.is_main_process:
        return None

    runner.console.print("Exporting and scoring")
    models["guidenet"] = {GRAPH: export.export_guide(guide), WEIGHTS: save(guide.state_dict())}
    if base is None or "combined" in models:
        models = with_combined(models)
    graphs = graphs_of(models)
    parent = next((each for each in (base, encoder_from, segmenter_from) if isinstance(each, Release)), None)
    manifest = Manifest(
        release="",
        parent=parent.manifest.release if parent else None,
        models={name: publishing.pin(graph) for name, graph in graphs.items()},
        labels=labels,
        contract=contract_of(features.layout, labels, graphs),
        preparation=preparation,
        guidance=GUIDANCE,
        scoring=scoring,
        training_data=data_sources(corpus, base.manifest if base else None),
        recipe=recipe.model_dump(mode="json", exclude={"comparisons"}),
    )
    served = ServedRelease(manifest, graphs)
    if base is None:
        served = _calibrated(served, corpus)
    manifest = served.manifest.model_copy(update={"scores": tuple(manifest_scores(served, corpus))})
    return publishing.publish(publishing.named(manifest), models, output, promote=promote)


def _train_image_models(
    runner: Runner, corpus: Corpus, encoder_from: Release | Path | None, segmenter_from: Release | Path | None
) -> tuple[Models, Features, tuple[str, ...]]:
    recipe = corpus.recipe
    # This comes first, so that a wrong file is refused before the encoder's hours of training.
    start = _earlier_segmenter(segmenter_from, recipe.encoder.backbone) if segmenter_from else None
    encoder, encoder_key = train_encoder(
        runner, corpus, encoder_from.graphs["encoder"] if isinstance(encoder_from, Release) else encoder_from
    )
    layout = encoder.layout
    graph = export.export_encoder(encoder, recipe.encoder.size)
    if recipe.encoder.eight_bit:
        graph = quantised(graph, _calibration_frames(runner, corpus.examples()))
    features = Features(runner, corpus, graph, layout)
    statistics = train_classifier(features)
    pair = train_skill(features, train_landmarks(runner, corpus, encoder, encoder_key, start))
    models: Models = {
        "encoder": {GRAPH: graph},
        "classifier": classifier_files(statistics, layout, recipe.encoder.size),
    }
    frames = _calibration_frames(runner, corpus.examples_for("skill")) if recipe.encoder.eight_bit else []
    return models | skill_files(pair, layout, recipe.landmarks.size, frames), features, statistics.labels


def _earlier_segmenter(source: Release | Path, backbone: str) -> Segmenter:
    if isinstance(source, Path):
        return segmenter_in(source, backbone)
    if (theirs := source.recipe.encoder.backbone) != backbone:
        raise InvalidInput("bad_config", f"The earlier segmenter's backbone is {theirs}, and the recipe's {backbone}.")
    return source.segmenter()


def _calibration_frames(runner: Runner, examples: FrameSampler) -> list[Pixels]:
    return [examples.draw(runner.rng("quantisation", number)).frame for number in range(CALIBRATION_FRAMES)]


def _calibrated(served: ServedRelease, corpus: Corpus) -> ServedRelease:
    stills = corpus.stills("validation")
    served = served.with_scoring(calibration.with_fault_limits(served, stills))
    unseen = [*stills, *corpus.stills_for("skill")]  # the segmenter has not seen the skill predictor's patients either
    served = served.with_scoring(calibration.with_min_support(served, unseen))
    served = served.with_scoring(calibration.with_low_scores(served, stills))
    lengths = calibration.calibrations(served.pipeline, calibration.marked_images(unseen))
    return served.with_scoring(served.manifest.scoring.model_copy(update={"calibrations": lengths}))
