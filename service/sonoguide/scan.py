"""The interface of a live scan, which is the same on a server and in the caller's own process."""

from abc import ABC, abstractmethod
from datetime import date

from sonoguide.messages import CaptureReview, Dates, Exam, Packet, Step
from sonoguide.messages.validation import validated


class Scan(ABC):
    """One live scan. `sonoguide.client.open_scan` and `sonoguide.local.open_scan` make one."""

    session_id = ""

    @abstractmethod
    async def step(self, packet: Packet) -> Step:
        """Sends one packet and waits for its step. After a packet's own error, the scan can go on."""

    async def exam(
        self,
        age_days: int | None = None,
        *,
        age: str | None = None,
        lmp: date | str | None = None,
        edd: date | str | None = None,
        exam_date: date | str | None = None,
    ) -> Exam:
        """Returns the checklist and measurements so far. Each frame is named by its packet's sequence."""
        return await self._exam(validated(Dates, age_days=age_days, age=age, lmp=lmp, edd=edd, exam_date=exam_date))

    async def discard(self, label: str, sequence: int | None = None) -> None:
        """Forgets the frame that was captured of a plane. With `sequence`, it does so only if that is the frame's."""
        await self._review(validated(CaptureReview, label=label, action="discard", sequence=sequence))

    async def keep(self, label: str, sequence: int | None = None, pixel_size_mm: float | None = None) -> None:
        """Keeps the frame that was captured of a plane, whatever comes later. `pixel_size_mm` corrects its scale."""
        review = validated(CaptureReview, label=label, action="keep", sequence=sequence, pixel_size_mm=pixel_size_mm)
        await self._review(review)

    @abstractmethod
    async def close(self) -> None:
        """Ends the scan, and frees its session."""

    @abstractmethod
    async def _exam(self, dates: Dates) -> Exam: ...

    @abstractmethod
    async def _review(self, review: CaptureReview) -> None: ...
