"""Training with products in bfloat16, against hem in float32 and against PyTorch with and without autocast."""

import copy
import statistics

import torch
from networks import ALL_NETWORKS
from steps import case_file, make_case, training_step
from timing import ROUNDS, Figures, Hem, header, median_of, milliseconds, row
from torch import Tensor, nn


class Autocast(nn.Module):
    def __init__(self, model: nn.Module, enabled: bool) -> None:
        super().__init__()
        self.model, self.enabled = model, enabled

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, self.enabled):
            return self.model(x).float()


def time_pytorch(model: nn.Module, batch: Tensor, target: Tensor) -> Figures:
    layouts = {4: [torch.channels_last], 5: [torch.channels_last_3d]}.get(batch.dim(), [])
    times = {}
    for layout in [torch.contiguous_format, *layouts]:
        for rounds in (False, True):
            own = Autocast(copy.deepcopy(model).to(memory_format=layout), rounds)
            step = training_step(own, batch.to(memory_format=layout), target, compiled=False)
            times[f"{'bfloat16' if rounds else 'float32'}, {layout}"] = milliseconds(step, 1)
    return times


def compare_bfloat16(hem: Hem, names: list[str]) -> None:
    if "ignored" in (hardware := str(hem("machine-bfloat16")["hardware"])):
        print(f"\nNothing to time in bfloat16: {hardware}.")
        return
    header("Training step in bfloat16", "hem", "hem in float32", "PyTorch's fastest", "Ratio")
    ratios = []
    for name in names:
        model, batch, target = make_case(ALL_NETWORKS[name], ALL_NETWORKS[name].batch_shape)
        with case_file(model, batch, target) as path:
            rounds = [
                (hem("train-bfloat16", name, path), hem("train", name, path), time_pytorch(model, batch, target))
                for _ in range(ROUNDS)
            ]
        rounded, plain, theirs = zip(*rounds, strict=True)
        time = median_of(rounded, "time")
        best, label = min((median_of(theirs, label), label) for label in theirs[0])
        ratios.append(best / time)
        cells = [f"{time:.3g} ms", f"{median_of(plain, 'time'):.3g} ms", f"{best:.3g} ms ({label})"]
        row(name, *cells, f"{ratios[-1]:.2f}x")
    row("**geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}x**")
