"""Times Weft beside PyTorch. docs/performance.md describes the method."""

import argparse
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import chart
import footprint
from workers import BATCH_COUNT, HERE, Setup, Spec, Worker, medians, race

TRAINING = [
    Spec("char_lstm", 256, layers=2, batch=32, length=64),
    Spec("tagger_lstm", 128, layers=2, batch=32),
    Spec("tagger_gru", 128, layers=2, batch=32),
    Spec("encoder", 128, layers=4, batch=32),
    Spec("gpt", 128, layers=4, batch=12, length=64),
]
SMALL_OPS = [Spec("own_cell", 32, length=100), Spec("stream", 64, train=False)]
# Steps in a round, where that is not one pass over the batches.
STEPS = {"char_lstm": 4, "gpt": 8, "own_cell": 50, "stream": 20_000}
SPECS = {spec.name: spec for spec in TRAINING + SMALL_OPS}
# Scripts whose rows follow those of the workloads.
FURTHER_ROWS = ["cells", "sequences", "audio"]
# Below this ratio, three rounds are too noisy to say who is faster.
CLOSE_RACE = 1.15


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else "an unnamed processor"


def compare_footprints(setup: Setup, libtorch: Path) -> None:
    """Also builds LibTorch's worker."""
    theirs = footprint.build_libtorch_worker(libtorch)
    ours = footprint.build_weft_twin(setup.build, libtorch.with_name("footprint"))
    size = footprint.stripped_megabytes(setup.build / "libweft.so", libtorch.with_name("stripped.so"))
    print(f"compile a small program: {ours:.2f} s, LibTorch {theirs:.1f} s")
    print(f"library, stripped: {size:.2f} MB")


def further_ratios(setup: Setup, rounds: int) -> dict[str, float]:
    """The chart's bars that other scripts measure. Only a chart needs PyTorch in this process."""
    import cells
    import decoding

    ours, _, theirs = cells.time_large_cell(setup.build, "delta", threads=1)
    return {"delta": theirs / ours, "decoding": decoding.speed_against_pytorch(setup.build, rounds)}


def compare(setup: Setup, options: argparse.Namespace) -> None:
    on_cpu = setup.device == "cpu"
    names = options.only or [spec.name for spec in TRAINING + (SMALL_OPS if on_cpu else [])]
    libtorch = setup.build / "tests/benchmarks/libtorch_worker"
    if any(SPECS[name] in SMALL_OPS for name in names):
        compare_footprints(setup, libtorch)
    with setup.weft() as weft, setup.pytorch() as peer:
        print(f"Weft: {weft.ask('about')}. {peer.ask('about')}. {setup.threads} threads, {setup.device}.\n")

    times = f"{'':12}{'Weft ms':>10}{'peer ms':>10}{'ratio':>8}"
    speed = f"{'peak GF/s':>11}{'share':>7}"
    memory = f"{'Weft MB':>9}{'peer MB':>9}"
    print(times + speed + memory if on_cpu else times)
    ratios = {}
    for name in names:
        small = SPECS[name] in SMALL_OPS
        spec = replace(SPECS[name], batch=SPECS[name].batch * options.batch_scale)
        steps = STEPS.get(name, BATCH_COUNT)
        peer = Worker([libtorch], OMP_NUM_THREADS=setup.threads) if small else setup.pytorch()
        with setup.weft() as weft, peer, setup.weft() as machine:
            timers = [partial(worker.time, spec, steps) for worker in (weft, peer)]
            ours, theirs, peak = medians([*timers, machine.fma_peak], options.rounds)
            our_memory, their_memory = weft.peak_megabytes(), peer.peak_megabytes()

        ratios[name] = theirs / ours
        share = 0 if small else spec.flops() / ours / peak
        times = f"{name:12}{ours * 1e3:10.4g}{theirs * 1e3:10.4g}{theirs / ours:7.2f}x"
        speed = f"{peak / 1e9:11.0f}{f'{share:.0%}' if share else '':>7}"
        memory = f"{our_memory:9.0f}{their_memory:9.0f}"
        print(times + speed + memory if on_cpu else times, flush=True)

    if options.chart:
        ratios |= further_ratios(setup, options.rounds)
        options.chart.write_text(chart.svg(ratios, f"./run bench, {setup.threads} threads of {processor()}"))
    for script in FURTHER_ROWS if on_cpu and not options.only else []:
        print(flush=True)
        subprocess.run([sys.executable, HERE / f"{script}.py", "--build", setup.build], check=True)


