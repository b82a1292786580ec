"""Times hem and PyTorch in turn on the CPU, and prints the ratios as Markdown tables."""

import argparse
import copy
import ctypes
import json
import math
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from networks import NETWORKS
from safetensors.torch import save_file
from torch import Tensor, nn

PADDING_CASES = {
    "signal": ((32, 64, 8192), (3, 3)),
    "photos": ((16, 3, 320, 480), (3, 3, 6, 6)),
    "maps28": ((128, 32, 28, 28), (1, 1, 1, 1)),
    "maps8": ((256, 256, 8, 8), (1, 1, 1, 1)),
    "bricks": ((16, 3, 10, 20, 30), (3, 3, 6, 6, 0, 1)),
    "video": ((16, 3, 8, 320, 480), (3, 3, 6, 6, 1, 1)),
}
ROUNDS = 3


def keep_freed_memory() -> None:
    """Spares PyTorch the page faults that hem's own allocator spares hem."""
    mallopt = ctypes.CDLL(None).mallopt
    trim_threshold, most_mappings = -1, -4
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(most_mappings, 0)


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The same method as in bench.cpp."""
    timer = timeit.Timer(call)
    timer.timeit(3)
    calls = max(1, int(seconds / 9 / (timer.timeit(2) / 2)))
    return 1e3 * statistics.median(timer.repeat(9, calls)) / calls


def run_hem(program: Path, *words: str) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output([program, *words]))
    return result


def training_step(model: nn.Module, batch: Tensor, target: Tensor, channels_last: bool, compiled: bool) -> Callable[[], Tensor]:
    model = copy.deepcopy(model)
    if channels_last:
        layout = torch.channels_last if batch.dim() == 4 else torch.channels_last_3d
        model, batch = model.to(memory_format=layout), batch.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    criterion = nn.CrossEntropyLoss() if target.dim() == 1 else nn.MSELoss()
    forward = torch.compile(model) if compiled else model

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = criterion(forward(batch), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def compare_network(program: Path, name: str, with_compile: bool) -> float:
    network = NETWORKS[name]
    torch.manual_seed(0)
    model = network.make()
    batch = torch.randn(network.batch_shape)
    target = torch.randint(10, batch.shape[:1]) if network.classifies else torch.randn_like(batch)

    steps = {}
    for compiled in (False, True) if with_compile else (False,):
        for channels_last in (False, True) if batch.dim() > 3 else (False,):
            label = ("compiled" if compiled else "eager") + (", channels-last" if channels_last else "")
            step = training_step(model, batch, target, channels_last, compiled)
            try:
                third_loss = [step() for _ in range(3)][-1].item()
                steps[label] = step
            except (AssertionError, RuntimeError):
                if not compiled:
                    raise
                print(f"torch.compile fails on {name} ({label})", file=sys.stderr)

    ours = []
    theirs: dict[str, list[float]] = {label: [] for label in steps}
    with tempfile.TemporaryDirectory() as folder:
        case = f"{folder}/case.safetensors"
        save_file({**model.state_dict(), "input": batch, "target": target}, case)
        for _ in range(ROUNDS):
            ours.append(run_hem(program, "train", name, case))
            for label, step in steps.items():
                theirs[label].append(milliseconds(step, 1.5))
    if not math.isclose(ours[0]["loss"], third_loss, rel_tol=1e-3):
        sys.exit(f"{name}: the third step's loss is {ours[0]['loss']} in hem and {third_loss} in PyTorch")

    time: float = statistics.median(result["step"] for result in ours)
    best, label = min((statistics.median(times), label) for label, times in theirs.items())
    print(f"| {name} | {time:.1f} ms | {best:.1f} ms ({label}) | {best / time:.2f}x |", flush=True)
    return best / time


def compare_training(program: Path, names: list[str], with_compile: bool) -> None:
    print("| Training step | hem | PyTorch's best | hem is faster by |\n|---|---|---|---|")
    ratios = [compare_network(program, name, with_compile) for name in names]
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f}x |\n")


def pytorch_copy_time(count: int) -> float:
    source, target = torch.ones(count), torch.zeros(count)
    return milliseconds(lambda: target.copy_(source), 0.2)


def compare_padding(program: Path) -> None:
    modes = ("constant", "reflect", "replicate", "circular")
    print(f"| Padding over a copy: forward, backward | {' | '.join(modes)} |\n|---|---|---|---|---|")
    forward, backward = [], []
    for name, (shape, amounts) in PADDING_CASES.items():
        padded = nn.functional.pad(torch.empty(shape, device="meta"), amounts)
        their_copy = pytorch_copy_time((math.prod(shape) + padded.numel()) // 2)
        cells = []
        for mode in modes:
            times = run_hem(program, "pad", mode, ",".join(map(str, shape)), ",".join(map(str, amounts)))
            floor = min(times["copy"], their_copy)
            forward.append(times["forward"] / floor)
            backward.append(times["backward"] / floor)
            cells.append(f"{forward[-1]:.2f}, {backward[-1]:.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(forward):.2f} forward, {statistics.geometric_mean(backward):.2f} backward.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run.sh", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=[*NETWORKS, "padding"], default=[*NETWORKS, "padding"])
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which takes minutes")
    arguments = parser.parse_args()
    keep_freed_memory()
    print(f"PyTorch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads\n")
    if names := [name for name in arguments.only if name in NETWORKS]:
        compare_training(arguments.program, names, arguments.compile)
    if "padding" in arguments.only:
        compare_padding(arguments.program)


if __name__ == "__main__":
    main()
