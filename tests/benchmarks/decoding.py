"""Times a step of the manual's Llama with random weights, and the parts of decoding, beside peers."""

import argparse
import sys
from functools import partial
from pathlib import Path

import decoding_peers
import programs
from workers import Worker, medians

PARTS = {
    "memory 5": "5 beams over a memory of 1,500 keys",
    "memory 1": "the same as 5 queries of one sequence",
    "window 2000": "a step with a window of 64, at 2,000 tokens",
    "window 80000": "the same at 80,000",
    "beam_search 50": "a step of 50 beams, 8 prompts, 1,000 logits",
    "beam_search 500": "the same with 500 beams",
    "sample 50257": "nn::sample over 50,257 logits",
    "einsum 2000": "einsum of 2,000 products of 1 x 2 by 2 x 2",
}


def seconds(worker: Worker, request: str) -> float:
    return float(worker.ask(request))


def time_steps(workers: list[Worker], sequences: list[int], rounds: int) -> None:
    """A step must read every weight once, so the time of a bare read is its floor."""
    print(f"{'sequences':>9}{'Weft ms':>9}{'release':>9}{'PyTorch':>9}{'a read':>9}{'of bandwidth':>14}")
    for count in sequences:
        steps = [partial(seconds, worker, f"llama {count}") for worker in workers]
        times = medians([*steps, partial(seconds, workers[0], "read 0")], rounds)
        columns = "".join(f"{time * 1e3:9.1f}" for time in times)
        print(f"{count:9}{columns}{times[-1] / times[0]:14.0%}", flush=True)


def speed_against_pytorch(build: Path, rounds: int) -> float:
    """Of a step for one sequence, on one thread."""
    worker = partial(Worker, OMP_NUM_THREADS=1)
    with (
        worker([programs.program(build, "decoding")]) as weft,
        worker([sys.executable, decoding_peers.__file__]) as pytorch,
    ):
        ours, theirs = medians([partial(seconds, side, "llama 1") for side in (weft, pytorch)], rounds)
    return theirs / ours


def time_parts(workers: list[Worker], rounds: int) -> None:
    print(f"\n{'':45}{'Weft us':>10}{'release':>10}{'PyTorch':>10}")
    for request, title in PARTS.items():
        asked = workers if request.startswith("einsum") else workers[:2]
        times = medians([partial(seconds, worker, request) for worker in asked], rounds)
        print(f"{title:45}{''.join(f'{time * 1e6:10.1f}' for time in times)}", flush=True)


def time_llama_cpp(sequences: list[int], threads: int) -> None:
    program = decoding_peers.install_llama_cpp()
    if program is None:
        print("\nllama.cpp: skipped, as micromamba is missing or cannot install it")
        return
    print(f"\n{'sequences':>9}  llama.cpp in float32, ms")
    for count, time in decoding_peers.llama_cpp_seconds(program, sequences, threads).items():
        print(f"{count:9}{time * 1e3:9.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench decoding", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--only", choices=["steps", "parts", "llama.cpp"])
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 3, 5, 8, 16])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    worker = partial(Worker, OMP_NUM_THREADS=options.threads)
    with (
        worker([programs.program(options.build, "decoding")]) as today,
        worker([programs.release_program(options.build, "decoding.cpp")]) as release,
        worker([sys.executable, decoding_peers.__file__]) as pytorch,
    ):
        if options.only in (None, "steps"):
            time_steps([today, release, pytorch], options.sequences, options.rounds)
        if options.only in (None, "parts"):
            time_parts([today, release, pytorch], options.rounds)
    if options.only in (None, "llama.cpp"):
        time_llama_cpp(options.sequences, options.threads)


if __name__ == "__main__":
    main()
