"""Gives the session state its record of stillness."""

from sonoguide.imaging.motion import Stillness as Stillness
