"""Single ops against PyTorch's, and at ten times their size."""

import math
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from op_cases import BIG, FAMILIES, Case, Sizes, all_cases
from op_peer import pytorch_call, write_jpegs
from timing import Hem, header, row

SECONDS = 0.035  # for each measurement
PAUSE = 0.008  # for the other side's threads to stop spinning
UNCACHED_ELEMENTS = 12_000_000  # growth starts here, or it would measure the step from the cache to memory
PRODUCTS = ("convolution", "matmul")


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: float


@contextmanager
def hem_side(hem: Hem, folder: str) -> Iterator[Callable[[Case], Measurement]]:
    program = (hem.build_folder / "benchmarks" / "hem_op_speed").resolve()
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder) as process:

        def counted(values: Sizes) -> list[int]:
            return [len(values), *values]

        def measure(case: Case) -> Measurement:
            assert process.stdin and process.stdout
            flags = map(int, (case.backward, case.float64, case.channels_last))
            sizes = [size for shape in case.shapes for size in counted(shape)]
            print(
                case.op, *flags, SECONDS, *counted(case.args), len(case.shapes), *sizes, file=process.stdin, flush=True
            )
            return Measurement(*map(float, process.stdout.readline().split()))

        yield measure


def median_seconds(call: Callable[[], object]) -> float:
    """The same method as in op_speed.cpp."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def summarise(name: str, shares: dict[Case, float]) -> None:
    if shares:
        worst = max(shares, key=shares.__getitem__)
        slower = sum(share > 1.25 for share in shares.values())
        speed = 1 / statistics.geometric_mean(shares.values())
        row(name, str(len(shares)), f"{speed:.2f}x", str(slower), f"{shares[worst]:.2f}", str(worst))


def compare_ops(hem: Hem, pattern: str) -> None:
    """With a pattern, it times the cases that match, and prints each."""
    shares = {}
    with tempfile.TemporaryDirectory() as folder, hem_side(hem, folder) as measure:
        jpegs = Path(folder) / "jpegs"
        write_jpegs(jpegs, 128)
        for case in (case for case in all_cases() if re.search(pattern, str(case))):
            # A convolution is channels-last in hem, and in the faster of the two layouts in PyTorch.
            layouts = (False, True) if case.op.startswith("conv") and len(case.shapes[0]) > 3 else (case.channels_last,)
            ours, theirs = [], []
            for _ in range(2):
                ours.append(measure(case).seconds)
                time.sleep(PAUSE)
                theirs += [median_seconds(pytorch_call(case, layout, jpegs)) for layout in layouts]
                time.sleep(PAUSE)
            shares[case] = min(ours) / min(theirs)
            if pattern:
                print(f"{shares[case]:6.2f} {1e3 * min(ours):9.3f} ms {1e3 * min(theirs):9.3f} ms  {case}", flush=True)
    header(
        "Single ops", "Cases", "Times as fast as PyTorch", "Over 1.25x its time", "Worst time over its", "Worst case"
    )
    for family in FAMILIES:
        summarise(family, {case: share for case, share in shares.items() if case.family == family})
    summarise(
        "**all but convolution and matmul**", {c: share for c, share in shares.items() if c.family not in PRODUCTS}
    )
    summarise("**all**", shares)


def measure_growth(hem: Hem, pattern: str) -> None:
    """Each op's last case, which has a backward pass if any does, with ten times its first axis and its last."""
    skipped = (*PRODUCTS, "loaders")
    cases = {(c.op, c.channels_last): c for c in all_cases() if c.family not in skipped and re.search(pattern, str(c))}
    times, memories = {}, {}
    with tempfile.TemporaryDirectory() as folder, hem_side(hem, folder) as measure:

        def growth(case: Case, axis: int) -> Measurement:
            start = case.grown(0, math.ceil(UNCACHED_ELEMENTS / math.prod(case.shapes[0])))
            small, large = measure(start), measure(start.grown(axis, 10))
            return Measurement(large.seconds / small.seconds, large.peak_bytes / small.peak_bytes)

        copy = growth(Case("", "clone", (), (BIG,), False, False, False), 0)
        for case in cases.values():
            for axis, name in ((0, "first"), (-1, "last")):
                key = f"{case}, {name} axis"
                times[key], memories[key] = growth(case, axis)
                if pattern:
                    print(f"{times[key]:6.1f}x the time, {memories[key]:5.2f}x the memory: {key}", flush=True)
    header(
        f"Ten times the size, {len(times)} cases", "A plain copy", "Geometric mean", "Over 12x", "Worst", "Worst case"
    )
    for name, plain, ratios in (("Time", copy.seconds, times), ("Memory", copy.peak_bytes, memories)):
        worst = max(ratios, key=ratios.__getitem__)
        over = sum(ratio > 12 for ratio in ratios.values())
        row(
            name,
            f"{plain:.1f}x",
            f"{statistics.geometric_mean(ratios.values()):.1f}x",
            str(over),
            f"{ratios[worst]:.1f}x",
            worst,
        )
