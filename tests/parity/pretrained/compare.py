"""Compares the models of docs/pretrained.md with the `transformers` library, on their published weights."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

try:
    import transformers
    from huggingface_hub import snapshot_download
except ImportError:
    print("pretrained models: skipped, as this Python lacks transformers")
    sys.exit(0)

MODELS = {
    "bert": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "distilbert/distilgpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
PROMPTS = [
    "The capital of France is",
    "Weaving",
    "A loom holds the warp threads under tension, so that the weft can be passed between them. In 1804,",
]
STEPS = 64
TOLERANCE = 2e-4
# GPT-2's logits reach -160, where the peer's own float32 rounding would use up half of the tolerance.
REFERENCE = torch.float64


def fetch(repository: str) -> Path | None:
    try:
        folder = Path(snapshot_download(repository, allow_patterns=FILES))
    # The client's errors, for a network that is down or a model that is withheld, have no common base.
    except Exception as error:
        print(f"{repository}: skipped, as it cannot be downloaded ({type(error).__name__})")
        return None
    if not all((folder / name).exists() for name in FILES):
        print(f"{repository}: skipped, as only a part of it could be downloaded")
        return None
    return folder


def run_weft(program: Path, name: str, folder: Path, prompts: list[Tensor]) -> dict[str, Tensor]:
    """All prompts go in one batch."""
    with tempfile.TemporaryDirectory() as scratch:
        given, results = Path(scratch, "prompts"), Path(scratch, "results")
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        save_file({"ids": torch.cat(prompts), "lengths": lengths, "steps": torch.tensor(STEPS)}, given)
        subprocess.run([program, name, folder / "model.safetensors", given, results], check=True)
        return {key: value.clone() for key, value in load_file(results).items()}


def agrees(program: Path, name: str, folder: Path) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [torch.tensor(tokenizer(prompt).input_ids) for prompt in PROMPTS]
    ours = run_weft(program, name, folder, prompts)
    same_tokens, remark = True, ""
    if name == "bert":
        model = transformers.AutoModel.from_pretrained(folder, dtype=REFERENCE)
        theirs = torch.cat([model(prompt[None]).last_hidden_state[0] for prompt in prompts])
    else:
        # Each text runs alone and without a cache. If its likeliest token is ours at every step, then greedy
        # decoding would have written that same text.
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=REFERENCE)
        texts = [torch.cat([prompt, new[:-1]]) for prompt, new in zip(prompts, ours["tokens"], strict=True)]
        theirs = torch.stack([model(text[None]).logits[0, -STEPS:] for text in texts])
        same_tokens = torch.equal(theirs.argmax(-1), ours["tokens"])
        remark = (
            f", {'the same' if same_tokens else 'OTHER'} {STEPS} greedy tokens for {len(prompts)} prompts"
        )
    difference = (ours["outputs"] - theirs).abs().max().item()
    passed = same_tokens and difference <= TOLERANCE
    print(f"{MODELS[name]}: {'passed' if passed else 'FAILED'}, outputs within {difference:.1e}{remark}")
    return passed


def report_loading(program: Path, folder: Path) -> None:
    def least(mode: str) -> tuple[float, float]:
        runs = [subprocess.check_output([program, mode, folder / "model.safetensors"]) for _ in range(3)]
        return min((float(run.split()[0]), float(run.split()[1])) for run in runs)

    (ready, peak), (read, _) = least("ready"), least("read")
    print(
        f"  it is ready in {ready:.2f} s with a peak of {peak:.0f} MB; load_tensors alone takes {read:.2f} s"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the build's tests/parity/pretrained/models")
    program = parser.parse_args().program.resolve()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    print(f"Comparing with transformers {transformers.__version__}", flush=True)

    verdicts = []
    for name, repository in MODELS.items():
        if folder := fetch(repository):
            verdicts.append(agrees(program, name, folder))
            if name == "llama":
                report_loading(program, folder)
    skipped = len(MODELS) - len(verdicts)
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed, {skipped} skipped")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
