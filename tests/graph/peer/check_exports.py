"""Usage: check_exports.py FOLDER. Holds the files that the tests have exported to onnx.checker and ONNX Runtime."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file


def check(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    arrays = load_file(path.with_suffix(".safetensors"))
    for run in sorted({key.split(".")[0] for key in arrays}):
        inputs = {given.name: arrays[f"{run}.in.{i}"] for i, given in enumerate(session.get_inputs())}
        for i, output in enumerate(session.run(None, inputs)):
            wanted = arrays[f"{run}.out.{i}"]
            largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(output, wanted, rtol=0, atol=1e-4 * largest, strict=True)


onnxruntime.set_default_logger_severity(3)
paths = sorted(Path(sys.argv[1]).glob("*.onnx"))
failures = 0
for path in paths:
    try:
        check(path)
    except Exception as error:
        print(f"{path.name}: {error}")
        failures += 1
print(f"{len(paths) - failures} of {len(paths)} exports agree with ONNX Runtime")
sys.exit(failures > 0 or not paths)
