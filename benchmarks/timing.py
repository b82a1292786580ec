"""How both sides are run and timed."""

import json
import os
import statistics
import subprocess
import timeit
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 3
Figures = dict[str, float]


@dataclass(frozen=True)
class Hem:
    build_folder: Path

    def __call__(self, *words: str, threads: int | None = None) -> Figures:
        environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        program = self.build_folder / "benchmarks" / "hem_bench"
        figures: Figures = json.loads(subprocess.check_output([program, *words], env=environment))
        return figures


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The same method as in timing.hpp."""
    timer = timeit.Timer(call)
    timer.timeit(3)
    calls = max(1, int(seconds / 9 / (timer.timeit(2) / 2)))
    return 1e3 * statistics.median(timer.repeat(9, calls)) / calls


def median_of(runs: Iterable[Figures], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
