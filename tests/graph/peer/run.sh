#!/usr/bin/env bash
# Usage: tests/graph/peer/run.sh PYTHON HEM_TESTS
# Checks hem's ONNX files with ONNX's checker and ONNX Runtime, and its reader with ONNX's node tests.
# The Python must have onnx, onnxruntime and safetensors.
set -euo pipefail
python=$1 tests=$2
here=$(dirname "${BASH_SOURCE[0]}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/exports" "$work/nodes"
export HEM_SOURCE_DIR=$here/../../..

HEM_EXPORTS=$work/exports "$tests" '[exports]'
"$python" "$here/check_exports.py" "$work/exports"
"$python" "$here/write_node_tests.py" "$work/nodes"
HEM_NODE_TESTS=$work/nodes "$tests" '[onnx_nodes]'
