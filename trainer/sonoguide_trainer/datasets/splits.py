"""Assigns each patient to training, validation or testing."""

import hashlib
from typing import Literal

Split = Literal["train", "validation", "test"]

_VALIDATION_SHARE = 0.12
_TEST_SHARE = 0.15  # only for a table that brings no split of its own


def hash_fraction(name: str) -> float:
    """Returns a number from 0 to 1 that depends only on `name`, so that no seed or added data moves a patient."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32


def split_of(patient: str, *, is_test: bool | None) -> Split:
    """Returns a patient's split. `is_test` is what the patient's table says, or None if it does not say."""
    draw = hash_fraction(patient)
    if is_test or (is_test is None and draw > 1 - _TEST_SHARE):
        return "test"
    return "validation" if draw < _VALIDATION_SHARE else "train"
