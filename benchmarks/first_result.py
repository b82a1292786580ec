"""Usage: first_result.py MODEL THREADS. Prints ONNX Runtime's milliseconds from the file to the first result.

It has a process of its own, as hem does, since much of that time goes to the first touch of memory.
"""

import sys
import time

import numpy as np
import onnxruntime

start = time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {given.name: np.ones(given.shape, np.float32) for given in session.get_inputs()})
print(1e3 * (time.perf_counter() - start))
