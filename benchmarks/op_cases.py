"""The single ops that are timed: ordinary sizes from public networks, in both layouts."""

from dataclasses import dataclass, replace

Sizes = tuple[int, ...]
MAPS, BIG, PIXELS = (16, 64, 56, 56), (2048, 2048), (4, 21, 128, 128)


@dataclass(frozen=True)
class Case:
    family: str
    op: str
    args: Sizes
    shapes: tuple[Sizes, ...]
    channels_last: bool
    float64: bool
    backward: bool

    def __str__(self) -> str:
        shapes = ["x".join(map(str, shape)) for shape in self.shapes[: 1 if "norm" in self.op else 2]]
        words = [self.op + (str(list(self.args)).replace(" ", "") if self.args else ""), ", ".join(shapes)]
        words += ["channels-last"] * self.channels_last + ["float64"] * self.float64
        return " ".join([*words, "with backward" if self.backward else "forward"])

    def grown(self, axis: int, factor: int) -> "Case":
        """With `factor` times the first input on its first or last axis, and the other inputs to match."""
        first = self.shapes[0]
        has_parameters_there = axis == -1 and (self.op == "layer_norm" or len(first) == 2)

        def grow(shape: Sizes) -> Sizes:
            sizes = list(shape)
            if sizes[axis] == first[axis] and (len(shape) == len(first) or has_parameters_there):
                sizes[axis] *= factor
            return tuple(sizes)

        return replace(self, shapes=tuple(map(grow, self.shapes)))


class Cases:
    """Collects one family's cases."""

    def __init__(self, family: str) -> None:
        self.family = family
        self.all: list[Case] = []

    def __call__(
        self,
        op: str,
        args: Sizes,
        *shapes: Sizes,
        layouts: tuple[bool, ...] = (),
        float64: bool = False,
        passes: tuple[bool, ...] = (False, True),
    ) -> None:
        for layout in layouts or ((False, True) if len(shapes[0]) == 4 else (False,)):
            self.all += [Case(self.family, op, args, shapes, layout, float64, backward) for backward in passes]


