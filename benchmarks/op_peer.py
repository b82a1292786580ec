"""PyTorch's side of the cases in op_cases.py."""

import random
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from op_cases import Case, Sizes
from PIL import Image

Call = Callable[[], object]


def write_jpegs(folder: Path, count: int) -> None:
    """Smooth noise of a photograph's size, in four classes."""
    generator = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"class{index % 4}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(generator.integers(0, 256, (75, 100, 3), np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=85)


class Augmented(torch.utils.data.Dataset):
    """Pictures from files, or else from a tensor, cropped, flipped and normalised."""

    def __init__(self, files: list[Path], x: torch.Tensor, size: int, crop: int) -> None:
        self.files, self.stored, self.size, self.crop = files, (x.abs() * 40).byte(), size, crop

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self.files:
            picture = Image.open(self.files[index]).convert("RGB")
            picture = picture.resize((self.size, self.size), Image.Resampling.BILINEAR)
            image = torch.from_numpy(np.array(picture)).permute(2, 0, 1)
        else:
            image = F.pad(self.stored[index], [4] * 4)
        top, left = (random.randint(0, image.shape[1] - self.crop) for _ in range(2))
        image = image[:, top : top + self.crop, left : left + self.crop]
        image = image.flip(2) if random.random() < 0.5 else image
        return image.contiguous().float().div_(255).sub_(0.5).div_(0.25), 0


