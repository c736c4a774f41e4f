"""What op_db's samples leave out of the gamma functions, quantiles, linear algebra and spectra."""

from collections.abc import Iterator
from itertools import product
from math import inf, nan

import torch
from edges import SPECIAL, call, reals
from sample import Sample, variable
from torch import Tensor
from transformers.audio_utils import mel_filter_bank


def special_functions() -> Iterator[Sample]:
    points = [1e-8, 0.3, 1.0, 1.4616, 2.0, 9.99, 10.0, 250.5, 1e7, -1e-8, -0.5, -3.25, -41.7]
    for name in ("lgamma", "digamma", "tan"):
        yield call(name, reals(points, True))
        yield call(name, reals(SPECIAL))
    yield call("atan2", reals([[x] for x in SPECIAL]), reals(SPECIAL))
    yield call("atan2", reals([0.0, 0.0, 1.0], True), reals([0.0, -1.0, 0.0], True))
    yield call("round", reals([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 4194304.5, 8388609.0]))
    yield call("nan_to_num", reals(SPECIAL, True), nan=7.0, posinf=8.0, neginf=9.0)
    ends = reals([0.0, 0.0, 1.0, 1.0], True), reals([0.0, 1.0, 0.0, 1.0])
    yield call("binary_cross_entropy", *ends, reduction="none")
    yield call("smooth_l1_loss", variable(5), variable(5), beta=0.0)
    vectors = reals([[0.0, 0.0], [3.0, -4.0]], True)
    yield call("normalize", vectors)
    yield call("cosine_similarity", vectors, variable(3, 1, 2), dim=-1)


def order_statistics() -> Iterator[Sample]:
    for values in ([2.0, 1.0, 2.0, 2.0, 5.0, 0.0], [1.0, nan, 3.0, nan], [inf, -inf, inf], []):
        yield call("median", reals(values, True))
    yield call("median", torch.tensor([[3, 1, 3, 2], [7, 7, 7, 7]]), dim=1)
    rows = torch.cat([variable(2, 11).detach(), reals([[1.0] * 10 + [nan]])])
    for interpolation in ("linear", "lower", "higher", "nearest", "midpoint"):
        yield call("quantile", rows, reals([0.0, 0.25, 0.3, 0.35, 1.0]), dim=1, interpolation=interpolation)


def larger_matrices() -> Iterator[Sample]:
    for size in (7, 8, 45):
        a = variable(2, size, size)
        positive = (a @ a.mT / size + torch.eye(size)).detach().requires_grad_()
        shuffled = positive.detach()[:, torch.randperm(size)].requires_grad_()
        yield call("cholesky", positive)
        yield call("inv", shuffled)
        yield call("slogdet", shuffled)
        yield call("solve", shuffled, variable(3, 1, size, 4))
        yield call("solve_triangular", positive, variable(size, 3), upper=False)
        for singular in (torch.zeros_like(a), torch.ones_like(a)):
            yield call("slogdet", singular)


def spectra() -> Iterator[Sample]:
    for length in (1, 2, 33, 251, 400, 514, 1009, 2048):
        yield call("rfft", variable(3, length), norm="ortho")
        yield call("irfft", variable(3, length // 2 + 1), n=length, norm="ortho")
    for mode, (n_fft, width) in product(("reflect", "constant"), ((400, 400), (63, 40))):
        window = torch.hann_window(width, dtype=torch.float64)
        options = {"hop_length": 25, "win_length": width, "window": window, "normalized": True}
        yield call("stft", variable(2, 700), n_fft=n_fft, pad_mode=mode, **options)


def mel_filters(dtype: torch.dtype, scale: str) -> Tensor:
    """torchaudio is not installed, and transformers has the same filters."""
    norm = "slaney" if scale == "slaney" else None
    return torch.from_numpy(mel_filter_bank(201, 40, 20.0, 7600.0, 16000, norm, scale)).to(dtype)


def samples() -> Iterator[Sample]:
    for family in (special_functions, order_statistics, larger_matrices, spectra):
        yield from family()
    for scale in ("htk", "slaney"):
        yield Sample("melscale_fbanks", {"dtype": torch.float64, "scale": scale}, mel_filters)