def convolutions(add: Cases) -> None:
    def conv(
        x: Sizes,
        out: int,
        k: int,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        padding: int | None = None,
        float64: bool = False,
    ) -> None:
        padding = dilation * (k // 2) if padding is None else padding
        weight = (out, x[1] // groups) + (k,) * (len(x) - 2)
        add("conv", (stride, padding, dilation, groups), x, weight, layouts=(True,), float64=float64)

    for x, out in [
        ((8, 64, 56, 56), 256),
        ((8, 256, 56, 56), 64),
        ((16, 1024, 14, 14), 256),
        ((16, 512, 7, 7), 2048),
        ((1, 2048, 7, 7), 512),
        ((16, 16, 56, 56), 96),
        ((32, 960, 1, 1), 240),
        ((4, 64, 128, 128), 2),
    ]:
        conv(x, out, 1)
    conv((8, 256, 56, 56), 512, 1, stride=2)
    for x, out in [
        ((8, 64, 56, 56), 64),
        ((16, 512, 7, 7), 512),
        ((1, 512, 7, 7), 512),
        ((32, 512, 4, 4), 512),
        ((64, 512, 2, 2), 512),
        ((4, 1024, 8, 8), 1024),
        ((1, 1024, 14, 14), 1024),
        ((8, 3, 224, 224), 32),
        ((4, 64, 128, 128), 3),
    ]:
        conv(x, out, 3)
    conv((8, 128, 56, 56), 128, 3, stride=2)
    conv((16, 512, 14, 14), 512, 3, stride=2)
    conv((8, 3, 224, 224), 64, 7, stride=2)
    conv((8, 3, 224, 224), 64, 11, stride=4)
    conv((8, 3, 224, 224), 96, 4, stride=4, padding=0)
    conv((4, 3, 224, 224), 768, 16, stride=16, padding=0)
    conv((8, 64, 28, 28), 192, 5)
    conv((2, 32, 64, 64), 32, 9)
    for dilation in (2, 12):
        conv((2, 256, 33, 33), 256, 3, dilation=dilation)
    for x, groups in [
        ((8, 128, 56, 56), 32),
        ((8, 256, 28, 28), 32),
        ((8, 512, 14, 14), 32),
        ((8, 1024, 7, 7), 32),
        ((8, 128, 28, 28), 2),
    ]:
        conv(x, x[1], 3, groups=groups)
    for x, k, stride in [
        ((16, 144, 56, 56), 3, 1),
        ((16, 96, 112, 112), 3, 2),
        ((16, 960, 7, 7), 3, 1),
        ((16, 240, 28, 28), 5, 1),
        ((8, 96, 56, 56), 7, 1),
        ((2, 64, 56, 56), 31, 1),
        ((8, 3, 128, 128), 11, 1),
    ]:
        conv(x, x[1], k, stride=stride, groups=x[1])
    conv((8, 32, 56, 56), 64, 3, groups=32)
    conv((8, 256, 500), 256, 3, dilation=8)
    conv((4, 1, 16000), 64, 251)
    conv((1, 32, 16, 32, 32), 32, 3)
    conv((8, 64, 28, 28), 64, 3, float64=True)
    conv((8, 256, 14, 14), 256, 1, float64=True)
    for x, out, k, padding in [((16, 512, 4, 4), 256, 4, 1), ((4, 128, 64, 64), 64, 2, 0), ((16, 64, 32, 32), 3, 4, 1)]:
        add("conv_transpose", (2, padding), x, (x[1], out, k, k), layouts=(True,))


def products(add: Cases) -> None:
    x: Sizes
    for a, b in [
        ((256, 256),) * 2,
        ((1024, 1024),) * 2,
        ((2048, 2048),) * 2,
        ((64, 16384), (16384, 64)),
        ((16384, 64), (64, 64)),
        ((4096, 4096), (4096,)),
        ((4096,), (4096, 4096)),
        ((64, 196, 64), (64, 64, 196)),
        ((4096, 8, 8),) * 2,
        ((16, 512, 512), (16, 512, 64)),
        ((128, 128), (64, 128, 196)),
    ]:
        add("matmul", (), a, b)
    add("matmul", (), (1024, 1024), (1024, 1024), float64=True)
    for x, out in [((1, 4096), 4096), ((32, 4096), 4096), ((256, 2048), 1000), ((8, 196, 384), 1536)]:
        add("linear", (), x, (out, x[-1]), (out,))
    for x in [(8, 12, 196, 64), (4, 4, 1024, 32)]:
        add("attention", (), x, x, x, layouts=(False,))


def softmaxes(add: Cases) -> None:
    for op, axis, x in [
        ("softmax", 1, (256, 1000)),
        ("softmax", 2, (64, 196, 196)),
        ("softmax", 1, (65536, 10)),
        ("softmax", 1, PIXELS),
        ("log_softmax", 1, (256, 1000)),
        ("log_softmax", 1, PIXELS),
    ]:
        add(op, (axis,), x)
    add("softmax", (1,), (512, 2048), float64=True)


def norms(add: Cases) -> None:
    x: Sizes
    for x in [(16, 196, 768), (8, 3136, 96)]:
        add("layer_norm", (), x, x[-1:], x[-1:])
    for x in [MAPS, (16, 512, 7, 7)]:
        add("group_norm", (32,), x, x[1:2], x[1:2])
        add("batch_norm", (), x, x[1:2], x[1:2])
    add("batch_norm", (), (256, 1024), (1024,), (1024,))
    add("instance_norm", (), MAPS)


def copies(add: Cases) -> None:
    add("cat", (1,), MAPS, MAPS)
    add("cat", (1,), (16, 3, 128, 128), (16, 1, 128, 128))
    add("cat", (0,), BIG, BIG)
    add("stack", (2,), BIG, BIG)
    for axes, x in [
        ((0, 2, 3, 1), MAPS),
        ((0, 3, 1, 2), (32, 128, 128, 3)),
        ((1, 0), BIG),
        ((0, 2, 1, 3), (16, 196, 12, 64)),
        ((0, 1, 4, 2, 5, 3), (4, 16, 2, 2, 128, 128)),
    ]:
        add("permute", axes, x, layouts=(False,), passes=(False,))
    add("flip", (3,), MAPS, passes=(False,))
    add("index_select", (0, 8192), (30000, 256))
    add("index_select", (1, 1024), BIG)
    add("index_select", (1, 64), MAPS)
    add("unstack", (), (256, 32, 128))
    for op in ("to_half", "bytes_to_float"):
        add(op, (), BIG, passes=(False,))
    selection(add)
    rearranging(add)


def selection(add: Cases) -> None:
    for op in ("gather", "scatter", "scatter_add"):
        add(op, (1,), (1024, 2048))
        add(op, (0,), (1024, 2048))
    for op in ("masked_fill", "masked_select"):
        add(op, (), (1024, 2048))
    add("nonzero", (), (1024, 2048), passes=(False,))
    for x in [(1, 200000), (8192, 16), (256, 1000)]:
        add("sort", (), x)
    add("topk", (1000,), (8, 100000))
    add("topk", (5,), (256, 1000))
    add("embedding", (8192,), (30000, 256))


def rearranging(add: Cases) -> None:
    for op in ("chunk", "split", "unbind"):
        add(op, (), (16, 3, 196, 384), layouts=(False,))
    add("repeat", (1, 3, 1, 1), (32, 1, 128, 128), layouts=(False,))
    add("repeat", (1, 1, 2, 2), (4, 64, 56, 56))
    add("roll", (3,), MAPS)
    add("pixel_shuffle", (2,), MAPS)
    add("pixel_unshuffle", (2,), MAPS)


def reductions(add: Cases) -> None:
    for axes in [(0,), (1,), (2,), (3,), (0, 2, 3), ()]:
        add("sum", axes, MAPS, passes=(False,))
    add("mean", (2, 3), MAPS)
    add("mean", (2, 3), (32, 512, 7, 7))
    add("var", (0, 2, 3), MAPS)
    add("std", (2, 3), MAPS)
    add("norm", (1,), MAPS)
    for op in ("any", "all"):
        add(op, (1,), BIG, passes=(False,))
    for op in ("cumsum", "cumprod"):
        add(op, (0,), (1024, 2048))
        add(op, (1,), (1024, 2048))
    add("sum", (1,), (500000, 4), passes=(False,))
    for axis in (0, 1):
        add("sum", (axis,), BIG, passes=(False,))
        add("max", (axis,), BIG)
        add("argmax", (axis,), BIG, passes=(False,))
    add("max", (1,), MAPS)
    add("argmax", (1,), PIXELS, passes=(False,))
    add("sum", (1,), (512, 2048), float64=True)


def elementwise(add: Cases) -> None:
    for x, other in [
        (MAPS, (16, 64, 1, 1)),
        ((32, 960, 7, 7), (32, 960, 1, 1)),
        (MAPS, (16, 1, 56, 56)),
        (MAPS, (1, 64, 1, 1)),
        ((32, 3, 128, 128), (1, 3, 1, 1)),
    ]:
        add("mul", (), x, other)
    add("add", (), BIG, BIG)
    add("where", (), BIG, BIG)
    activations = ("relu", "leaky_relu", "elu", "gelu", "gelu_tanh", "silu", "hardswish", "tanh", "sigmoid")
    for op in (*activations, "exp", "log", "sqrt", "pow", "clamp"):
        add(op, (), (1024, 2048))
    for op in ("hardsigmoid", "mish", "softplus", "sin", "cos", "atan", "rsqrt", "log1p", "floor", "round", "sign"):
        add(op, (), (1024, 2048))
    add("lerp", (), BIG, BIG)
    add("prelu", (), MAPS, MAPS[1:2])
    add("linspace", (), BIG, passes=(False,))
    for op in ("exp", "tanh", "gelu"):
        add(op, (), (512, 2048), float64=True)
    for op in ("adamw", "clip_grad_norm"):
        add(op, (), BIG, passes=(False,))


def random_numbers(add: Cases) -> None:
    add("randn", (), BIG, passes=(False,))
    add("dropout", (), (1024, 2048))
    for op in ("dropout", "dropout2d", "dropout3d", "stochastic_depth"):
        add(op, (), MAPS, layouts=(True,))
    add("dropout1d", (), (16, 256, 500))


def pooling(add: Cases) -> None:
    for args in [(2, 2, 0), (3, 2, 1), (3, 1, 1)]:  # kernel, stride, padding
        add("avg_pool", args, MAPS)
        add("max_pool", args, MAPS)
    add("adaptive_avg_pool", (1,), MAPS)
    add("adaptive_avg_pool", (1,), (32, 2048, 7, 7))
    for op in ("bilinear", "nearest"):
        add(op, (112,), (4, 64, 56, 56))
    add("bilinear", (256,), (4, 21, 32, 32))
    add("bilinear", (128,), (16, 3, 256, 256))
    add("bicubic", (256,), (8, 3, 64, 64))
    add("bicubic", (112,), (4, 64, 56, 56))
    for size in (1, 5, 6):
        add("adaptive_max_pool", (size,), MAPS)
    add("affine_grid", (128,), (16, 2, 3))
    for x in [(16, 3, 128, 128), (4, 64, 56, 56)]:
        add("grid_sample", (), x, (x[0], *x[2:], 2))


def losses(add: Cases) -> None:
    for op in ("cross_entropy", "smoothed_cross_entropy", "nll_loss"):
        add(op, (), (256, 1000))
        # PyTorch's backward pass of nll_loss refuses channels-last.
        add(op, (), PIXELS, layouts=(False,) if op == "nll_loss" else ())
    add("cross_entropy", (), (4, 2, 256, 256))
    for op in ("mse_loss", "smooth_l1_loss", "bce_with_logits", "bce", "kl_div", "soft_labels"):
        add(op, (), (1024, 2048))


def loaders(add: Cases) -> None:
    for workers in (0, 2):  # an epoch: [resize, crop, workers], then flip, to_float and normalize
        add("jpeg_loader", (256, 224, workers), (128,), passes=(False,))
        add("tensor_loader", (32, 32, workers), (2048, 3, 32, 32), layouts=(False,), passes=(False,))


FAMILIES = {
    "elementwise": elementwise,
    "copies and selection": copies,
    "reductions": reductions,
    "softmax": softmaxes,
    "norms": norms,
    "losses": losses,
    "pooling and resizing": pooling,
    "random numbers": random_numbers,
    "loaders": loaders,
    "convolution": convolutions,
    "matmul": products,
}


def all_cases() -> list[Case]:
    cases = []
    for family, list_cases in FAMILIES.items():
        add = Cases(family)
        list_cases(add)
        cases += add.all
    return cases