def loader_epoch(files: list[Path], args: Sizes, x: torch.Tensor) -> Call:
    size, crop, workers = args
    loader = torch.utils.data.DataLoader(
        Augmented(files, x, size, crop), 32, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    return lambda: sum(1 for _ in loader)


def second_operand(op: str, a: Sizes, x: torch.Tensor) -> torch.Tensor | None:
    """The labels, indices, bytes or targets of an op that has some, and otherwise None."""
    if "entropy" in op or op == "nll_loss":
        return torch.randint(x.shape[1], x.shape[:1] + x.shape[2:])
    if op == "index_select":
        return torch.randint(x.shape[a[0]], (a[1],))
    if op == "embedding":
        return torch.randint(len(x), a)
    if op in ("gather", "scatter", "scatter_add"):
        return torch.randint(x.shape[a[0]], x.shape)
    if op in ("masked_fill", "masked_select", "nonzero", "any", "all"):
        return x > 0
    if op == "bytes_to_float":
        return x.abs().byte()
    return torch.rand(x.shape) if op.endswith(("_loss", "_logits", "bce", "kl_div", "soft_labels")) else None


def forward_call(op: str, a: Sizes, t: list[torch.Tensor], jpegs: Path) -> Call:
    x = t[0]
    if op.endswith("_loader"):
        return loader_epoch(sorted(jpegs.glob("*/*.jpg")) if op == "jpeg_loader" else [], a, x)
    if op in ("adamw", "clip_grad_norm"):
        x.requires_grad_().grad = torch.randn_like(x)
    y = second_operand(op, a, x)
    optimizer = torch.optim.AdamW(t, fused=True) if op == "adamw" else None
    calls: dict[str, Call] = {
        "adamw": lambda: optimizer and optimizer.step(),
        "clip_grad_norm": lambda: torch.nn.utils.clip_grad_norm_(t, 1e9),
        "conv": lambda: getattr(F, f"conv{x.dim() - 2}d")(x, t[1], None, *a),
        "conv_transpose": lambda: F.conv_transpose2d(x, t[1], None, *a),
        "matmul": lambda: x @ t[1],
        "layer_norm": lambda: F.layer_norm(x, t[1].shape, t[1], t[2]),
        "group_norm": lambda: F.group_norm(x, a[0], t[1], t[2]),
        "batch_norm": lambda: F.batch_norm(x, None, None, t[1], t[2], True),
        "cat": lambda: torch.cat(t, a[0]),
        "stack": lambda: torch.stack(t, a[0]),
        "permute": lambda: x.permute(a).contiguous(),
        "flip": lambda: x.flip(a),
        "sum": lambda: x.sum(a),
        "mean": lambda: x.mean(a),
        "var": lambda: x.var(a),
        "max": lambda: x.amax(a),
        "argmax": lambda: x.argmax(a[0]),
        "add": lambda: x + t[1],
        "mul": lambda: x * t[1],
        "where": lambda: torch.where(x > 0, x, t[1]),
        "clamp": lambda: x.clamp(-1, 1),
        "pow": lambda: x.abs().pow(1.5),
        "log": lambda: x.abs().log(),
        "sqrt": lambda: x.abs().sqrt(),
        "exp": x.exp,
        "gelu_tanh": lambda: F.gelu(x, approximate="tanh"),
        "randn": lambda: torch.randn_like(x),
        "to_half": x.half,
        "bytes_to_float": lambda: torch.div(y, 255),
        "max_pool": lambda: F.max_pool2d(x, *a),
        "avg_pool": lambda: F.avg_pool2d(x, *a),
        "adaptive_avg_pool": lambda: F.adaptive_avg_pool2d(x, a[0]),
        "nearest": lambda: F.interpolate(x, a[0]),
        "bilinear": lambda: F.interpolate(x, a[0], mode="bilinear"),
        "index_select": lambda: x.index_select(a[0], y),
        "unstack": lambda: sum((x[i] for i in range(1, len(x))), x[0]),
        "smoothed_cross_entropy": lambda: F.cross_entropy(x, y, label_smoothing=0.1),
        "bce_with_logits": lambda: F.binary_cross_entropy_with_logits(x, y),
        "bce": lambda: F.binary_cross_entropy(x.sigmoid(), y),
        "kl_div": lambda: F.kl_div(x, y, reduction="batchmean"),
        "soft_labels": lambda: F.cross_entropy(x, y),
        "attention": lambda: F.scaled_dot_product_attention(*t),
        "gather": lambda: x.gather(a[0], y),
        "scatter": lambda: x.scatter(a[0], y, x),
        "scatter_add": lambda: x.scatter_add(a[0], y, x),
        "masked_fill": lambda: x.masked_fill(y, 0),
        "masked_select": lambda: x.masked_select(y),
        "nonzero": lambda: torch.nonzero(y),
        "any": lambda: torch.any(y, a[0]),
        "all": lambda: torch.all(y, a[0]),
        "sort": lambda: x.sort().values,
        "topk": lambda: x.topk(a[0]).values,
        "embedding": lambda: F.embedding(y, x),
        "chunk": lambda: reduce(torch.mul, x.chunk(3, -1)),
        "split": lambda: reduce(torch.mul, x.split(1, 1)),
        "unbind": lambda: reduce(torch.mul, x.unbind(1)),
        "repeat": lambda: x.repeat(a),
        "roll": lambda: x.roll((a[0], a[0]), (2, 3)),
        "std": lambda: x.std(a),
        "norm": lambda: x.norm(2, a),
        "lerp": lambda: x.lerp(t[1], 0.1),
        "rsqrt": lambda: x.abs().rsqrt(),
        "log1p": lambda: x.abs().log1p(),
        "linspace": lambda: torch.linspace(0, 1, x.numel()),
        "stochastic_depth": lambda: x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.5).div_(0.5),
        "bicubic": lambda: F.interpolate(x, a[0], mode="bicubic"),
        "adaptive_max_pool": lambda: F.adaptive_max_pool2d(x, a[0]),
        "affine_grid": lambda: F.affine_grid(x, [len(x), 1, a[0], a[0]], align_corners=False),
        "grid_sample": lambda: F.grid_sample(x, t[1] / 3, align_corners=False),
    }
    return calls.get(op, lambda: getattr(F if hasattr(F, op) else torch, op)(*t, *a, *([] if y is None else [y])))


def pytorch_call(case: Case, channels_last: bool, jpegs: Path) -> Call:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
    inputs = []
    for shape in case.shapes:
        x = torch.randn(shape, dtype=torch.float64 if case.float64 else torch.float32)
        x = x.contiguous(memory_format=formats.get(x.dim(), torch.contiguous_format))
        inputs.append(x.requires_grad_(case.backward))
    call = forward_call(case.op, case.args, inputs, jpegs)
    if not case.backward:
        return call
    upstream = torch.randn_like(call())
    return lambda: torch.autograd.grad(call(), inputs, upstream)
