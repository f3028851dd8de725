"""Converts between protobuf's messages and the service's own, which have the same field names."""

from itertools import chain
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto
from pydantic import ValidationError

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.errors import InvalidInput
from sonoguide.messages import CaptureReview, Dates, Exam, Message, NewSession, Packet, Step
from sonoguide.transports.samples import paced
from sonoguide.v1 import sonoguide_pb2 as pb

AnyMessage = TypeVar("AnyMessage", bound=Message)


def new_session_from_proto(request: pb.OpenSessionRequest) -> NewSession:
    """Returns a validated request for a session."""
    return _validated(NewSession, _fields(request, target=request.target or DEFAULT_TARGET))


def new_session_to_proto(request: NewSession) -> pb.OpenSessionRequest:
    """Returns a request for a session as protobuf."""
    return pb.OpenSessionRequest(**request.model_dump())


def packet_from_proto(packet: pb.Packet) -> Packet:
    """Returns a validated packet. Its many samples are converted directly, since the general way is slow."""
    imu = (
        {"time_us": sample.time_us, "orientation": {"w": (q := sample.orientation).w, "x": q.x, "y": q.y, "z": q.z}}
        for sample in packet.imu
    )
    gaze = ({"time_us": sample.time_us, "x": sample.x, "y": sample.y} for sample in packet.gaze)
    return _validated(Packet, _fields(packet, imu=paced(imu), gaze=paced(gaze)))


def packet_to_proto(packet: Packet) -> pb.Packet:
    """Returns a packet as protobuf, without its lost gaze samples."""
    seen = [sample for sample in packet.gaze if sample.x is not None and sample.y is not None]
    return pb.Packet(**packet.model_copy(update={"gaze": seen}).model_dump())


def step_to_proto(step: Step) -> pb.Step:
    """Returns a step as protobuf."""
    fields = step.model_dump(exclude_none=True)
    probe = fields.get("probe", {})
    gaze = fields.get("gaze", {})
    for gaussian in filter(
        None, (probe.get("to_target"), probe.get("next_step"), gaze.get("next"), *gaze.get("centres", ()))
    ):
        gaussian["covariance"] = [*chain(*gaussian["covariance"])]  # protobuf has no nested lists
    return pb.Step(**fields)


def step_from_proto(step: pb.Step) -> Step:
    """Returns the step that a server sent."""
    fields = _fields(step)
    if "gaze" in fields and not step.gaze.centres:
        del fields["gaze"]["centres"]
    if step.probe.HasField("cue") and not step.probe.cue.source:  # a 0.3.0 server names none
        del fields["probe"]["cue"]["source"]
    return Step.model_validate(fields)


def dates_from_proto(request: pb.GetExamRequest) -> Dates:
    """Returns the validated dates in a request for an exam."""
    return _validated(Dates, _without_session(request))


def review_from_proto(request: pb.ReviewCaptureRequest) -> CaptureReview:
    """Returns a validated decision on a captured frame."""
    return _validated(CaptureReview, _without_session(request))


def exam_to_proto(exam: Exam) -> pb.Exam:
    """Returns an exam as protobuf."""
    return pb.Exam(**exam.model_dump(mode="json", exclude_none=True))


def exam_from_proto(exam: pb.Exam) -> Exam:
    """Returns the exam that a server sent."""
    return Exam.model_validate(_fields(exam))


def _validated(kind: type[AnyMessage], fields: dict[str, Any]) -> AnyMessage:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None


def _without_session(request: Proto) -> dict[str, Any]:
    return {name: value for name, value in _fields(request).items() if name != "session_id"}


def _fields(message: Proto, **fields: Any) -> dict[str, Any]:
    """Returns a message's fields. Unlike protobuf's JSON mapping, this leaves bytes and 64-bit integers as they are."""
    for field in message.DESCRIPTOR.fields:
        if field.name in fields or (field.has_presence and not message.HasField(field.name)):
            continue
        value = getattr(message, field.name)
        if field.name == "covariance":
            side = round(len(value) ** 0.5)
            fields[field.name] = [value[row : row + side] for row in range(0, len(value), side)]
        elif field.name == "probabilities":
            fields[field.name] = dict(value)
        elif field.message_type is not None:
            fields[field.name] = [_fields(item) for item in value] if field.is_repeated else _fields(value)
        else:
            fields[field.name] = list(value) if field.is_repeated else value
    return fields
