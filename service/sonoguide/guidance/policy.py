"""The policy: `hold` on a good frame, and otherwise the manoeuvre with the best expected gain under the belief."""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance import cues
from sonoguide.guidance.belief import FOLLOWS, PLACE, WIDTH, Belief, Evidence, height
from sonoguide.messages import Cue, Direction
from sonoguide.releases.manifest import Guidance


def choose(belief: Belief, evidence: Evidence, last: Direction | None, settings: Guidance) -> Cue | None:
    """Returns the cue, or None if the probe is on the plane and no turn would cure the frame's fault."""
    cloud = belief.cloud
    if not evidence.is_good:
        has_other_cure = evidence.is_spoilt and not evidence.is_doubtful
        if has_other_cure and height(cloud[PLACE] / cloud[WIDTH], settings.noise.good).mean() > 0.5:
            return None
        return _best_turn(belief, cloud, evidence, last, settings)
    # A good frame gives way only to a clearer one that the scan has just seen, and knows the way back to.
    # A hand that does not follow the cue, such as an expert's, has less to gain from one.
    policy = settings.policy
    on_plane = height(cloud[PLACE], settings.noise.standard).mean().item()
    gain = (belief.clearest - evidence.clarity) * cloud[FOLLOWS].mean().clip(0, 1).item() ** 2
    is_worse = gain * (1 + policy.steadiness * bool(last)) > policy.clearer_by
    may_leave = last is not None or evidence.clarity < policy.faint_below  # a hold ends only as a landmark fades
    is_in_doubt = is_worse and may_leave and on_plane < policy.sure_hold
    back = _best_turn(belief, cloud, evidence, last, settings) if is_in_doubt else None
    return back if back and not back.explores else Cue(manoeuvre="hold", degrees=0, confidence=on_plane)


def _best_turn(belief: Belief, cloud: Floats, evidence: Evidence, last: Direction | None, settings: Guidance) -> Cue:
    """Returns the turn with the best expected gain. A wrong turn costs little, since it soon shows."""
    policy = settings.policy
    rock = np.full(cloud.shape[1], evidence.angles_deg[0] * (evidence.is_visible and not evidence.is_good))
    now = np.array([cloud[0], rock, cloud[1]])  # the turn that each particle needs, as axis × particle
    ahead = now.copy()  # what is left of it once the hand has answered the cues that it was given
    pending = np.array([(0, 0), *belief.asked[: settings.hand.reaction_steps]]).sum(0)
    ahead[cues.TILT_AND_TWIST] -= pending[:, None] * cloud[FOLLOWS]
    squares = np.square(ahead / np.array(policy.widths_deg)[:, None])
    total = 1 + squares.sum(0)
    nearer = (total - squares) ** -0.5 - total**-0.5  # what each particle gains if one axis is put right
    suits = np.array([ahead > 0, ahead < 0])  # sign × axis × particle
    gains = (nearer * suits).sum(-1) * suits.mean(-1)
    is_last = np.array([[name == last for name in names] for names in cues.DIRECTIONS]).T
    is_negative, axis = divmod((gains * (1 + policy.steadiness * is_last)).argmax().item(), 3)
    sign = -1 if is_negative else 1
    confidence = (1 + sign * np.sign(now[axis]).mean().item()) / 2
    if confidence < policy.min_confidence:
        return cues.turn_cue(axis, sign * policy.exploring_deg, confidence, explores=True)
    degrees = max(abs(np.median(ahead[axis]).item()), policy.min_deg)
    return cues.turn_cue(axis, sign * degrees, confidence, explores=False)
