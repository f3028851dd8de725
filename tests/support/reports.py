"""Studies of the phantom, and the service's reports on them."""

import json

from tests.support.exams import MEASURED, scaled_dicom


def study(scale=1, series=1, **tags):
    """Returns a head, an abdomen and a femur as DICOM files. At a `scale` of 1 they are of a fetus of 22 weeks."""
    return [
        scaled_dicom(name, scale=scale, SOPInstanceUID=f"1.2.840.1.{series}.{number}", StudyDate="20260105", **tags)
        for number, name in enumerate(MEASURED)
    ]


def twins():
    """Returns six files, and the corrections that say which fetus each is of."""
    return [*study(), *study(0.85, series=2)], [{"clip": clip, "fetus": "AB"[clip // 3]} for clip in range(6)]


def request(server, files, accept="application/json", corrections=(), **form):
    """Returns the service's answer to an exam of these files, which must be a success."""
    parts = [("clip", (f"Doe Jane {number}", content)) for number, content in enumerate(files)]
    form["corrections"] = json.dumps(list(corrections))
    response = server.http.post("/v1/exams", files=parts, data=form, headers={"accept": accept})
    assert response.status_code == 200, response.text
    return response
