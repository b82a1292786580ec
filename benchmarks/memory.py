"""Peak resident memory. Run as a program, it is PyTorch's side: `memory.py NETWORK LAYOUT` trains for five steps."""

import os
import subprocess
import sys
import tempfile

import torch
from networks import ALL_NETWORKS
from steps import case_file, make_case, training_step
from timing import Hem, header, row


def peak_megabytes(*command: str) -> float:
    # GNU time stands in between, since a child of this process would start from its large peak.
    result = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True, check=True)
    return int(result.stderr.split(os.linesep)[-2]) * 1024 / 1e6


def compare_memory(hem: Hem, name: str) -> None:
    network = ALL_NETWORKS[name]
    with case_file(*make_case(network, network.batch_shape)) as path:
        ours = peak_megabytes(f"{hem.build_folder}/benchmarks/hem_bench", "train", name, path)
    layouts = ("contiguous_format", "channels_last")
    theirs = min(peak_megabytes(sys.executable, __file__, name, layout) for layout in layouts)
    idle = peak_megabytes(sys.executable, __file__, "lenet", "contiguous_format")
    header(f"Training {name}", "hem", "PyTorch's leaner layout", "Share")
    for label, their in (("Peak resident memory", theirs), ("Less PyTorch's own when it trains lenet", theirs - idle)):
        row(label, f"{ours:.0f} MB", f"{their:.0f} MB", f"{ours / their:.2f}")


def measure_memory(hem: Hem) -> None:
    compare_memory(hem, "resnet18")
    header("`fashion_mnist`", "Peak resident memory")
    for steps in (2, 200):
        with tempfile.TemporaryDirectory() as folder:
            peak = peak_megabytes(f"{hem.build_folder}/examples/fashion_mnist", "--steps", str(steps), "--out", folder)
        row(f"{steps} steps and the test set", f"{peak:.0f} MB")


def train(name: str, layout: torch.memory_format) -> None:
    network = ALL_NETWORKS[name]
    model, batch, target = make_case(network, network.batch_shape)
    step = training_step(model.to(memory_format=layout), batch.to(memory_format=layout), target, compiled=False)
    for _ in range(5):
        step()


if __name__ == "__main__":
    train(sys.argv[1], getattr(torch, sys.argv[2]))
