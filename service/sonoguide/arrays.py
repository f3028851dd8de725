"""Type aliases for the arrays that are used everywhere, with their shapes."""

import numpy as np
from jaxtyping import Float, UInt8

Pixels = UInt8[np.ndarray, "*frames rows columns"]  # 8-bit grey
Floats = Float[np.ndarray, "..."]
Points = Float[np.ndarray, "*points 2"]  # x and y
Quaternions = Float[np.ndarray, "*turns 4"]  # w, x, y and z
