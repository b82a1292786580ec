"""Convolution by direct sums, against the FMA peak."""

import statistics

from timing import ROUNDS, Hem, commas, header, median_of, row

PASSES = ("conv2d", "conv2d input gradient", "conv2d weight gradient")
# The input, and then the output channels, the kernel and the stride.
CASES = (
    ((32, 32, 28, 28), (32, 3, 1)),
    ((16, 64, 32, 32), (64, 3, 1)),
    ((8, 48, 32, 64), (48, 5, 1)),
    ((16, 128, 28, 28), (256, 3, 2)),
    ((32, 64, 32, 32), (128, 4, 2)),
    ((16, 512, 7, 7), (512, 3, 1)),
    ((16, 96, 14, 14), (576, 1, 1)),
    ((16, 1024, 14, 14), (256, 1, 1)),
    ((8, 256, 56, 56), (64, 1, 1)),
)


def measure_direct(hem: Hem) -> None:
    header("Share of the FMA peak, without Winograd", "Forward", "Input gradient", "Weight gradient")
    shares = []
    for shape, (outputs, kernel, stride) in CASES:
        runs = [hem("direct", commas(shape), commas((outputs, kernel, stride))) for _ in range(ROUNDS)]
        shares.append([median_of(runs, name) for name in PASSES])
        row(f"{shape} to {outputs}, kernel {kernel}, stride {stride}", *(f"{share:.0%}" for share in shares[-1]))
    row("**geometric mean**", *(f"**{statistics.geometric_mean(column):.0%}**" for column in zip(*shares, strict=True)))
