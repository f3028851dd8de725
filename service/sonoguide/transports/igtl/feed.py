"""Keeps what is still needed of one connection's messages: the newest image, and the latest poses."""

from cachetools import TTLCache

from sonoguide.transports.igtl.incoming import MAX_DEVICES, NAME_LENGTH, Image, Received, Skipped
from sonoguide.transports.igtl.tracking import Rig, Tracking

SEVERAL_IMAGES = "The source sends several images. Name the ultrasound with `image`."
OTHER_IMAGES = "The source sends images, but none with the name given as `image`."

_REMEMBERED_SECONDS = 2


class Feed:
    """The newest image and the latest poses from one connection."""

    def __init__(self, rig: Rig) -> None:
        self.tracking = Tracking(rig)
        self.newest: Image | None = None
        self._named = rig.image and rig.image[:NAME_LENGTH]
        self._sending: TTLCache[str, bool] = TTLCache(MAX_DEVICES, _REMEMBERED_SECONDS)
        self._skipped: TTLCache[str, bool] = TTLCache(MAX_DEVICES, _REMEMBERED_SECONDS)

    def add(self, message: Received) -> None:
        """Keeps the newest image of the device that is followed, and every pose."""
        if isinstance(message, Skipped):
            if self._named in (None, message.name):
                self._skipped[message.reason] = True
        elif isinstance(message, Image):
            self._sending[message.name] = True
            if message.name == self._named or (not self._named and len(self._sending) == 1):
                self.newest = message
        else:
            self.tracking.add(message)

    @property
    def notes(self) -> list[str]:
        """Returns the reasons why recent images were not used."""
        notes = list(self._skipped)
        if not self._named and len(self._sending) > 1:
            notes.append(SEVERAL_IMAGES)
        if self._named and self._sending and self._named not in self._sending:
            notes.append(OTHER_IMAGES)
        return notes
