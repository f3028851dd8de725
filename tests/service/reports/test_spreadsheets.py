"""A table's text stays text in any spreadsheet."""

import csv
import io
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sonoguide.reports.spreadsheets import csv_line, to_csv

ROWS = st.lists(st.text("=+-@,;|\t\r\n \"'x1", max_size=8), min_size=2, max_size=3)


def read(text, separator=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


@settings(derandomize=True, max_examples=300)
@given(ROWS)
@example(["exam-001", "x;=1+1"])
@example(["=1+1", ' "@x'])
def test_no_cell_is_a_formula_whichever_separator_splits_the_row(cells):
    line = csv_line(cells)
    for separator in ",;|\t":
        assert not any(re.match(r"\s*[=+@-]", cell) for row in read(line, separator) for cell in row)
    assert not any(re.match(r"[=+@-][x1]", cell) for row in read(line, " ") for cell in row)
    (row,) = read(line)
    assert [cell.replace("'", "") for cell in row] == [cell.replace("'", "") for cell in cells]


@pytest.mark.parametrize("text", ["class/Scan - 1.png", "32+3", "a@b", 'said "so", twice; or more', "Zoë\nDoe"])
def test_ordinary_text_is_read_back_unchanged(text):
    assert read(csv_line([text, 1])) == [[text, "1"]]


def test_numbers_stay_numbers_and_absent_cells_are_blank():
    assert to_csv("abc", [{"a": -1.5, "b": None}, {"c": "x;y"}]) == 'a,b,c\r\n-1.5,,\r\n,,"x;y"\r\n'
