"""Collects a clip's result as it grows. It is kept as JSON, which takes a tenth of the memory that objects would."""

from collections import Counter

from pydantic_core import to_json

from sonoguide.messages import ClipEvent, ClipSummary, Step

_START = b'{"steps":['


def json_piece(event: ClipEvent, *, is_first: bool) -> bytes:
    """Returns one event's part of the JSON. The parts of all a clip's events, joined, are its `Clip`."""
    if event.summary is not None:
        return b"]," + to_json(event.summary)[1:]
    return (_START if is_first else b",") + to_json(event.step)


class Transcript:
    """The steps and the summary of one clip."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.summary = ClipSummary(best=None)
        self.planes: Counter[str] = Counter()  # how many steps show each

    def add(self, event: ClipEvent) -> None:
        """Adds the next event."""
        self._pieces.append(json_piece(event, is_first=not self._pieces))
        self.summary = event.summary or self.summary
        if event.step and event.step.plane:
            self.planes[event.step.plane.label] += 1

    def __len__(self) -> int:
        """Returns the number of steps, once the summary has come."""
        return len(self._pieces) - 1

    def __getitem__(self, index: int) -> Step:
        return Step.model_validate_json(self._pieces[index][1 if index else len(_START) :])

    def json(self) -> bytes:
        """Returns the whole `Clip`, once the summary has come."""
        return b"".join(self._pieces)
