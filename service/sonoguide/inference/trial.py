"""Tries a release before it is served."""

import numpy as np

from sonoguide.engines import Engine
from sonoguide.errors import InvalidInput, Unavailable, explained
from sonoguide.inference.observations import LazyFrame, Observation
from sonoguide.inference.pipeline import Pipeline
from sonoguide.messages import Include, Setup
from sonoguide.releases.manifest import Manifest
from sonoguide.telemetry.metrics import Metrics


def check_contract(manifest: Manifest, engine: Engine) -> None:
    """Refuses a release whose graphs are not what its manifest says, or not what the step needs."""
    for model, required in manifest.required_tensors().items():
        loaded = engine.signature(model)
        if difference := loaded.difference(required) or loaded.difference(
            manifest.contract.tensors.get(model, required)
        ):
            raise _broken(manifest, f"its {model} {difference}")


def try_release(manifest: Manifest, engine: Engine) -> None:
    """Checks the contract, then runs every model once. Raises `Unavailable` if the engine cannot say yet."""
    check_contract(manifest, engine)
    pipeline = Pipeline(manifest, engine, Metrics())
    pixels = np.random.default_rng(0).integers(256, size=manifest.preparation.landmarks_size[::-1], dtype=np.uint8)
    observation = Observation(0, LazyFrame(0, pixels.view), [(0, 1, 0, 0, 0)], [(0, 0.5, 0.5)], Include(landmarks=True))
    try:
        pipeline.step(pipeline.new_scan(manifest.contract.targets[0], Setup()), observation)
        masks = engine.run("landmarks", {"frame": pixels[None]})["masks"]
    except Unavailable:
        raise
    except Exception as error:
        explained(error)
        raise _broken(manifest, "a trial step failed") from None
    if not np.isfinite(masks).all():
        raise _broken(manifest, "its landmarks are not numbers")


def _broken(manifest: Manifest, cause: str) -> InvalidInput:
    return InvalidInput("bad_repository", f"Release {manifest.release} cannot be served: {cause}.")
