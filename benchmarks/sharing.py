"""How hem shares a machine: its cores with a second training, and its memory when the sizes keep changing."""

import json
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

from networks import NETWORKS
from steps import case_file, make_case
from timing import ROUNDS, Figures, Hem, header, row


def step_time(hem: Hem, name: str, path: str, processes: int) -> float:
    """Of the slowest among trainings that run at once."""
    with ThreadPoolExecutor(processes) as threads:
        runs = [threads.submit(hem, "train", name, path) for _ in range(processes)]
    return max(run.result()["time"] for run in runs)


def measure_sharing(hem: Hem, names: list[str]) -> None:
    header("Training step", "Alone", "Two at once on the same cores", "Slower by")
    for name, network in NETWORKS.items():
        if name not in names:
            continue
        with case_file(*make_case(network, network.batch_shape)) as path:
            rounds = [[step_time(hem, name, path, processes) for processes in (1, 2)] for _ in range(ROUNDS)]
        alone, together = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{alone:.3g} ms", f"{together:.3g} ms", f"{together / alone:.2f}x")


def measure_varying_sizes(hem: Hem) -> None:
    figures: Figures = json.loads(subprocess.check_output([hem.build_folder / "benchmarks" / "hem_varying_sizes"]))
    peak = figures["peak in use"]
    labels = {f"step {step}": f"After {step:,} steps" for step in (1000, 2000, 3000)}
    labels |= {"most resident": "At its highest", "emptied": "After `empty_cache()`"}
    header("A new input size each step", "Resident memory", f"Over the peak in use, {peak / 1e6:.0f} MB")
    for key, label in labels.items():
        row(label, f"{figures[key] / 1e6:.0f} MB", f"{figures[key] / peak:.2f}x")
