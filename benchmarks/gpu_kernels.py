"""Lists the kernels of one training step, and the costliest, from each CSV file that ncu wrote of `hem_bench steps`."""

import csv
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Launch:
    name: str
    grid: str
    registers: int
    microseconds: float = field(compare=False)


def short_name(name: str) -> str:
    """Without the namespaces, and without the wrapper that all of hem's own kernels have."""
    name = re.sub(r"^void |(\w+|<unnamed>|\(anonymous namespace\))::", "", name)
    return re.sub(r"^run_\w+<", "", name)


def read_launches(path: Path) -> list[Launch]:
    """ncu writes a row of units and then one for each launch, among messages of its own."""
    lines = path.read_text().splitlines()
    sys.stdout.writelines(f"{path.stem}: {line}\n" for line in lines if line.startswith(("==ERROR==", "==WARNING==")))
    return [
        Launch(
            short_name(row["Kernel Name"]),
            row["Grid Size"],
            int(float(row["launch__registers_per_thread"])),
            float(row["gpu__time_duration.sum"].replace(",", "")) / 1000,
        )
        for row in csv.DictReader(line for line in lines if line.startswith('"'))
        if row["ID"]
    ]


def last_step(launches: list[Launch]) -> list[Launch]:
    """The longest ending that comes twice in a row, or all of a run that was cut short."""
    lengths = range(len(launches) // 2, len(launches) // 5, -1)
    return next((launches[-n:] for n in lengths if launches[-n:] == launches[-2 * n : -n]), launches)


def main() -> None:
    summary = ["In short:"]
    for path in map(Path, sys.argv[1:]):
        step = last_step(read_launches(path))
        summary.append(f"{path.stem}: {len(step)} kernels, {sum(launch.microseconds for launch in step):.0f} us")
        print(f"\n{summary[-1]}\n      us  registers  grid              kernel")
        totals: defaultdict[str, float] = defaultdict(float)
        for launch in step:
            print(f"{launch.microseconds:8.1f}  {launch.registers:9}  {launch.grid:16}  {launch.name[:160]}")
            totals[launch.name] += launch.microseconds
        calls = Counter(launch.name for launch in step)
        for name in sorted(totals, key=totals.__getitem__, reverse=True)[:5]:
            summary.append(f"{totals[name]:7.0f} us in {calls[name]:2}  {name[:66]}")
    print(*summary, sep="\n")


if __name__ == "__main__":
    main()
