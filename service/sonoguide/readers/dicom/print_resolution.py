"""Recognises a PixelSpacing that is only a picture's dots per inch, as converters from JPEG and PNG write it.

Such a value is the size of a pixel on paper, not in the patient. It is told by its digits: the more of them agree
with 25.4 mm divided by a whole number, the less likely a true scale is to agree by chance.
"""

from decimal import Decimal

_MM_PER_INCH = 25.4
_SCREEN_DPI = (72, 96)
_DEFAULT_DPI = (*_SCREEN_DPI, 150, 300)
_COMMON_DPI = (*_DEFAULT_DPI, 75, 90, 100, 120, 144, 180, 192, 200, 220, 240, 250, 288, 330, 350, 400, 600, 1200)
_MAX_CHANCE = 0.01  # that a true scale agrees with some whole number of dots per inch
_FLOAT_ERROR = 2e-7  # relative, of a 32-bit float


def is_print_resolution(mm: float, *, is_converted: bool) -> bool:
    """Returns whether a pixel size is a printer's. In a file that a converter made, two decimals may be enough."""
    decimals = -int(Decimal(f"{mm:.9g}").as_tuple().exponent)
    last_digit = 10.0**-decimals

    def is_written(exact: float) -> bool:
        """Programs either round a number or cut it off."""
        return -last_digit / 2 - _FLOAT_ERROR * mm <= exact - mm < last_digit + _FLOAT_ERROR * mm

    nearest_dpi = max(round(_MM_PER_INCH / mm), 1)
    chance = 2 * (last_digit + _FLOAT_ERROR * mm) / (mm / nearest_dpi)
    if chance <= _MAX_CHANCE and is_written(_MM_PER_INCH / nearest_dpi):
        return True
    if any(abs(_MM_PER_INCH / dpi - mm) < _FLOAT_ERROR * mm for dpi in _COMMON_DPI):
        return True
    if decimals >= 4:
        return any(is_written(size) for dpi in _COMMON_DPI for size in _sizes_for(dpi))
    likely = _DEFAULT_DPI if decimals == 3 else _SCREEN_DPI if decimals == 2 and is_converted else ()
    return any(is_written(_MM_PER_INCH / dpi) for dpi in likely)


def _sizes_for(dpi: int) -> list[float]:
    """Returns what a converter may write for this resolution."""
    exact = _MM_PER_INCH / dpi
    # PNG and BMP store whole dots per metre, and a JPEG may store whole dots per centimetre.
    sizes = [exact, *(unit_mm / (unit_mm // exact + up) for unit_mm in (1000, 10) for up in (0, 1))]
    return [*sizes, exact / 10, 1 / dpi] if dpi in _DEFAULT_DPI else sizes[:3]  # the last two are in the wrong unit
