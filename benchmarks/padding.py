"""Padding against a plain copy, and before a convolution."""

import math
import statistics

import torch
from timing import ROUNDS, Hem, commas, header, milliseconds, row

MODES = ("constant", "reflect", "replicate", "circular")
CASES = {
    "signal": ((32, 64, 8192), (3, 3)),
    "photos": ((16, 3, 320, 480), (3, 3, 6, 6)),
    "maps28": ((128, 32, 28, 28), (1, 1, 1, 1)),
    "maps8": ((256, 256, 8, 8), (1, 1, 1, 1)),
    "bricks": ((16, 3, 10, 20, 30), (3, 3, 6, 6, 0, 1)),
    "video": ((16, 3, 8, 320, 480), (3, 3, 6, 6, 1, 1)),
}
SHORT_ROWS = {
    "line5": ((1024, 256, 5), (1, 2)),
    "line13": ((512, 128, 13), (4, 0)),
    "line20": ((512, 64, 20), (2, 5)),
    "maps5": ((256, 128, 5, 5), (2, 1, 0, 2)),
    "maps7": ((128, 256, 7, 7), (1, 1, 1, 1)),
    "maps14": ((64, 128, 14, 14), (0, 1, 0, 1)),
    "maps17": ((32, 64, 19, 17), (3, 2, 1, 4)),
    "icons": ((1024, 3, 20, 20), (2, 1, 3, 0)),
    "tall": ((16, 4, 3000, 13), (2, 1, 1, 3)),
    "cubes": ((32, 64, 6, 7, 9), (1, 2, 2, 0, 1, 1)),
}
CONVOLVED = ((32, 32, 1024), (128, 32, 28, 28), (128, 64, 14, 14), (32, 8, 32, 32), (4, 16, 32, 32, 32))


def pytorch_copy_time(count: int) -> float:
    source, target = torch.ones(count), torch.zeros(count)
    return milliseconds(lambda: target.copy_(source), 0.15)


def compare_padding(hem: Hem) -> None:
    header("Time over a copy's: forward, backward", *MODES)
    ratios: dict[str, list[float]] = {"forward": [], "backward": []}
    for layout in ("row-major", "channels-last"):
        for name, (shape, amounts) in (CASES | SHORT_ROWS).items():
            padded = torch.nn.functional.pad(torch.empty(shape, device="meta"), amounts)
            runs = []
            for _ in range(ROUNDS):
                their_copy = pytorch_copy_time((math.prod(shape) + padded.numel()) // 2)
                times = hem("pad", layout, commas(shape), commas(amounts))
                runs.append((times, min(times["copy"], their_copy)))
            cells = []
            for mode in MODES:
                for way, found in ratios.items():
                    found.append(statistics.median(times[f"{mode} {way}"] / floor for times, floor in runs))
                cells.append(", ".join(f"{found[-1]:.2f}" for found in ratios.values()))
            row(f"{name}, {layout}", *cells)
    print()
    for way, found in ratios.items():
        print(f"{way.capitalize()}: geometric mean {statistics.geometric_mean(found):.2f}, worst {max(found):.2f}.")


def compare_merging(hem: Hem) -> None:
    header("Padding layer and convolution over zero padding", *MODES, "More bytes on the tape")
    for shape in CONVOLVED:
        figures = hem("merge", commas(shape))
        extra = max(figures[f"{mode} extra bytes"] for mode in MODES)
        row(str(shape), *(f"{figures[mode]:.2f}" for mode in MODES), f"{extra:.0f}")
