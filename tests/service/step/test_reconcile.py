"""Which of a frame's scales is used, and that no disagreement passes silently."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.imaging.geometry import Geometry
from sonoguide.imaging.ruler import Ruler
from sonoguide.step.scale import Given, Scale, agrees, reconcile

NONE = Geometry()
FILE = Geometry(0.2, 0.2, "PixelSpacing")
PANE = FILE._replace(overridable=False)
RESIZED = FILE._replace(doubt="It was resized.")
CONVERTED = RESIZED._replace(is_placeholder=True)
KNOWN = Ruler((0.3,))
EITHER = Ruler((0.15, 0.3))
PRIORITIES = ["shared", "single", "override", "correction"]


@pytest.mark.parametrize(
    ("geometry", "ruler", "sources"),
    [
        (NONE, None, ["given", "given", "given", "given"]),
        (NONE, KNOWN, ["ruler", "given", "given", "given"]),
        (NONE, EITHER, [None, "given", "given", "given"]),
        (FILE, KNOWN, ["file", "file", "given", "given"]),
        (PANE, None, ["file", "file", "file", "given"]),
        (RESIZED, None, [None, "given", "given", "given"]),
        (RESIZED, KNOWN, ["ruler", "given", "given", "given"]),
        (CONVERTED, None, ["given", "given", "given", "given"]),
    ],
)
def test_which_source_wins(geometry, ruler, sources):
    assert [reconcile(Given(0.4, priority), ruler, geometry).source for priority in PRIORITIES] == sources


def test_with_no_given_size():
    assert reconcile(None, None) == Scale()
    assert reconcile(None, KNOWN) == reconcile(None, KNOWN, RESIZED) == Scale(0.3, "ruler")
    assert reconcile(None, None, RESIZED) == Scale(note="It was resized.")
    assert reconcile(None, EITHER).pixel_size_mm is None
    assert "0.15 or 0.3 mm" in reconcile(None, EITHER).note


def test_a_size_that_is_nearly_a_reading_is_used_without_a_note():
    assert reconcile(Given(0.315, "shared"), KNOWN) == Scale(0.315, "given")
    assert reconcile(Given(0.145, "shared"), EITHER) == Scale(0.145, "given")


@given(
    st.floats(0.1, 0.45),
    st.sampled_from(PRIORITIES),
    st.sampled_from([None, KNOWN, EITHER]),
    st.sampled_from([NONE, FILE, PANE, RESIZED, CONVERTED]),
)
def test_every_disagreement_has_a_note(mm, priority, ruler, geometry):
    size, _, note = reconcile(Given(mm, priority), ruler, geometry)
    sources = [(mm,), ruler and ruler.readings_mm, geometry.pixel_size_mm and (geometry.pixel_size_mm,)]
    is_agreed = size is not None and all(agrees(size, readings) for readings in sources if readings)
    assert (note is None) == is_agreed
