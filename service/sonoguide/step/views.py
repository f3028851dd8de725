"""Follows a view: an unbroken run of steps that show one anatomy, one other plane, or none."""

from sonoguide.records import StateRecord
from sonoguide.step.assessment import Assessment
from sonoguide.step.second_opinion import doubted
from sonoguide.timing import STEPS_PER_SECOND

# A step adds to a view's evidence by how far it is over 50% sure. Three sure steps are enough, or twelve unsure ones.
_EVIDENCE_TO_LAST = 1.19
_MIN_EVIDENCE_PER_STEP = 0.1
_SHARE_RATES = {False: 0.4, True: 0.1}  # how much one step moves the planes' shares, by whether the picture is steady
_LEAD_TO_RELABEL = 0.3  # the share by which a neighbouring plane must lead before the label changes
_TIE = 0.001


class View(StateRecord, frozen=True, omit_defaults=True):
    """What the steps of the present view have shown so far."""

    number: int = 0
    subject: str = ""
    steps: int = 0
    evidence: float = 0
    score: float = 0  # of its latest step
    score_before: float = 1  # of the step before that, or 1 if the picture is frozen
    is_steady: bool = False  # its latest step is much like the one before
    has_jumped: bool = False  # its latest step is the first to leave a steady picture
    shares: tuple[float, ...] = ()  # a running mean of how its steps divide the anatomy's measured planes
    leader: int = 0  # the index of the one of those that it is labelled as
    is_confirmed: bool = False  # by the last second opinion
    review_steps: int = 0  # for how many more steps that opinion stands

    @classmethod
    def of_still(cls) -> "View":
        """Returns the view of a single image, which counts as lasting."""
        return cls(evidence=_EVIDENCE_TO_LAST)

    @property
    def lasts(self) -> bool:
        """Whether it has lasted long enough, or was frozen. A moving probe passes many look-alikes."""
        return self.evidence >= _EVIDENCE_TO_LAST

    def update(self, assessment: Assessment, *, frozen: bool, steady: bool) -> "View":
        """Returns the view after one more step. A still counts as frozen."""
        label = assessment.plane.label
        subject = assessment.manifest.contract.anatomy_of(label) or label
        view = self if subject == self.subject else View(self.number + 1, subject)
        gain = max(assessment.confidence - 0.5, _MIN_EVIDENCE_PER_STEP)
        shares, leader = view._shares_after(assessment, steady=steady or frozen)
        # A confirmation stands for as long as the frames stay good, and a doubt for one second.
        is_renewed = view.is_confirmed and view.review_steps and assessment.is_good
        return view.replace(
            steps=view.steps + 1,
            evidence=_EVIDENCE_TO_LAST if frozen else min(round(view.evidence + gain, 3), _EVIDENCE_TO_LAST),
            score=round(assessment.score_as(label), 4),
            score_before=1 if frozen or not self.number else view.score,
            is_steady=steady,
            has_jumped=self.is_steady and not (steady or frozen),
            shares=shares,
            leader=leader,
            review_steps=STEPS_PER_SECOND if is_renewed else max(view.review_steps - 1, 0),
        )

    def after_review(self, *, is_confirmed: bool) -> "View":
        """Returns the view with a new second opinion."""
        return self.replace(is_confirmed=is_confirmed, review_steps=STEPS_PER_SECOND)

    def applied_to(self, assessment: Assessment) -> Assessment:
        """Returns the latest step's assessment with a label that does not flicker, and with any doubt that stands."""
        shares = list(self.shares)
        if shares and shares[self.leader] < max(shares):  # too close to tell, so the label stays
            rival = shares.index(max(shares))
            mean = (shares[self.leader] + shares[rival]) / 2
            shares[self.leader], shares[rival] = mean + _TIE, mean - _TIE
        assessment = assessment.with_shares(tuple(shares))
        return doubted(assessment) if self.review_steps and not self.is_confirmed else assessment

    def _shares_after(self, assessment: Assessment, *, steady: bool) -> tuple[tuple[float, ...], int]:
        planes = assessment.anatomy.measured_planes if assessment.anatomy else ()
        probabilities = assessment.plane.probabilities
        if len(planes) < 2 or assessment.plane.label not in planes or not all(x in probabilities for x in planes):
            return (), 0
        total = sum(probabilities[label] for label in planes)
        now = [probabilities[label] / total for label in planes]
        rate = _SHARE_RATES[steady]
        shares = [round(old + rate * (new - old), 4) for old, new in zip(self.shares or now, now, strict=True)]
        keeps_label = self.shares and max(shares) - shares[self.leader] < _LEAD_TO_RELABEL
        return tuple(shares), self.leader if keeps_label else shares.index(max(shares))
