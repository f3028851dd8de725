"""Which part of a scan's frames the models see, and where gaze falls in it."""

from typing import NamedTuple

import numpy as np

from sonoguide.core.observations import probe_orientation
from sonoguide.core.resampling import Moment, on_image
from sonoguide.core.state import ScanState
from sonoguide.frames import Size
from sonoguide.gaze_maps import gaze_map
from sonoguide.messages import Setup
from sonoguide.views import View, follow_view
from sonoguide.vocabulary import Floats, Pixels


class Sight(NamedTuple):
    """A decoded frame, and the part of it that the models see."""

    pixels: Pixels
    view: View


def with_view(state: ScanState, pixels: Pixels) -> tuple[ScanState, View]:
    if state.view is not None and state.view.frame != pixels.shape[::-1]:
        state = state.started_over("new_size")
    region = state.setup.region.corners if state.setup.region else None
    view, steps_until_check = follow_view(pixels, state.view, state.steps_until_view_check, region)
    return state.but(view=view, steps_until_view_check=steps_until_check), view


def as_the_models_see(moment: Moment, setup: Setup, view: View) -> Moment:
    """The probe's own orientation, and gaze in fractions of the view. An eye on the menus counts as lost."""
    gaze = moment.gaze if moment.gaze is None or view.is_whole else view.from_fractions(moment.gaze) + 0.5
    return Moment(
        None if moment.orientation is None else probe_orientation(moment.orientation, setup),
        gaze if gaze is not None and on_image(*gaze) else None,
        moment.glances,
    )


def attention(moment: Moment, view: View, size: Size) -> Floats:
    positions = view.from_fractions(np.reshape(moment.glances, (-1, 3))[:, 1:])
    return gaze_map(positions[(abs(positions) <= 0.5).all(axis=1)], size)
