"""The core of Multimodal-GuideNet (Men et al.): a graph over image, gaze and probe that feeds two coupled GRUs."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from sonoguide_trainer.models.layers import half_precision

WIDTH = 128
_AFFINITY_WIDTH = 256


class Embedding(nn.Sequential):
    """Maps one modality's inputs to a node of the graph."""

    def __init__(self, inputs: int) -> None:
        super().__init__(nn.Linear(inputs, WIDTH, bias=False), nn.BatchNorm1d(WIDTH), nn.ReLU())

    def forward(self, input: Tensor) -> Tensor:  # noqa: A002
        """Returns the node, for inputs with any leading dimensions."""
        return super().forward(input.flatten(0, -2)).unflatten(0, input.shape[:-1])


class ModalityGraph(nn.Module):
    """The paper's Eq. 2 and 3: each GRU gate's input is a graph convolution over the three nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.theta = nn.Linear(WIDTH, _AFFINITY_WIDTH)
        self.phi = nn.Linear(WIDTH, _AFFINITY_WIDTH, bias=False)  # the softmax would cancel a bias
        self.mask = nn.Parameter(torch.full((2, 3), 0.5))  # only gaze and probe receive, so two rows suffice
        self.kernels = nn.Linear(WIDTH, 2 * 3 * WIDTH, bias=False)
        nn.init.normal_(self.kernels.weight, std=1.5 * WIDTH**-0.5)

    def forward(self, nodes: Tensor) -> Tensor:
        """Maps … × (image, gaze, probe) × WIDTH to … × (gaze, probe) × the three gates' inputs."""
        # θ(x) · φ(y) as one square matrix, which is a quarter of their size.
        back = self.phi.weight.T / _AFFINITY_WIDTH**0.5
        weight, bias = back @ self.theta.weight, back @ self.theta.bias
        with half_precision() if self.training else nullcontext():  # this is most of a training step
            affinity = nn.functional.linear(nodes[..., 1:, :], weight, bias) @ nodes.transpose(-1, -2)
            sent = nn.functional.linear(nodes, self.kernels.weight / 2).unflatten(-1, (2, 3 * WIDTH))
        adjacency = (affinity.float().softmax(-1) + self.mask).to(sent.dtype)
        # This is the paper's sigmoid, centred and doubled so that training starts in the gates' range.
        return (adjacency.transpose(-1, -2)[..., None] * sent).tanh().sum(-3).float()


class CoupledGru(nn.Module):
    """The paper's Eq. 4 and 5: each of two GRUs is updated by its own gate and by the inverse of the other's."""

    def __init__(self, *, pathway: bool) -> None:
        super().__init__()
        self._pathway = pathway
        self.gates = nn.Parameter(torch.randn(2, WIDTH, 2 * WIDTH) * 0.5 * WIDTH**-0.5)
        self.candidate = nn.Parameter(torch.randn(2, WIDTH, WIDTH) * 0.5 * WIDTH**-0.5)
        # Update gates start with time constants from one step to about twenty.
        bias = torch.cat([torch.linspace(-3, 1, WIDTH), torch.ones(WIDTH), torch.zeros(WIDTH)])
        self.bias = nn.Parameter(bias.repeat(2, 1, 1))
        self.own_share = nn.Parameter(torch.full((2, 1, WIDTH), 3.0), requires_grad=pathway)  # the logits of α and β

    def forward(self, messages: Tensor, hidden: Tensor) -> Tensor:
        """Returns the next hidden state. Both inputs are (gaze, probe) × batch × channels."""
        gate_inputs, candidate_input = (messages + self.bias).split((2 * WIDTH, WIDTH), dim=-1)
        update, reset = torch.baddbmm(gate_inputs, hidden, self.gates).sigmoid().split(WIDTH, dim=-1)
        candidate = torch.baddbmm(candidate_input, reset * hidden, self.candidate).tanh()
        if self._pathway:
            share = self.own_share.sigmoid()
            update = share * update + (1 - share) * (1 - update.flip(0))
        return hidden + update * (candidate - hidden)
