"""Works out the gestational age on the day of a scan, from what a user gives or what DICOM files state."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, NamedTuple

from sonoguide.errors import InvalidInput
from sonoguide.messages import AgeSource, Dates
from sonoguide.messages.exam_options import MAX_AGE_DAYS, MIN_AGE_DAYS, days_in

if TYPE_CHECKING:
    from sonoguide.readers.dicom import studies

_PREGNANCY = timedelta(days=280)
_AGES = f"from {MIN_AGE_DAYS // 7} to {MAX_AGE_DAYS // 7} weeks"
_OTHER_DAY = "The age is counted to the day that the files state, not to `exam_date`. If that is wrong, give `lmp` too."


class Dating(NamedTuple):
    """The day of a scan, and the age from dates on that day."""

    exam_date: date | None = None
    age_days: int | None = None
    source: AgeSource | None = None
    notes: tuple[str, ...] = ()


def dating_of(given: Dates, stated: Sequence["studies.Dates"] = ()) -> Dating:
    """Returns the age that the user gave or, with none, the one that the files state.

    Raises `InvalidInput` if the user's own dates give no age, or several. Faulty dates in the files give only a note.
    """
    study_date = _agreed([each.study for each in stated if each.study])
    day = given.exam_date or study_date
    ages = _given_ages(given, day)
    stated_age, doubt = _stated_age(stated, study_date or day)
    if not ages:
        if stated_age and day and study_date and _agreed([day, study_date]) is None:
            doubt = _OTHER_DAY
        return Dating(day, stated_age, "dicom" if stated_age else None, (doubt,) if doubt else ())
    if max(ages.values()) - min(ages.values()) > 1:
        raise InvalidInput("bad_request", f"{' and '.join(f'`{x}`' for x in ages)} give different ages. Give only one.")
    field, age = next(iter(ages.items()))
    notes: tuple[str, ...] = ()
    if stated_age and abs(stated_age - age) > 1:
        notes = (f"The age that was given is used. It is {abs(stated_age - age)} days from the one in the files.",)
    return Dating(day, age, "lmp" if field == "lmp" else "edd" if field == "edd" else "age", notes)


def _given_ages(given: Dates, day: date | None) -> dict[str, int]:
    ages = {"age_days": given.age_days, "age": days_in(given.age) if given.age else None}
    for field, known, start in (("edd", given.edd, _PREGNANCY), ("lmp", given.lmp, timedelta())):
        if known is None:
            continue
        if day is None:
            message = f"`{field}` needs the day of the scan, and the files do not state one. Give `exam_date`."
            raise InvalidInput("bad_request", message)
        ages[field] = age = (day - known + start).days
        if not MIN_AGE_DAYS <= age <= MAX_AGE_DAYS:
            cause = "`exam_date`" if given.exam_date else "the day of the scan. If that is wrong, give `exam_date`"
            raise InvalidInput("bad_request", f"`{field}` gives no age {_AGES} on {cause}.")
    return {field: age for field, age in ages.items() if age is not None}


def _stated_age(stated: Sequence["studies.Dates"], day: date | None) -> tuple[int | None, str | None]:
    """Returns the age that the files state, or the reason to doubt it. A due date may have been revised, so it wins."""
    starts = [each.edd - _PREGNANCY for each in stated if each.edd] or [each.lmp for each in stated if each.lmp]
    if not starts:
        return None, None
    if (start := _agreed(starts)) is None:
        return None, "The files state different dates for the pregnancy, so none is used."
    if day is None:
        return None, "The files date the pregnancy, but state no single day for the scan. Give `exam_date`."
    if not MIN_AGE_DAYS <= (day - start).days <= MAX_AGE_DAYS:
        return None, f"The dates in the files give no age {_AGES}, so they are not used. They may have been anonymised."
    return (day - start).days, None


def _agreed(days: Sequence[date]) -> date | None:
    """A scan may run past midnight, so dates that are one day apart agree."""
    return min(days) if days and (max(days) - min(days)).days <= 1 else None
