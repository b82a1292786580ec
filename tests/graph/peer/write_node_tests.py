"""Usage: write_node_tests.py FOLDER. Writes each of ONNX's node tests that has one operator and hem's dtypes."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import save_file

DTYPES = {"float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool"}


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    is_ours = isinstance(value, np.ndarray | np.generic) and value.dtype.name in DTYPES
    return np.array(value, order="C") if is_ours else None


folder = Path(sys.argv[1])
warnings.simplefilter("ignore")
for case in collect_testcases(None):
    if len(case.model.graph.node) != 1:
        continue
    inputs, outputs = case.data_sets[0]
    arrays = {f"in.{i}": as_array(value) for i, value in enumerate(inputs)}
    arrays |= {f"out.{i}": as_array(value) for i, value in enumerate(outputs)}
    if all(array is not None for array in arrays.values()):
        onnx.save(case.model, folder / f"{case.name}.onnx")
        save_file(arrays, folder / f"{case.name}.safetensors", {"operator": case.model.graph.node[0].op_type})
