"""Refuses a release whose graphs do not match its manifest, or do not run."""

from collections.abc import Callable

from sonoguide.errors import InvalidInput, Unavailable, public_error
from sonoguide.releases.contract import ModelName, Signature
from sonoguide.releases.manifest import Manifest


def validate(
    manifest: Manifest, signature_of: Callable[[ModelName], Signature], trial: Callable[[], bool] | None = None
) -> None:
    """Checks each loaded graph against the manifest and the step's needs, then runs the `trial` if there is one.

    The trial returns whether the landmarks are numbers. This raises `InvalidInput` for a broken release, and
    `Unavailable` if the engine cannot answer yet.
    """
    for model, required in manifest.required_tensors().items():
        loaded = signature_of(model)
        stated = manifest.contract.tensors.get(model, required)
        if difference := loaded.difference(required) or loaded.difference(stated):
            raise _broken(manifest, f"its {model} {difference}")
    try:
        is_finite = trial is None or trial()
    except Unavailable:
        raise
    except Exception as error:
        public_error(error)
        raise _broken(manifest, "a trial step failed") from None
    if not is_finite:
        raise _broken(manifest, "its landmarks are not numbers")


def _broken(manifest: Manifest, cause: str) -> InvalidInput:
    return InvalidInput("bad_repository", f"Release {manifest.release} cannot be served: {cause}.")
