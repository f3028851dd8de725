"""Which measures a release gets, and on what data."""

from collections.abc import Sequence
from functools import partial

from numpy.random import Generator

from sonoguide.release import Score
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.evaluation import policies
from sonoguide_trainer.evaluation.closed_loop import score_best_frames, score_closed_loop
from sonoguide_trainer.evaluation.scores import Report, resting_on
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.evaluation.skill import score_sequences, sequences_of_heads
from sonoguide_trainer.evaluation.stills import score_stills
from sonoguide_trainer.evaluation.strangers import score_strangers
from sonoguide_trainer.networks.guide import Guide
from sonoguide_trainer.simulator.scans import simulate_scan
from sonoguide_trainer.simulator.scene import Scene
from sonoguide_trainer.simulator.volumes import Volume, read_volume
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.guidenet import recorded_scans, train_on_scripted_hands
from sonoguide_trainer.tables import Row, Table, joined

_ABLATIONS = {
    "complete, as the ablations are trained": {},
    "no gaze (US-GuideNet)": {"gaze": False},
    "no probe (Gaze-GuideNet)": {"probe": False},
    "no pathway": {"pathway": False},
    "no variance": {"variance": False},
}


def headline_scores(served: Served, corpus: Corpus) -> list[Score]:
    """What a manifest records: the real test stills, and the closed loop on the phantom and on held-out volumes."""
    scores = score_stills(served, corpus.stills("test"), corpus.stills("train"))
    scores += resting_on(("classifier",), score_strangers(served, corpus.data))
    heads = sequences_of_heads(corpus.gallery("test", corpus.recipe.landmarks.size), corpus.recipe.evaluation.sequences)
    scores += resting_on(("landmarks", "skill"), score_sequences(served, heads))
    subjects = [(f"Phantom {volume.target}", volume) for volume in corpus.volumes if not volume.real]
    for title, volume in [*subjects, *((f"Unseen volume {volume.name}", volume) for volume in _unseen(corpus))]:
        runs = (not volume.real and corpus.recipe.evaluation.phantom_runs) or corpus.recipe.evaluation.runs
        scores += score_closed_loop(served, volume, title, runs)
        if volume.real and volume.target == "head":
            scores += resting_on(
                ("classifier", "skill"), score_best_frames(served, volume, title, corpus.recipe.evaluation.runs)
            )
    return scores


def guidance_report(features: Features, guide: Guide, *, ablations: bool) -> Report:
    """On the held-out volumes or, with none, on new scans of the training volumes; and on the test recordings."""
    corpus = features.corpus
    unseen = _unseen(corpus)
    volumes = unseen or [volume for volume in corpus.volumes if volume.real] or corpus.volumes
    title = "Unseen volumes" if unseen else "Training volumes"
    guides = {"the release": guide}
    if ablations:
        for name, switches in _ABLATIONS.items():
            changes = {
                "shape": guide.network.shape.model_copy(update=switches),
                "steps": corpus.recipe.evaluation.ablation_steps,
            }
            guides[name], _ = train_on_scripted_hands(features, corpus.recipe.guidenet.model_copy(update=changes))

    any_hand, expert = (_test_scans(features, volumes, expert=expert) for expert in (False, True))
    scores = [*policies.score_distributions(guide, any_hand, title), *policies.score_endurance(guide, expert, title)]
    comparisons = {f"{name}; simulated, {title.lower()}": x for name, x in policies.compare(guides, expert).items()}
    if recorded := recorded_scans(features, "test"):
        comparisons |= {f"{name}; real recordings": x for name, x in policies.compare(guides, joined(recorded)).items()}
    return Report(scores=scores, comparisons=comparisons)


def _unseen(corpus: Corpus) -> list[Volume]:
    return [read_volume(corpus.data, marks) for marks in corpus.recipe.volumes if marks.name in corpus.recipe.hold_out]


def _test_scans(features: Features, volumes: Sequence[Volume], *, expert: bool) -> Table:
    def make(volume: Volume, rng: Generator) -> Row:
        scene = Scene(volume, [], features.corpus.gallery("test"), rng)
        return simulate_scan(scene, features.encode, rng, expert=expert)

    name, count = "expert-test-scans" if expert else "test-scans", features.corpus.recipe.evaluation.scans
    return joined(
        [features.workshop.collect(f"{name}-{v.name}", features.key, count, partial(make, v)) for v in volumes]
    )