def sweep(setup: Setup, options: argparse.Namespace) -> None:
    """One layer of each model, over sizes, threads, instruction sets and modes."""
    names = options.only or ["char_lstm", "tagger_lstm", "encoder", "gpt"]
    specs = [
        Spec(name, width, 1, batch, 16 if SPECS[name].length else 0, train)
        for name, width, batch, train in product(names, [24, 69, 129, 256, 512], [1, 16, 256], [True, False])
    ]
    with setup.weft() as weft:
        has_wider = "avx512" in weft.ask("about")
    cells = []
    for avx2, threads in product([False, True] if has_wider else [False], [1, 2]):
        variant = replace(setup, threads=threads, avx2=avx2)
        with variant.weft() as weft, variant.pytorch() as peer:
            for spec in specs:
                steps = min(math.ceil(0.02 / min(weft.time(spec, 1) for _ in range(2))), 64)
                ours, theirs = race([(weft, spec), (peer, spec)], steps, 3)
                if theirs / ours < CLOSE_RACE:
                    ours, theirs = race([(weft, spec), (peer, spec)], steps, 11)
                sizes = f"{spec.name}, width {spec.width}, batch {spec.batch}"
                mode = f"{'training' if spec.train else 'forward'}, threads {threads}"
                cells.append((theirs / ours, f"{sizes}, {mode}{', AVX2' if avx2 else ''}"))
                print(f"{cells[-1][0]:7.2f}x  {cells[-1][1]}", flush=True)
    cells.sort()
    worst, where = cells[0]
    print(f"\n{len(cells)} cells, median {cells[len(cells) // 2][0]:.2f}x, worst {worst:.2f}x: {where}")


def growth(setup: Setup, options: argparse.Namespace) -> None:
    print(f"{'ten times the':28}{'time':>8}{'arithmetic':>12}{'peak MB':>16}")
    for name, field in [
        ("char_lstm", "length"),
        ("gpt", "length"),
        ("own_cell", "length"),
        ("tagger_lstm", "batch"),
        ("encoder", "batch"),
        ("encoder", "steps"),
    ]:
        spec = SPECS[name]
        steps = STEPS[name] if spec in SMALL_OPS else 1 if field == "length" else BATCH_COUNT
        larger = spec if field == "steps" else replace(spec, **{field: 10 * getattr(spec, field)})
        more_steps = 10 * steps if field == "steps" else steps
        with setup.weft() as small, setup.weft() as large:
            timers = [partial(small.time, spec, steps), partial(large.time, larger, more_steps)]
            time, more_time = medians(timers, options.rounds)
            memory, more_memory = small.peak_megabytes(), large.peak_megabytes()
        ratio = more_time * more_steps / (time * steps)
        work = 10 if field == "steps" or spec in SMALL_OPS else larger.flops() / spec.flops()
        title = f"{field} of {name}"
        print(f"{title:28}{ratio:7.1f}x{work:11.1f}x{memory:9.0f} to {more_memory:.0f}")


def contention(setup: Setup, _: argparse.Namespace) -> None:
    spec, steps = SPECS["encoder"], 10 * BATCH_COUNT
    with setup.weft() as first, setup.weft() as second, ThreadPoolExecutor(2) as pool:
        alone = min(race([(first, spec), (second, spec)], BATCH_COUNT, 3))
        together = max(pool.map(lambda worker: worker.time(spec, steps), [first, second]))
    print(f"encoder alone: {alone * 1e3:.1f} ms; two at once: {together / alone:.2f} times that")


def crossover(setup: Setup, _: argparse.Namespace) -> None:
    print(f"{'GFLOP/s':16}{'Weft':>8}{'OpenBLAS':>10}")
    with setup.weft() as own, setup.weft() as blas:
        for bits, size in product([32, 64], [32, 128, 256, 512, 1024, 2048]):
            runs = [(own, Spec(f"product_own{bits}", size)), (blas, Spec(f"product_blas{bits}", size))]
            times = race(runs, math.ceil(1e9 / size**3), 3)
            ours, theirs = (2 * size**3 / seconds / 1e9 for seconds in times)
            print(f"float{bits} {size:<8}{ours:8.0f}{theirs:10.0f}")


def precision(setup: Setup, options: argparse.Namespace) -> None:
    print("medium, as times the speed of highest; 1 on a processor without a quick bfloat16 instruction")
    for name in options.only or [spec.name for spec in TRAINING]:
        with setup.weft() as exact, setup.weft() as rounded:
            rounded.ask("precision medium")
            runs = [(exact, SPECS[name]), (rounded, SPECS[name])]
            highest, medium = race(runs, STEPS.get(name, BATCH_COUNT), options.rounds)
        print(f"{name:12}{highest / medium:7.2f}x")


def profile(setup: Setup, options: argparse.Namespace) -> None:
    for name in options.only or SPECS:
        steps = STEPS.get(name, BATCH_COUNT)
        print(f"\n{name}, {steps} steps", flush=True)
        with setup.weft() as weft:
            weft.time(SPECS[name], steps)
            weft.time(SPECS[name], steps, "profile")


def main() -> None:
    modes = {
        mode.__name__: mode for mode in (compare, sweep, growth, contention, crossover, precision, profile)
    }
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("mode", nargs="?", choices=modes, default="compare")
    parser.add_argument("--only", nargs="+", choices=SPECS, metavar="NAME", help=", ".join(SPECS))
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-scale", type=int, default=1)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draws the ratios")
    options = parser.parse_args()
    modes[options.mode](Setup(options.build.resolve(), options.threads, options.device), options)


if __name__ == "__main__":
    main()
