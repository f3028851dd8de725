"""The table of dates for `sonoguide exam --each`, as spreadsheets save it."""

import io

import pytest

from sonoguide.errors import InvalidInput
from sonoguide.exams.date_tables import read_date_table
from sonoguide.messages import Dates


def read(*lines):
    return read_date_table(io.BytesIO("\n".join(lines).encode()))


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-04",
        "2025/3/4",
        "20250304",
        "2025-03-04 00:00:00",
        "04.03.2025",
        "4 Mar 2025",
        "04-Mar-25",
        "2025-Mar-04",
        "4 March 2025",
        '"March 4th, 2025"',
    ],
)
def test_a_date_in_any_clear_spelling(cell):
    assert read("Patient,Due date", f"clinic/Ada.zip,{cell}") == {"ada": Dates(edd="2025-03-04")}


def test_september_as_a_british_spreadsheet_writes_it():
    assert read("folder,lmp", "a,02-Sept-25") == {"a": Dates(lmp="2025-09-02")}


@pytest.mark.parametrize(("other", "lmp"), [("25/03/2025", "2025-03-04"), ("3/25/25", "2025-04-03")])
def test_the_order_of_day_and_month_is_told_from_the_whole_table(other, lmp):
    assert read("folder,lmp", "a,04/03/2025", f"b,{other}")["a"] == Dates(lmp=lmp)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["folder,lmp", "a,04/03/2025"], "line 2: .* its day or its month first"),
        (["folder,lmp", "a,25/03/2025", "b,03/25/2025"], "its day or its month first"),
        (["folder,lmp", "a,45720"], "not a date"),
        (["folder,age", "a,32.3"], "such as 32w3d"),
        (["folder,age_days", "a,32"], "42"),
        (["folder,age", "a,32w", "A,33w"], "line 3: an earlier row"),
        (["folder,weight", "a,3"], "'folder' and one of"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line(lines, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(*lines)
