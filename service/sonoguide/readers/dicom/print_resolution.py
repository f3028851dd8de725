"""Recognises a PixelSpacing that is only a picture's dots per inch, as converters from JPEG and PNG write it.

Such a value is the size of a pixel on paper, not in the patient. It is told by its digits: the more of them agree
with 25.4 mm divided by a whole number, the less likely a true scale is to agree by chance.
"""

from decimal import Decimal

_MM_PER_INCH = 25.4
_DEFAULT_DPI = (72, 96, 150)
_COMMON_DPI = (*_DEFAULT_DPI, 100, 120, 144, 200, 220, 300, 600)
_RARE_DPI = (75, 90, 180, 192, 240, 250, 288, 330, 350, 400, 1200)
_MAX_CHANCE = 0.01  # that a true scale agrees with some whole number of dots per inch
_FLOAT_ERROR = 2e-7  # relative, of a 32-bit float


def is_print_resolution(mm: float, *, is_converted: bool) -> bool:
    """Returns whether a pixel size is a printer's. In a file that a converter made, two decimals may be enough."""
    decimals = -int(Decimal(f"{mm:.9g}").as_tuple().exponent)
    if decimals <= 2:
        return is_converted and any(round(_MM_PER_INCH / dpi, 2) == mm for dpi in _DEFAULT_DPI)
    if decimals == 3 and any(round(_MM_PER_INCH / dpi, 3) == mm for dpi in _COMMON_DPI):
        return True
    last_digit = 10.0**-decimals + _FLOAT_ERROR * mm
    sizes = _known_sizes() if decimals > 3 else [_MM_PER_INCH / dpi for dpi in _DEFAULT_DPI]
    nearest_dpi = max(round(_MM_PER_INCH / mm), 1)
    if 2 * last_digit / (mm / nearest_dpi) <= _MAX_CHANCE:  # the divisor is the step to the next whole number's size
        sizes.append(_MM_PER_INCH / nearest_dpi)
    # Programs either round a number or cut it off.
    return any(-last_digit / 2 - _FLOAT_ERROR * mm <= size - mm < last_digit for size in sizes)


def _known_sizes() -> list[float]:
    common = [_MM_PER_INCH / dpi for dpi in _COMMON_DPI]
    return [
        *common,
        *(_MM_PER_INCH / dpi for dpi in _RARE_DPI),
        # PNG and BMP store whole dots per metre, and a JPEG may store whole dots per centimetre.
        *(1000 / (1000 // size + up) for size in common for up in (0, 1)),
        *(10 / round(10 / size) for size in common),
        *(inch / dpi for dpi in _DEFAULT_DPI for inch in (2.54, 1)),  # written in centimetres or inches by mistake
    ]
