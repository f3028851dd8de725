"""The three papers' image networks in PyTorch behind FastAPI.

The weights are random, which changes no timing. GuideNet's recurrent part is left out, in this peer's favour.
"""

import io

import timm
import torch
from fastapi import FastAPI
from pydantic import BaseModel

from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide.messages import Packet, Step

_NETWORKS = [
    (timm.create_model(name, in_chans=1).eval(), size)
    for name, size in [
        ("mobilenetv2_100", Size(288, 224)),  # GuideNet's encoder
        ("resnet18", Size(288, 224)),  # the skill predictor
        ("resnet50", Size(224, 224)),  # the plane classifier's two strands
        ("resnet50", Size(224, 224)),
    ]
]

torch.set_num_threads(1)  # a second would lower the latency, but raise the CPU time
app = FastAPI()


class Request(BaseModel):
    session: str
    packet: Packet


@app.post("/predict")
def predict(request: Request) -> Step:
    assert request.packet.frame is not None
    pixels = frames.decode(io.BytesIO(request.packet.frame.encoded or b""))
    with torch.inference_mode():
        for network, size in _NETWORKS:
            network(torch.tensor(frames.prepare(pixels, size))[None, None] / 255)
    return Step(sequence=request.packet.sequence, release="papers")
