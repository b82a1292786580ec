#!/usr/bin/env bash
# Usage: [PYTHON=...] benchmarks/run.sh [--only TABLE...] [--networks NAME...] [--ops REGEX] [--eager]
# Times hem against PyTorch. The Python must have torch, NumPy, Pillow and safetensors; for the tables `frozen`
# and `loaded` also onnx, onnxruntime, openvino, torchvision and timm.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

python=${PYTHON:-python3}
if ! "$python" -c 'import numpy, PIL, safetensors, torch' 2>/dev/null; then
  say "$python lacks torch, numpy, pillow or safetensors; install them, or set PYTHON to one that has them"
  exit 1
fi
need_packages "${library_packages[@]}" libcli11-dev dataset-fashion-mnist time
configure HEM_BUILD_BENCHMARKS=ON HEM_BUILD_EXAMPLES=ON
build hem_bench hem_op_speed hem_varying_sizes fashion_mnist
# LLVM's OpenMP, which some builds of PyTorch use, would spin for 200 ms, through hem's turn.
KMP_BLOCKTIME=5 exec "$python" "$root/benchmarks/compare.py" "$build_folder" "$@"
