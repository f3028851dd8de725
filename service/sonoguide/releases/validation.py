"""Refuses a release whose graphs do not match its manifest, or do not run."""

from collections.abc import Callable

from sonoguide.errors import InvalidInput, Unavailable, public_error
from sonoguide.releases.contract import ModelName, Signature
from sonoguide.releases.manifest import Manifest


class NotNumbers(Exception):
    """A model, which this names, gave a NaN or an infinity."""


def validate(
    manifest: Manifest, signature_of: Callable[[ModelName], Signature], trial: Callable[[], object] | None = None
) -> None:
    """Checks each loaded graph against the manifest and the step's needs, then runs the `trial` if there is one.

    This raises `InvalidInput` for a broken release, and `Unavailable` if the engine cannot answer yet.
    """
    for model, required in manifest.required_tensors().items():
        loaded = signature_of(model)
        stated = manifest.contract.tensors.get(model, required)
        if difference := loaded.difference(required) or loaded.difference(stated):
            raise _broken(manifest, f"its {model} {difference}")
    try:
        if trial:
            trial()
    except Unavailable:
        raise
    except NotNumbers as error:
        raise _broken(manifest, f"a trial step failed, because its {error} gave values that are not numbers") from None
    except Exception as error:
        public_error(error)
        raise _broken(manifest, "a trial step failed") from None


def _broken(manifest: Manifest, cause: str) -> InvalidInput:
    return InvalidInput("bad_repository", f"Release {manifest.release} cannot be served: {cause}.")
