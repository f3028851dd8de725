"""Short ways to make the content items of a DICOM structured report."""

import datetime
from collections.abc import Iterable

from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

Item = sr.ContentItem

# How an item relates to the one above it.
CONTAINS = "CONTAINS"
CONTEXT = "HAS OBS CONTEXT"
MODIFIER = "HAS CONCEPT MOD"
PROPERTY = "HAS PROPERTIES"
INFERRED_FROM = "INFERRED FROM"

RATIO = "{ratio}"  # a unit
_UNIT_NAMES = {"d": "days", "{percentile}": "percentile", RATIO: "ratio"}  # by UCUM code, where the two differ


def container(name: Code, children: Iterable[Item], template: str | None, relation: str | None = CONTAINS) -> Item:
    """Returns a section that follows the template with this TID number."""
    return with_children(sr.ContainerContentItem(name, False, template, relation), children)


def number(name: Code, value: float, unit: str, children: Iterable[Item] = (), relation: str = CONTAINS) -> Item:
    """Returns a number in the unit with this UCUM code."""
    code = Code(unit, "UCUM", _UNIT_NAMES.get(unit, unit))
    rounded = round(value, 3 if unit == RATIO else 1)
    return with_children(sr.NumContentItem(name, rounded, code, relationship_type=relation), children)


def uncertainty(value: float, low: float | None, high: float | None, unit: str) -> list[Item]:
    """Returns how far a number's interval reaches below and above it, as properties of that number."""
    if low is None or high is None:
        return []
    return [
        number(codes.SCT.RangeOfLowerMeasurementUncertainty, value - low, unit, relation=PROPERTY),
        number(codes.SCT.RangeOfUpperMeasurementUncertainty, high - value, unit, relation=PROPERTY),
    ]


def text(name: Code, value: str, relation: str = CONTAINS) -> Item:
    """Returns free text."""
    return sr.TextContentItem(name, value, relation)


def coded(name: Code, value: Code, relation: str) -> Item:
    """Returns a coded value."""
    return sr.CodeContentItem(name, value, relation)


def date(name: Code, value: datetime.date) -> Item:
    """Returns a date."""
    return sr.DateContentItem(name, value, CONTAINS)


def with_children(item: Item, children: Iterable[Item]) -> Item:
    """Puts the children, if there are any, under the item, and returns it."""
    if listed := list(children):
        item.ContentSequence = sr.ContentSequence(listed)
    return item
