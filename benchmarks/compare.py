"""Times hem and PyTorch in turn on the CPU, checks that they agree, and prints Markdown tables."""

import argparse
import ctypes
from collections.abc import Callable
from pathlib import Path

import torch
from bfloat16 import compare_bfloat16
from deploy import compare_frozen, compare_loaded
from direct import measure_direct
from footprint import compare_footprint
from memory import measure_memory
from networks import ALL_NETWORKS
from ops import compare_ops, measure_growth
from padding import compare_merging, compare_padding
from ranks import measure_ranks
from sharing import measure_sharing, measure_varying_sizes
from steps import compare_networks, measure_scaling
from tape import compare_tape
from timing import Hem


def keep_freed_memory() -> None:
    """Spares PyTorch the page faults that hem's own allocator spares hem."""
    mallopt = ctypes.CDLL(None).mallopt
    trim_threshold, most_mappings = -1, -4
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(most_mappings, 0)


def main() -> None:
    suites: dict[str, Callable[[], None]] = {
        "train": lambda: compare_networks(hem, "train", arguments.networks, not arguments.eager),
        "infer": lambda: compare_networks(hem, "infer", arguments.networks, not arguments.eager),
        "bfloat16": lambda: compare_bfloat16(hem, arguments.networks),
        "frozen": lambda: compare_frozen(hem, arguments.networks),
        "loaded": lambda: compare_loaded(hem),
        "direct": lambda: measure_direct(hem),
        "ops": lambda: compare_ops(hem, arguments.ops),
        "growth": lambda: measure_growth(hem, arguments.ops),
        "padding": lambda: compare_padding(hem),
        "merging": lambda: compare_merging(hem),
        "tape": lambda: compare_tape(hem),
        "scaling": lambda: measure_scaling(hem, arguments.networks),
        "memory": lambda: measure_memory(hem),
        "sharing": lambda: measure_sharing(hem, arguments.networks),
        "sizes": lambda: measure_varying_sizes(hem),
        "ranks": lambda: measure_ranks(hem),
        "footprint": compare_footprint,
    }
    names = list(ALL_NETWORKS)
    parser = argparse.ArgumentParser(prog="benchmarks/run.sh", description=__doc__)
    parser.add_argument("build_folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=suites, default=suites, help="the tables to print")
    parser.add_argument("--networks", nargs="+", choices=names, default=names)
    parser.add_argument("--ops", default="", metavar="REGEX", help="the cases of `ops` and `growth` to time and list")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    arguments: argparse.Namespace = parser.parse_args()
    hem = Hem(arguments.build_folder)

    keep_freed_memory()
    machine = hem("machine")
    print(f"hem: {machine['hardware']}.")
    print(f"PyTorch {torch.__version__}: {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads.")
    print(f"FMA peak {machine['gflops']:.0f} GFLOP/s; a large copy moves {machine['copy GB/s']:.1f} GB/s.")
    for suite in arguments.only:
        suites[suite]()


if __name__ == "__main__":
    main()
