"""What a LeNet training program costs to compile, to ship and to start, on hem and on libtorch."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from timing import ROUNDS, Figures, header, median_of, row
from torch.utils.cpp_extension import include_paths, library_paths

ROOT = Path(__file__).resolve().parents[1]
STARTS = 11


def run(*command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout}")


def install_hem(prefix: Path) -> None:
    """Builds its own copy, since the other tables' may be shared or have CUDA."""
    folder = ROOT / "build-footprint"
    launcher = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DHEM_CUDA=OFF", *launcher)
    run("cmake", "--build", folder)
    run("cmake", "--install", folder, "--prefix", prefix)


def find_libtorch() -> list[Path]:
    files = [Path(folder) / f"lib{name}.so" for folder in library_paths() for name in ("torch_cpu", "c10")]
    return [file.resolve() for file in files if file.exists()]


def seconds_to_build(folder: Path, target: str) -> float:
    (folder / target).unlink(missing_ok=True)
    start = time.perf_counter()
    run("env", "CCACHE_DISABLE=1", "ninja", "-C", folder, target)
    return time.perf_counter() - start


def seconds_to_first_step(program: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        first = process.stdout.readline()
        seconds = time.perf_counter() - start
        losses = [float(word) for word in (first + process.stdout.read()).split()]
    if process.returncode != 0 or not losses[-1] < losses[0]:
        raise RuntimeError(f"{program.name} did not learn: status {process.returncode}, losses {losses}")
    return seconds


def measure(folder: Path, name: str) -> Figures:
    compiling = seconds_to_build(folder, f"CMakeFiles/{name}.dir/{name}.cpp.o")
    linking = seconds_to_build(folder, name)
    run("strip", folder / name)
    starting = statistics.median(seconds_to_first_step(folder / name) for _ in range(STARTS))
    return {"compile": compiling, "link": linking, "start": 1e3 * starting, "size": megabytes(folder / name)}


def megabytes(*files: Path) -> float:
    return sum(map(os.path.getsize, files)) / 1e6


def compare_footprint() -> None:
    libtorch = find_libtorch()
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        prefix, folder = Path(scratch) / "hem", Path(scratch) / "build"
        install_hem(prefix)
        settings = [
            "-DCMAKE_BUILD_TYPE=",
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DTORCH_INCLUDE_FOLDERS={';'.join(include_paths())}",
            f"-DTORCH_LIBRARIES={';'.join(map(str, libtorch))}",
        ]
        run("cmake", "-S", ROOT / "benchmarks" / "footprint_programs", "-B", folder, "-G", "Ninja", *settings)
        for _ in range(ROUNDS):
            ours.append(measure(folder, "lenet_hem"))
            theirs.append(measure(folder, "lenet_libtorch"))
        seconds_to_build(folder, "deploy_hem")
        run("strip", folder / "deploy_hem")
        deploying = megabytes(folder / "deploy_hem")
    for figures in theirs:
        figures["size"] += megabytes(*libtorch)

    header("A LeNet training program, CPU only", "hem", "libtorch", "Ratio")
    for title, key, form in (
        ("Compiling at `-O2`", "compile", "{:.2f} s"),
        ("Linking", "link", "{:.2f} s"),
        ("Stripped, with hem or libtorch's two libraries", "size", "{:.1f} MB"),
        ("Process start to the end of the first step", "start", "{:.1f} ms"),
    ):
        figure, other = median_of(ours, key), median_of(theirs, key)
        row(title, form.format(figure), form.format(other), f"{other / figure:.1f}")
    print(f"\nA program that loads, freezes and runs an ONNX model takes {deploying:.1f} MB, stripped.")
