#!/bin/sh
# run.sh PYTHON BUILD_DIR: compares Weft with PyTorch. Build the target tests/parity/replay first.
# PYTHON needs torch, numpy, safetensors, expecttest and transformers.
set -eu
folder=${2:?usage: run.sh PYTHON BUILD_DIR}/tests/parity

export OMP_NUM_THREADS=1           # the samples are tiny
export ATEN_CPU_CAPABILITY=default # the same reference on every processor
exec "$1" -B "$(dirname "$0")/main.py" "$folder/replay" "$folder/samples"
