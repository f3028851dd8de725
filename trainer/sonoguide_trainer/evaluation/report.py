"""Chooses the measures that a release gets, and the data for each."""

from collections.abc import Sequence
from functools import partial

from numpy.random import Generator

from sonoguide.releases.manifest import Score
from sonoguide_trainer.batches import Columns, Row, joined
from sonoguide_trainer.evaluation import policies
from sonoguide_trainer.evaluation.biometry import score_biometry, score_ratio
from sonoguide_trainer.evaluation.closed_loop import score_best_frames, score_closed_loop, score_distance, score_resting
from sonoguide_trainer.evaluation.out_of_domain import score_out_of_domain
from sonoguide_trainer.evaluation.real_stills import score_stills
from sonoguide_trainer.evaluation.real_stills.planes import score_held_out
from sonoguide_trainer.evaluation.real_stills.verdicts import on_look_alikes
from sonoguide_trainer.evaluation.scores import Report, depending_on
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.evaluation.skill import score_sequences, sequences_of
from sonoguide_trainer.keys import Key
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.guidance.guide import Guide
from sonoguide_trainer.models.guidance.training import recorded_scans, train_variant
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.simulator.rollouts import simulate_scan
from sonoguide_trainer.simulator.scene import Scene
from sonoguide_trainer.simulator.volumes import Volume, read_volume

_ABLATIONS: dict[str, dict[str, float]] = {
    "complete": {},
    "no gaze (US-GuideNet)": {"gaze": False},
    "no probe (Gaze-GuideNet)": {"probe": False},
    "no pathway": {"pathway": False},
    "no variance": {"variance": False},
    "η = 0": {"quaternion_prior": 0},
    "η = 500": {"quaternion_prior": 500},
}


def manifest_scores(served: ServedRelease, corpus: Corpus) -> list[Score]:
    """Returns every score that a manifest records."""
    return [*still_scores(served, corpus), *scan_scores(served, corpus)]


def still_scores(served: ServedRelease, corpus: Corpus) -> list[Score]:
    """Returns the scores on single images, which are mostly the test patients' real stills."""
    scores = score_stills(served, corpus.stills("test"), corpus.stills("train"))
    look_alikes = on_look_alikes(served, corpus.stills("test"), corpus.recipe.evaluation.look_alikes)
    scores += depending_on(("classifier", "landmarks"), look_alikes)
    scores += depending_on(("classifier",), score_out_of_domain(served, corpus.data))
    scores += depending_on(("classifier",), score_held_out(served, corpus.held_out_stills()))
    scores += depending_on(("classifier", "landmarks"), score_biometry(served, corpus.data, corpus.stills("test")))
    scores += depending_on(
        ("classifier", "landmarks"), score_ratio(served, corpus.stills("test"), corpus.stills("train"))
    )
    return scores


def scan_scores(served: ServedRelease, corpus: Corpus) -> list[Score]:
    """Returns the scores on simulated scans: skill on drifting stills, and guidance in a closed loop."""
    scores = []
    test_stills = corpus.still_cache("test", corpus.recipe.landmarks.size)
    for name in (name for name, members in served.manifest.contract.anatomies.items() if members.landmarks):
        scans = sequences_of(name, test_stills, corpus.recipe.evaluation.sequences)
        scores += depending_on(
            ("landmarks", "skill"), score_sequences(served, scans, f"Skill on sequences of a real {name}")
        )
    scores += depending_on(
        ("classifier", "skill"), score_resting(served, corpus.stills("test"), corpus.recipe.evaluation.resting_stills)
    )
    subjects = [(f"Phantom {volume.target}", volume) for volume in corpus.volumes if not volume.real]
    for title, volume in [*subjects, *((f"Unseen volume {volume.name}", volume) for volume in _unseen(corpus))]:
        runs = (not volume.real and corpus.recipe.evaluation.phantom_runs) or corpus.recipe.evaluation.runs
        scores += score_closed_loop(served, volume, title, runs)
        if volume.real:
            scores += score_distance(served, volume, title, corpus.recipe.evaluation.runs)
            scores += depending_on(
                ("classifier", "skill"), score_best_frames(served, volume, title, corpus.recipe.evaluation.runs)
            )
    return scores


def guidance_report(features: Features, guide: Guide, *, ablations: bool) -> Report:
    """Scores GuideNet on the held-out volumes and the test recordings.

    If no volume is held out, it uses new scans of the training volumes.
    """
    corpus = features.corpus
    unseen = _unseen(corpus)
    volumes = unseen or [volume for volume in corpus.volumes if volume.real] or corpus.volumes
    title = "Unseen volumes" if unseen else "Training volumes"
    guides = {"the release": [guide]}
    recipe = corpus.recipe
    steps = recipe.evaluation.ablation_steps or recipe.guidenet.steps
    for name, switches in _ABLATIONS.items() if ablations else ():
        shape = guide.network.shape.model_copy(update=switches)
        variant = recipe.guidenet.model_copy(update={"shape": shape, "steps": steps})
        guides[name] = [train_variant(features, variant, seed) for seed in range(recipe.evaluation.ablation_seeds)]

    any_hand, expert = (_test_scans(features, volumes, expert=expert) for expert in (False, True))
    scores = [*policies.score_distributions(guide, any_hand, title), *policies.score_long_scans(guide, expert, title)]
    comparisons = {
        f"{name}; simulated, {title.lower()}": x
        for name, x in policies.compare(guides, expert, features.layout).items()
    }
    if recorded := recorded_scans(features, "test"):
        comparisons |= {
            f"{name}; real recordings": x
            for name, x in policies.compare(guides, joined(recorded), features.layout).items()
        }
    return Report(scores=scores, comparisons=comparisons)


def _unseen(corpus: Corpus) -> list[Volume]:
    return [read_volume(corpus.data, marks) for marks in corpus.recipe.volumes if marks.name in corpus.recipe.hold_out]


def _test_scans(features: Features, volumes: Sequence[Volume], *, expert: bool) -> Columns:
    def make(volume: Volume, rng: Generator) -> Row:
        scene = Scene(volume, [], features.corpus.still_cache("test"), rng)
        return simulate_scan(scene, features.encode, features.layout.targets, rng, expert=expert)

    key = Key("test scans", features.corpus.test_key(), after=features.key)
    name = "expert-test-scans" if expert else "test-scans"
    count = features.corpus.recipe.evaluation.scans
    return joined([features.runner.collect(f"{name}-{v.name}", key, count, partial(make, v)) for v in volumes])
