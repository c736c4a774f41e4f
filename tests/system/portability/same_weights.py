"""usage: same_weights.py FILE FILE. Compares the float32 tensors of two safetensors files."""

import json
import sys
from array import array
from pathlib import Path

TOLERANCE = 1e-4  # two ranks add the same gradients in another order


def tensors_of(path: str) -> dict[str, "array[float]"]:
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: array("f", content[start:][slice(*entry["data_offsets"])])
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }


first, second = map(tensors_of, sys.argv[1:])
differences = [abs(a - b) for name in first | second for a, b in zip(first[name], second[name], strict=True)]
print(f"{len(differences)} numbers differ by at most {max(differences):.1e}")
sys.exit(not all(difference <= TOLERANCE for difference in differences))
