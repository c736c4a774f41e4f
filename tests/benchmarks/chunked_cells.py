"""The cells of large_cells.cpp as experts write them in PyTorch, on sequences of equal length.

DeltaNet and GLA go a chunk of steps at a time, in matrix products. DeltaNet has such a form only with one
gate for each head, so it gets that, where Weft's cell has one for each value. Mamba has none, and is a loop.
"""

import timeit
from collections.abc import Callable

import torch
from torch import Tensor

SEQUENCES, STEPS = 8, 288
CHUNK = 32


def in_chunks(x: Tensor) -> tuple[Tensor, ...]:
    """Queries, keys, values and gates, each [chunks, B, heads, CHUNK, width], of [B, T, 4, heads, width]."""
    return x.unflatten(1, (-1, CHUNK)).permute(3, 1, 0, 4, 2, 5).contiguous().unbind()


def delta(x: Tensor) -> Tensor:
    q, k, v, gate = in_chunks(x)
    beta = gate[..., :1].sigmoid()
    earlier = ((beta * k) @ k.mT).tril(-1)
    solved = torch.linalg.solve_triangular(
        earlier, beta * torch.cat([k, v], -1), upper=False, unitriangular=True
    )
    w, u = solved.chunk(2, -1)
    scores = (q @ k.mT).tril()
    state = x.new_zeros(*q.shape[1:3], k.shape[-1], v.shape[-1])
    outputs = []
    for q_c, k_c, w_c, u_c, scores_c in zip(q, k, w, u, scores, strict=True):
        errors = u_c - w_c @ state
        outputs.append(q_c @ state + scores_c @ errors)
        state = state + k_c.mT @ errors
    return torch.cat(outputs, 2)


def gla(x: Tensor) -> Tensor:
    q, k, v, gate = in_chunks(x)
    decay = torch.nn.functional.logsigmoid(gate + 3).cumsum(-2).exp()
    q, k, whole = q * decay, k / decay, decay[..., -1:, :]
    within = (q @ k.mT).tril() @ v
    added = (k * whole).mT @ v
    state = torch.zeros_like(added[0])
    outputs = []
    for q_c, within_c, whole_c, added_c in zip(q, within, whole, added, strict=True):
        outputs.append(q_c @ state + within_c)
        state = whole_c.mT * state + added_c
    return torch.cat(outputs, 2)


def mamba(x: Tensor, rates: Tensor) -> Tensor:
    modes, channels = rates.shape
    dt, inputs, b, c = x.transpose(0, 1).unsqueeze(2).split([channels, channels, modes, modes], -1)
    dt = torch.nn.functional.softplus(dt)
    state = x.new_zeros(len(x), modes, channels)
    outputs = []
    for dt_t, input_t, b_t, c_t in zip(dt, dt * inputs, b, c, strict=True):
        state = torch.addcmul((dt_t * rates).exp() * state, b_t.mT, input_t)
        outputs.append(c_t @ state)
    return torch.cat(outputs, 1)


def best_seconds(name: str) -> float:
    """Forward and backward."""
    cells: dict[str, Callable[..., Tensor]] = {"delta": delta, "gla": gla, "mamba": mamba}
    inputs = [torch.randn(SEQUENCES, STEPS, 4, 4, 64) / 8]
    if name == "mamba":
        inputs = [torch.randn(SEQUENCES, STEPS, 2 * (512 + 16)), -torch.rand(16, 512)]
    for x in inputs:
        x.requires_grad_()

    def step() -> None:
        torch.autograd.grad(cells[name](*inputs).square().sum(), inputs)

    return min(timeit.repeat(step, number=1, repeat=7))
