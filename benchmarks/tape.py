"""The cost of one small op and its gradient, against libtorch's C++ API."""

from functools import partial

from timing import ROUNDS, Hem, header, median_of, milliseconds, row
from torch.utils.cpp_extension import load_inline

OPS = ("y + 1", "y * w", "relu(y)")
LENGTH = 100
REPEATS = 10  # spreads the call from Python thin
SOURCE = """
void chain(int op, int length, int repeats) {
  pybind11::gil_scoped_release without_python;
  const auto x = torch::ones({4}, torch::requires_grad());
  const auto w = torch::ones({4}, torch::requires_grad());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    auto y = x;
    for (int i = 0; i < length; ++i) y = op == 0 ? y + 1 : op == 1 ? y * w : torch::relu(y);
    y.sum().backward();
  }
}
"""


def compare_tape(hem: Hem) -> None:
    chain = load_inline("libtorch_chain", SOURCE, functions=["chain"], extra_cflags=["-O2"]).chain
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(hem("tape"))
        theirs.append({op: milliseconds(partial(chain, i, LENGTH, REPEATS), 0.3) for i, op in enumerate(OPS)})
    header("One op on 4 elements, forward and backward", "hem", "libtorch", "Share")
    for op in OPS:
        time, other = 1e3 * median_of(ours, op), 1e3 * median_of(theirs, op) / LENGTH / REPEATS
        row(f"`{op}`", f"{time:.2f} µs", f"{other:.2f} µs", f"{time / other:.2f}")
