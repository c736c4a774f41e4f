"""Times weight averaging, power spectrograms, a Gaussian process and a Kalman filter against PyTorch's."""

import argparse
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import programs
import torch

Work = Callable[[], object]


def averaging() -> Work:
    pairs = [(torch.randn(192, 384), torch.randn(192, 384)) for _ in range(150)]
    return lambda: [average.lerp_(weight, 0.01) for average, weight in pairs]


def spectrogram(size: int, hop: int) -> Work:
    sound, window = torch.randn(480_000), torch.hann_window(size)

    def work() -> torch.Tensor:
        spectra = torch.stft(sound, size, hop, window=window, return_complex=True)
        return spectra.real.square() + spectra.imag.square()  # quicker than abs() ** 2

    return work


def gaussian_process(dtype: torch.dtype) -> Work:
    x = 10 * torch.rand(500, 1, dtype=dtype)
    y, logs = x.sin(), torch.tensor([0, 0, -2], dtype=dtype, requires_grad=True)

    def work() -> object:
        scale, length, noise = logs.exp()
        kernel = scale * torch.exp(-0.5 * ((x - x.T) / length).square())
        lower = torch.linalg.cholesky(kernel + noise * torch.eye(500, dtype=dtype))
        whitened = torch.linalg.solve_triangular(lower, y, upper=False)
        return torch.autograd.grad(0.5 * whitened.square().sum() + lower.diagonal().log().sum(), logs)

    return work


def kalman_filter() -> Work:
    motion, sensor = (0.9 * torch.eye(4)).requires_grad_(), torch.randn(2, 4, requires_grad=True)
    motion_noise, sensor_noise, readings = 0.1 * torch.eye(4), torch.eye(2), torch.randn(100, 64, 2, 1)

    def work() -> object:
        mean, covariance, loss = torch.zeros(64, 4, 1), torch.eye(4).repeat(64, 1, 1), torch.zeros(())
        for seen in readings:
            mean, covariance = motion @ mean, motion @ covariance @ motion.T + motion_noise
            cross = sensor @ covariance
            lower = torch.linalg.cholesky(cross @ sensor.T + sensor_noise)
            error = torch.linalg.solve_triangular(lower, seen - sensor @ mean, upper=False)
            gain = torch.linalg.solve_triangular(lower, cross, upper=False).mT
            loss = loss + 0.5 * error.square().sum() + lower.diagonal(0, 1, 2).log().sum()
            mean, covariance = mean + gain @ error, covariance - gain @ gain.mT
        return torch.autograd.grad(loss, (motion, sensor))

    return work


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench mathematics", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    command = [
        "env",
        f"OMP_NUM_THREADS={options.threads}",
        str(programs.program(options.build, "mathematics")),
    ]
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    tasks = {
        "lerp_": averaging(),
        "spectrogram 400": spectrogram(400, 160),
        "spectrogram 2048": spectrogram(2048, 512),
        "Gaussian process float32": gaussian_process(torch.float32),
        "Gaussian process float64": gaussian_process(torch.float64),
        "Kalman filter": kalman_filter(),
    }

    print(f"{'ms':26}{'Weft':>8}{'PyTorch':>9}{'speed':>8}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as weft:
        assert weft.stdout is not None
        for name, work in tasks.items():
            our_rounds, their_rounds = [], []
            for _ in range(5):
                print(name, file=weft.stdin, flush=True)
                our_rounds.append(float(weft.stdout.readline()))
                time.sleep(0.05)  # for the other side's threads to stop spinning
                their_rounds.append(min(timeit.repeat(work, number=1, repeat=5)))
                time.sleep(0.25)
            ours, theirs = statistics.median(our_rounds), statistics.median(their_rounds)
            print(f"{name:26}{ours * 1e3:8.2f}{theirs * 1e3:9.2f}{theirs / ours:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
