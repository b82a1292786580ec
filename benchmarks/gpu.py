"""Times hem and PyTorch in turn on one GPU, checks that they agree, and prints Markdown tables."""

import argparse
import copy
import math
import shutil
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from networks import NETWORKS
from padding import CASES, MODES
from steps import case_file, make_case, training_step
from timing import ROUNDS, Figures, Hem, commas, header, median_of, milliseconds, row

Call = Callable[[], object]
REPEATS = 10  # padding is timed from a graph of this many calls, which leaves out the cost of launching


@dataclass(frozen=True)
class Device:
    """With "cpu" there are no graphs, and the tables only show that this script works."""

    name: str

    def time(self, call: Call, seconds: float) -> float:
        return milliseconds(call, seconds, torch.cuda.synchronize if self.name == "cuda" else None)

    def beyond_cache(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """With a batch that makes it twice the L2 cache at least, where repeated calls would otherwise find it."""
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size if self.name == "cuda" else 0
        return (max(shape[0], math.ceil(2 * cache_bytes / (4 * math.prod(shape[1:])))), *shape[1:])

    def graphed(self, call: Call) -> Call:
        if self.name == "cpu":
            return call
        for _ in range(3):
            call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            call()
        replay: Call = graph.replay
        return replay

    def kernel_time(self, call: Call) -> float:
        def repeated() -> None:
            for _ in range(REPEATS):
                call()

        return self.time(self.graphed(repeated), 0.05) / REPEATS


failures: list[str] = []


@contextmanager
def attempt(case: str) -> Iterator[None]:
    """Time on a GPU is scarce, so a case that fails leaves the others to run."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        failures.append(case)


def their_padding(device: Device, shape: tuple[int, ...], amounts: tuple[int, ...], mode: str) -> Figures:
    x = torch.ones(shape, device=device.name, requires_grad=True)
    y = torch.nn.functional.pad(x, amounts, mode)
    upstream = torch.ones_like(y)
    source = torch.ones((x.numel() + y.numel()) // 2, device=device.name)
    target = torch.empty_like(source)
    return {
        "forward": device.kernel_time(lambda: torch.nn.functional.pad(x, amounts, mode)),
        "backward": device.kernel_time(lambda: torch.autograd.grad(y, x, upstream, retain_graph=True)),
        "copy": device.kernel_time(lambda: target.copy_(source)),
    }


def compare_padding(hem: Hem, device: Device) -> None:
    header("Time over a copy's, forward and backward (PyTorch's)", *MODES)
    over_copy, over_pytorch = [], []
    for name, (least_shape, amounts) in CASES.items():
        shape = device.beyond_cache(least_shape)
        with attempt(name):
            ours = hem("captured-pad", device.name, commas(shape), commas(amounts))
            cells = []
            for mode in MODES:
                theirs = their_padding(device, shape, amounts, mode)
                ways = [(ours[f"{mode} {way}"], theirs[way]) for way in ("forward", "backward")]
                over_copy += [own / theirs["copy"] for own, _ in ways]
                over_pytorch += [own / other for own, other in ways]
                cells.append(
                    ", ".join(f"{own / theirs['copy']:.2f} ({other / theirs['copy']:.2f})" for own, other in ways)
                )
            row(f"{name}, batch {shape[0]}", *cells)
    print(
        f"\nGeometric mean {statistics.geometric_mean(over_copy):.2f}; at worst {max(over_pytorch):.2f} of PyTorch's."
    )


def their_steps(device: Device, name: str, with_compile: bool) -> tuple[dict[str, Call], float]:
    """PyTorch's configurations, and its loss at the third step."""
    model, batch, target = make_case(NETWORKS[name], NETWORKS[name].batch_shape)
    layouts = {"": torch.contiguous_format}
    if batch.dim() > 3:
        layouts[", channels-last"] = torch.channels_last if batch.dim() == 4 else torch.channels_last_3d
    torch.compiler.reset()
    calls: dict[str, Call] = {}
    losses = []
    for compiled in (False, True) if with_compile else (False,):
        for suffix, layout in layouts.items():
            label = ("compiled" if compiled else "eager") + suffix
            own = copy.deepcopy(model).to(device.name)
            if suffix:
                own = own.to(memory_format=layout)
            step = training_step(own, batch.to(device.name, memory_format=layout), target.to(device.name), compiled)
            try:
                losses.append([step() for _ in range(3)][-1].item())
                calls[label] = step
                calls[label + ", graph"] = device.graphed(step)
            except (AssertionError, RuntimeError) as error:
                if not compiled:
                    raise
                print(f"PyTorch fails on {name} ({label}): {str(error)[:80]}", file=sys.stderr)
    return calls, losses[0]


def compare_step(hem: Hem, device: Device, name: str, with_compile: bool) -> list[float]:
    calls, loss = their_steps(device, name, with_compile)
    ours, theirs = [], []
    with case_file(*make_case(NETWORKS[name], NETWORKS[name].batch_shape)) as path:
        for _ in range(ROUNDS):
            ours.append(hem("captured-train", device.name, name, path))
            theirs.append({label: device.time(call, 0.15) for label, call in calls.items()})
    # TF32 convolution is good to about 1e-3 on each side.
    if not math.isclose(ours[0]["loss"], loss, rel_tol=1e-2):
        raise RuntimeError(f"{name}: the third step's loss is {ours[0]['loss']} in hem and {loss} in PyTorch")
    times = {label: median_of(theirs, label) for label in calls}
    their_eager = min(time for label, time in times.items() if label.startswith("eager") and "graph" not in label)
    best = min(times, key=times.__getitem__)
    eager, captured, alone = (median_of(ours, key) for key in ("eager", "captured", "without cuDNN"))
    ratios = [their_eager / eager, times[best] / captured, alone / captured]
    first, second, third = (f"{ratio:.2f}x" for ratio in ratios)
    if not ours[0]["has cuDNN"] or ours[0]["declined"]:
        third += f" (declined {ours[0]['declined']:.0f} passes)" if ours[0]["has cuDNN"] else " (no cuDNN at all)"
    fastest = f"{times[best]:.3g} ms ({best})"
    row(name, f"{eager:.3g} ms", f"{their_eager:.3g} ms", first, f"{captured:.3g} ms", fastest, second, third)
    return ratios


def compare_steps(hem: Hem, device: Device, names: list[str], with_compile: bool) -> None:
    header("Training step", "hem, eager", "PyTorch, eager", "Ratio", "hem, captured", "PyTorch", "Ratio", "No cuDNN")
    ratios = []
    for name in names:
        with attempt(name):
            ratios.append(compare_step(hem, device, name, with_compile))
    if not ratios:
        return
    means = [f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*ratios, strict=True)]
    row("**geometric mean**", "", "", means[0], "", "", means[1], means[2])


def save_cases(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        with case_file(*make_case(NETWORKS[name], NETWORKS[name].batch_shape)) as path:
            shutil.copy(path, folder / f"{name}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", choices=("padding", "train"), default=("padding", "train"))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument(
        "--save-cases", type=Path, metavar="FOLDER", help="only write the networks' weights and batches"
    )
    arguments: argparse.Namespace = parser.parse_args()
    if arguments.save_cases:
        return save_cases(arguments.save_cases, arguments.networks)
    hem, device = Hem(arguments.build_folder), Device(arguments.device)

    if device.name == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.cuda.set_stream(torch.cuda.Stream())  # a graph cannot be made on the default stream
        print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}.")
    if "train" in arguments.only:
        compare_steps(hem, device, arguments.networks, not arguments.eager)
    if "padding" in arguments.only:
        with attempt("padding"):
            compare_padding(hem, device)
    if failures:
        sys.exit(f"failed, and left out of the means: {', '.join(failures)}")


if __name__ == "__main__":
    main()
