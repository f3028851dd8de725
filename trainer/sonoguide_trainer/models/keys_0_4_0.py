"""The keys under which release 0.4.0 wrote its checkpoints and caches, so that its work folders still resume.

Those keys held a hash of the code, and whole sections of the recipe. Version 1 of each stage gives the same results
as that code.
"""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from sonoguide_trainer.keys import STAGE_VERSIONS, Key, Part, fingerprint
from sonoguide_trainer.recipe import Schedule

# The hash was of a module's syntax tree, which differs between Python 3.11, 3.12, and 3.13 or later.
_CODE_HASHES = {
    "encoder": ("f5494d46358e", "35245e005f20", "08d664696a3b"),
    "features": ("6562ae80ca75", "b833537fac8b", "133d5fc57122"),
    "gaze strand": ("c429df6cdbf1", "a00bcb8dae99", "24b2af6a4928"),
    "landmarks": ("8c0a86f8cda9", "8a0a53ae840d", "818e4ccd250e"),
    "skill features": ("0237c1c557f5", "342bdac0f94e", "7a69fab7ef25"),
    "bilevel": ("67f0019da2e1", "22f36a899157", "3388b1db8bbe"),
    "scans": ("8ca581d3f34d", "8a6195839a8c", "6aa82d61dc6a"),
    "test scans": ("ee583f6843ac", "d7341e24da73", "a767147b55fa"),
    "twin features": ("bbd134ff342a", "93903add0037", "896f0924a026"),
    "unet": ("a9865f6ff7b5", "a60349efde9c", "35dd3d1cff92"),
}
# Every field that a stage's key could hold in 0.4.0.
_FIELDS = set(
    """backbone batch_size batch_sizes bilevel burn_in_rounds centres definition despeckled distractors doubted_share
    eight_bit examples fault_penalty follower_scans follower_steps frozen_stages gaze gaze_strand learning_rate
    logistic_decay mix new_learning_rate new_steps pathway patient_share pretrained probe quaternion_prior refused_share
    rounds scans seeds selection_batches shape site site_shares site_steps size skill_rate_ratio start steps stills
    stride_steps top_share trained_blocks unet_width validation_scans variance views volumes weight_decay weighting
    window window_steps windows without""".split()  # noqa: SIM905
)


def keys_in_0_4_0(key: Key) -> list[str]:
    """Returns the keys that 0.4.0 may have given the same result, or none if it could not have made that result."""
    if not _is_as_in_0_4_0(key):
        return []
    by_python = zip(*_CODE_HASHES.values(), strict=True)
    return [old for hashes in by_python if (old := _old_key(key, dict(zip(_CODE_HASHES, hashes, strict=True))))]


def _is_as_in_0_4_0(key: Key) -> bool:
    sets_no_new_field = all(_old_fields(value) == value for value in key.settings.values())
    return STAGE_VERSIONS[key.stage] == 1 and sets_no_new_field and (key.after is None or _is_as_in_0_4_0(key.after))


def _old_key(key: Key, hashes: Mapping[str, str]) -> str | None:
    code = hashes.get(key.stage)
    after = _old_key(key.after, hashes) if key.after else None
    recipe = {
        name: _old_fields(to_jsonable_python(each.section if isinstance(each, Part) else each))
        for name, each in key.recipe.items()
    }
    match key.stage:
        case "encoder":
            after = after or fingerprint(_only(recipe["encoder"], "backbone pretrained size frozen_stages"), code)
            phase = {name: value for name, value in recipe["phase"].items() if value is not None}
            digest = fingerprint(after, phase, key.data)
            return fingerprint(digest, "rounded") if recipe["rounded"] else digest
        case "features":
            return fingerprint(key.model, key.data, code)
        case "labelled features":
            return fingerprint(_features_key(key, hashes), recipe["classifier"] if recipe["strand"] else None)
        case "gaze strand":
            return fingerprint(after, recipe["classifier"], code)
        case "landmarks":
            return fingerprint(after, recipe["landmarks"], recipe["patient_share"], code)
        case "skill features":
            return fingerprint(after, key.model, recipe["skill"]["patient_share"], code)
        case "skill":
            return fingerprint(after, _only(recipe["skill"], "examples patient_share fault_penalty", schedule=True))
        case "windows":
            return fingerprint(after, recipe["skill"], key.data)
        case "site windows":
            return fingerprint(key.model, recipe["bilevel"], key.data)
        case "bilevel" | "scans" | "test scans":
            return fingerprint(after, code)
        case "guidenet":
            return fingerprint(_features_key(key, hashes), hashes["scans"], recipe["guidenet"], key.model)
        case "twin features":
            views = _only(recipe["twin"], "backbone pretrained size trained_blocks views")
            return fingerprint(fingerprint(key.data, code), views)
        case "twin":
            second = (recipe["variant"], recipe["second"]) if "variant" in recipe else None
            return fingerprint(after, recipe["gaze"], _only(recipe["twin"], schedule=True), second)
        case "unet":
            return fingerprint(key.data, recipe["patient_share"], _only(recipe["study"], "size unet_width start"), code)
        case "unet windows":
            return fingerprint(after, recipe["study"], recipe["window"], recipe["seed"], key.data)
        case "unet site windows":
            return fingerprint(_old_key(_earlier(key, "unet"), hashes), recipe["study"], key.data)
        case "supervised":
            return fingerprint(after, recipe["study"], recipe["labels"])
        case "follower scans" | "guidenet on followers":
            return after
    return None  # 0.4.0 had no such stage


def _features_key(key: Key, hashes: Mapping[str, str]) -> str | None:
    return _old_key(_earlier(key, "features"), hashes)


def _earlier(key: Key, stage: str) -> Key:
    return key if key.stage == stage or key.after is None else _earlier(key.after, stage)


def _old_fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _old_fields(each) for name, each in value.items() if name in _FIELDS}
    return value


def _only(section: Mapping[str, Any], names: str = "", *, schedule: bool = False) -> dict[str, Any]:
    return {name: section[name] for name in (*names.split(), *(Schedule.model_fields if schedule else ()))}
