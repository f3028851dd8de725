"""The positions of an image's pixels, which run from −0.5 to 0.5 across it."""

import numpy as np
from jaxtyping import Float

from sonoguide.imaging.frames import Size


def pixel_centres(size: Size) -> tuple[Float[np.ndarray, "1 columns"], Float[np.ndarray, "rows 1"]]:
    """Returns x as a row and y as a column, which broadcast together."""
    x, y = ((np.arange(length, dtype=np.float32) + 0.5) / length - 0.5 for length in size)
    return x[None, :], y[:, None]


def pixel_positions(size: Size) -> Float[np.ndarray, "pixels 2"]:
    """Returns the x and y of every pixel, row by row."""
    return np.stack(np.broadcast_arrays(*pixel_centres(size)), axis=-1).reshape(-1, 2)
