"""Which patients train, validate and test."""

import hashlib
from typing import Literal

Split = Literal["train", "validation", "test"]

_VALIDATION_SHARE = 0.12
_TEST_SHARE = 0.15  # only for a table that brings no split of its own


def lot_of(name: str) -> float:
    """From 0 to 1. It depends on the name alone, so that no seed or added data can move a patient."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32


def split_of(patient: str, *, is_test: bool | None) -> Split:
    """`is_test` is what the patient's table says, if it says."""
    draw = lot_of(patient)
    if is_test or (is_test is None and draw > 1 - _TEST_SHARE):
        return "test"
    return "validation" if draw < _VALIDATION_SHARE else "train"
