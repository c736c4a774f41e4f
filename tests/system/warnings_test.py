"""usage: warnings_test.py COMPILER...: a guard or a result that is dropped by mistake draws a warning."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SLIPS = [
    "NoGrad();",
    "GradMode(false);",
    "ThreadLimit(1);",
    "DetectAnomaly();",
    "RandomScope(1);",
    "Profiler();",
    "nn::SkipInit();",
    "relu(x);",
    "to(x, DType::float64);",
    "x.detach();",
    "x[x > 0];",
    "sort(x);",
    "grad(x, {x});",
    "layer(x);",
    "reverse(packed);",
]
SOUND = [
    "x.requires_grad_();",
    "layer.parameters()[0].requires_grad_(false);",
    "nn::init::normal_(x);",
    "nn::init::constant_(slice(x, 0, 1), 1);",
    "optim::clip_grad_norm_({x}, 1);",
    "x += 1;",
    "encoder(x, {.is_causal = true, .cache = &cache});",
    "nn::BatchNorm1d{2}(x);",
    "x[0] = 1;",
    "layer.to(DType::float64);",
    "layer.load_state_dict({});",
    "x.register_hook({});",
]

head = [
    "#include <weft/weft.hpp>",
    "using namespace weft;",
    "void f(Tensor x, PackedSequence packed, nn::Linear& layer, nn::TransformerEncoder& encoder) {",
    "nn::KVCache cache;",
]
lines = [*head, *SLIPS, *SOUND, "}"]
includes = [f"-I{ROOT / folder / 'include'}" for folder in ("engine", "ops", "nn")]
command = [*sys.argv[1:], "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"]
run = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
warned = {lines[int(number) - 1] for number in re.findall(r"^<stdin>:(\d+):\d+: warning", run.stderr, re.M)}
if run.returncode != 0 or warned != set(SLIPS):
    sys.exit(f"{run.stderr}\nsilent: {set(SLIPS) - warned}\nwarned without cause: {warned - set(SLIPS)}")
