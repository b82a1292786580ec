"""Whole networks: training, inference, and how a step scales."""

import copy
import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from networks import ALL_NETWORKS, GROUPS, NETWORKS, Network
from safetensors.torch import save_file
from timing import ROUNDS, Figures, Hem, header, median_of, milliseconds, row
from torch import Tensor, nn

Call = Callable[[], Tensor]


def make_case(network: Network, shape: tuple[int, ...]) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    model, batch = network.make(), torch.randn(shape)
    return model, batch, torch.randint(10, shape[:1]) if network.classifies else torch.randn(shape)


@contextmanager
def case_file(model: nn.Module, batch: Tensor, target: Tensor) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        save_file({**model.state_dict(), "input": batch, "target": target.contiguous()}, file.name)
        yield file.name


def training_step(model: nn.Module, batch: Tensor, target: Tensor, compiled: bool) -> Call:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    criterion = nn.CrossEntropyLoss() if target.dim() == 1 else nn.MSELoss()

    def loss() -> Tensor:
        return criterion(model(batch), target)

    forward = torch.compile(loss) if compiled else loss

    def step() -> Tensor:
        optimizer.zero_grad()
        value = forward()
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def inference(model: nn.Module, batch: Tensor, compiled: bool) -> Call:
    forward = torch.compile(model) if compiled else model
    return lambda: forward(batch)


def check_losses(name: str, ours: Figures, exact: list[Tensor], theirs: list[list[Tensor]]) -> None:
    """A step can amplify rounding so much that PyTorch's own float32 misses its float64. That error is allowed for."""
    for key, step in (("second loss", 1), ("loss", 2)):
        expected, losses = exact[step].item(), [run[step].item() for run in theirs]
        their_error = max(abs(loss - expected) for loss in losses)
        if not math.isclose(ours[key], expected, rel_tol=1e-3, abs_tol=2 * their_error):
            sys.exit(f"{name}: step {step + 1}'s loss is {expected}, but {ours[key]} in hem and {losses} in PyTorch")


def losses_in_float64(model: nn.Module, batch: Tensor, target: Tensor) -> list[Tensor]:
    precise_target = target.double() if target.is_floating_point() else target
    step = training_step(copy.deepcopy(model).double(), batch.double(), precise_target, compiled=False)
    return [step() for _ in range(3)]


def compare_network(hem: Hem, job: str, name: str, with_compile: bool) -> float:
    network = ALL_NETWORKS[name]
    trains = job == "train"
    model, batch, target = make_case(network, network.batch_shape if trains else (1, *network.batch_shape[1:]))
    if not trains:
        target = model.eval()(batch)

    torch.compiler.reset()
    calls: dict[str, Call] = {}
    results: list[list[Tensor]] = []
    for compiled in (False, True) if with_compile else (False,):
        for channels_last in (False, True) if batch.dim() > 3 else (False,):
            label = ("compiled" if compiled else "eager") + (", channels-last" if channels_last else "")
            own, x = copy.deepcopy(model), batch
            if channels_last:
                layout = torch.channels_last if batch.dim() == 4 else torch.channels_last_3d
                own, x = own.to(memory_format=layout), batch.to(memory_format=layout)
            call = training_step(own, x, target, compiled) if trains else inference(own, x, compiled)
            try:
                results.append([call() for _ in range(3)])
                calls[label] = call
            except (AssertionError, RuntimeError):
                if not compiled:
                    raise
                print(f"torch.compile fails on {name} ({label})", file=sys.stderr)

    ours: list[Figures] = []
    theirs: list[Figures] = []
    with case_file(model, batch, target) as path:
        for _ in range(ROUNDS):
            ours.append(hem(job, name, path))
            theirs.append({label: milliseconds(call, 1 if trains else 0.5) for label, call in calls.items()})
    if trains:
        check_losses(name, ours[0], losses_in_float64(model, batch, target), results)
    if not trains and not ours[0]["error"] < 1e-4:
        sys.exit(f"{name}: hem's output differs from PyTorch's by {ours[0]['error']} of the largest value")

    time = median_of(ours, "time")
    best, label = min((median_of(theirs, label), label) for label in calls)
    row(name, f"{time:.3g} ms", f"{best:.3g} ms ({label})", f"{best / time:.2f}x")
    return best / time


def compare_networks(hem: Hem, job: str, names: list[str], with_compile: bool) -> None:
    header("Training step" if job == "train" else "Inference, batch 1", "hem", "PyTorch's fastest", "Ratio")
    with torch.inference_mode(job != "train"):
        ratios = {name: compare_network(hem, job, name, with_compile) for name in names}
    for group, networks in (GROUPS | {"all": ALL_NETWORKS}).items():
        if found := [ratios[name] for name in networks if name in ratios]:
            row(f"**geometric mean, {group}**", "", "", f"**{statistics.geometric_mean(found):.2f}x**")


def measure_scaling(hem: Hem, names: list[str]) -> None:
    header("Scaling", "2 threads over 1", "10x the batch: time, memory", "10x the pixels: time, memory")
    for name, network in NETWORKS.items():
        if name not in names:
            continue

        def run(shape: tuple[int, ...], threads: int = 2, name: str = name) -> Figures:
            with case_file(*make_case(NETWORKS[name], shape)) as path:
                return hem("train", name, path, threads=threads)

        shape = network.batch_shape
        larger = [(10 * shape[0], *shape[1:])]
        if not network.classifies:  # a classifier's linear layer fixes the image's size
            larger.append((*shape[:2], 10 * shape[2], *shape[3:]))
        rounds = [[run(shape), run(shape, 1), *map(run, larger)] for _ in range(ROUNDS)]
        times = [statistics.median(runs[i]["time"] / runs[0]["time"] for runs in rounds) for i in range(len(rounds[0]))]
        sizes = [figures["peak bytes"] / rounds[0][0]["peak bytes"] for figures in rounds[0]]
        cells = [f"{time:.1f}x, {size:.1f}x" for time, size in zip(times[2:], sizes[2:], strict=True)]
        row(name, f"{times[1]:.2f}x", *cells, *[""] * (2 - len(cells)))
