"""The peers of decoding.py, with the sizes of the manual's Llama. Run, it answers as decoding.cpp does."""

import json
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import programs
import torch
import torch.nn.functional as F
from torch import Tensor

VOCABULARY, WIDTH, HIDDEN, HEAD_DIM, KEY_HEADS, DEPTH = 49152, 576, 1536, 64, 3, 30
PAST = 64
# A layer's weights, under llama.cpp's names.
LAYER = {
    "attn_norm": (WIDTH,),
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KEY_HEADS * HEAD_DIM, WIDTH),
    "attn_v": (KEY_HEADS * HEAD_DIM, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_norm": (WIDTH,),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}


class Llama:
    def __init__(self) -> None:
        self.words, self.norm = torch.randn(VOCABULARY, WIDTH), torch.ones(WIDTH)
        self.layers = [
            {name: torch.randn(shape) * 0.02 for name, shape in LAYER.items()} for _ in range(DEPTH)
        ]

    def step(self, tokens: Tensor, cache: Tensor) -> Tensor:
        """The cache is [depth, 2, B, key heads, PAST + 1, head_dim], with room for this token."""
        angles = PAST / 1e5 ** (torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
        cos, sin = angles.cos().repeat(2), torch.cat([-angles.sin(), angles.sin()])
        x = self.words[tokens]
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            y = F.rms_norm(x, (WIDTH,), layer["attn_norm"])
            q, k, v = (F.linear(y, layer[f"attn_{part}"]).unflatten(1, (-1, HEAD_DIM)) for part in "qkv")
            q, k = (part * cos + part.roll(HEAD_DIM // 2, -1) * sin for part in (q, k))
            keys[:, :, PAST], values[:, :, PAST] = k, v
            context = F.scaled_dot_product_attention(q[:, :, None], keys, values, enable_gqa=True)
            x = x + F.linear(context.flatten(1), layer["attn_output"])
            y = F.rms_norm(x, (WIDTH,), layer["ffn_norm"])
            x = x + F.linear(
                F.silu(F.linear(y, layer["ffn_gate"])) * F.linear(y, layer["ffn_up"]), layer["ffn_down"]
            )
        return F.linear(F.rms_norm(x, (WIDTH,), self.norm), self.words)

    def write_gguf(self, path: Path) -> None:
        import gguf

        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(VOCABULARY)
        writer.add_context_length(8192)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(HIDDEN)
        writer.add_block_count(DEPTH)
        writer.add_head_count(WIDTH // HEAD_DIM)
        writer.add_head_count_kv(KEY_HEADS)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_tensor("token_embd.weight", self.words.numpy())
        writer.add_tensor("output_norm.weight", self.norm.numpy())
        for number, layer in enumerate(self.layers):
            for name, weight in layer.items():
                writer.add_tensor(f"blk.{number}.{name}.weight", weight.numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def install_llama_cpp() -> Path | None:
    """Its benchmark program; or None where conda-forge's package cannot be had."""
    folder = programs.CACHE / "llama.cpp"
    program, modules = folder / "bin/llama-batched-bench", folder / "python"
    if not (modules / "gguf").exists():
        create = ["micromamba", "create", "-qy", "-p", str(folder), "-c", "conda-forge", "llama.cpp=*=cpu*"]
        if not shutil.which("micromamba") or subprocess.run(create, stdout=sys.stderr).returncode != 0:
            return None
        programs.run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--root-user-action=ignore",
            "--target",
            modules,
            "gguf",
        )
    sys.path.append(str(modules))
    return program


def llama_cpp_seconds(program: Path, sequences: list[int], threads: int) -> dict[int, float]:
    """A step's mean time. The sequences share their prompt, which saves most of the wait."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "llama.gguf")
        Llama().write_gguf(path)
        counts = ",".join(map(str, sequences))
        options = f"-t {threads} -tb {threads} -c 1024 -pps -kvu -npp {PAST} -ntg 8 -npl {counts}"
        command = [str(program), "-m", str(path), *options.split(), "--output-format", "jsonl"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {row["pl"]: row["t_tg"] / row["tg"] for row in rows}


def measure(model: Llama, name: str, size: int) -> float:
    if name == "einsum":
        a, b = torch.randn(2, size), torch.randn(2, 2, size)
        return timeit.timeit(lambda: torch.einsum("ac,abc->cb", a, b), number=50) / 50
    tokens = torch.randint(VOCABULARY, (size,))
    cache = torch.randn(DEPTH, 2, size, KEY_HEADS, PAST + 1, HEAD_DIM)
    return timeit.timeit(lambda: model.step(tokens, cache), number=2) / 2


@torch.inference_mode()
def main() -> None:
    model = Llama()
    for line in sys.stdin:
        name, size = line.split()
        print(measure(model, name, int(size)), flush=True)


if __name__ == "__main__":
    main()
