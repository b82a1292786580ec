"""The reference networks in PyTorch. networks.hpp has the same ones for hem."""

from collections.abc import Callable
from typing import NamedTuple

from standard_networks import classifier, convnext_atto, dcgan, efficientnet_b0, mobilenet_v2, resnet18, unet
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, body: nn.Sequential) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def lenet() -> nn.Sequential:
    model = nn.Sequential(nn.ZeroPad2d(2))
    for inputs, outputs in ((1, 6), (6, 16)):
        model.extend([nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2)])
    return model.extend(
        [nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    )


def fashion() -> nn.Sequential:
    model = nn.Sequential()
    stages = (
        (nn.ZeroPad2d, 1, 32),
        (nn.ReflectionPad2d, 32, 32),
        (nn.ReplicationPad2d, 32, 64),
        (nn.CircularPad2d, 64, 64),
    )
    for pad, inputs, outputs in stages:
        model.extend([pad(1), nn.Conv2d(inputs, outputs, 3, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        if inputs == outputs:
            model.append(nn.MaxPool2d(2))
    return model.extend([nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)])


def style() -> nn.Sequential:
    def stage(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, bias=False)
        return nn.Sequential(nn.ReflectionPad2d(kernel // 2), convolution, nn.InstanceNorm2d(outputs, affine=True))

    model = stage(3, 32, 7, 1).append(nn.ReLU()) + stage(32, 64, 3, 2).append(nn.ReLU())
    for _ in range(3):
        model.append(Residual(stage(64, 64, 3, 1).append(nn.ReLU()) + stage(64, 64, 3, 1)))
    model.append(nn.Upsample(scale_factor=2)).extend(stage(64, 32, 3, 1))
    return model.extend([nn.ReLU(), nn.ReflectionPad2d(3), nn.Conv2d(32, 3, 7), nn.Tanh()])


def tcn() -> nn.Sequential:
    model = nn.Sequential(nn.ReplicationPad1d((2, 0)), nn.Conv1d(1, 32, 3))
    for dilation in (1, 2, 4, 8, 16, 32):
        convolution = nn.Conv1d(32, 32, 3, dilation=dilation)
        model.append(Residual(nn.Sequential(nn.ConstantPad1d((2 * dilation, 0), 0.0), convolution, nn.ReLU())))
    return model.append(nn.Conv1d(32, 1, 1))


def periodic3d() -> nn.Sequential:
    model = nn.Sequential()
    for inputs in (1, 16):
        model.extend([nn.CircularPad3d(1), nn.Conv3d(inputs, 16, 3), nn.GELU()])
    return model.extend([nn.CircularPad3d(1), nn.Conv3d(16, 1, 3)])


def odd() -> nn.Sequential:
    model = nn.Sequential()
    for inputs, outputs, kernel, stride in ((3, 13, 5, 1), (13, 21, 5, 2), (21, 37, 3, 1), (37, 50, 3, 2)):
        model.extend([nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.LeakyReLU()])
    return model.extend(classifier(50))


def mobile() -> nn.Sequential:
    model = nn.Sequential(nn.Conv2d(3, 24, 3, 2, 1))
    for inputs, outputs, kernel, stride in ((24, 24, 3, 1), (24, 40, 5, 2), (40, 40, 3, 1)):
        wide = 4 * inputs
        for conv in (nn.Conv2d(inputs, wide, 1), nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide)):
            model.extend([conv, nn.BatchNorm2d(wide), nn.ReLU6()])
        model.extend([nn.Conv2d(wide, outputs, 1), nn.BatchNorm2d(outputs)])
    return model.extend(classifier(40))


def decoder() -> nn.Sequential:
    model = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64)):
        model.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.GroupNorm(4, outputs), nn.SiLU()])
    return model.extend([nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(32, 3, 4, 2, 1)])


def wide() -> nn.Sequential:
    model = nn.Sequential()
    for inputs, outputs in ((3, 128), (128, 256), (256, 256)):
        model.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)])
    return model.extend([nn.Flatten(), nn.Linear(1024, 10)])


def weather() -> nn.Sequential:
    model = nn.Sequential()
    for inputs, outputs in ((5, 48), (48, 48), (48, 48), (48, 5)):
        model.extend([nn.CircularPad2d((2, 2, 0, 0)), nn.Conv2d(inputs, outputs, 5, padding=(2, 0)), nn.ELU()])
    return model[:-1]


class Network(NamedTuple):
    make: Callable[[], nn.Sequential]
    batch_shape: tuple[int, ...]
    classifies: bool  # into ten classes; the others map a batch to one of the same shape


NETWORKS = {
    "lenet": Network(lenet, (64, 1, 28, 28), True),
    "fashion": Network(fashion, (128, 1, 28, 28), True),
    "style": Network(style, (4, 3, 64, 64), False),
    "tcn": Network(tcn, (32, 1, 1024), False),
    "periodic3d": Network(periodic3d, (4, 1, 32, 32, 32), False),
}

STANDARD_NETWORKS = {
    "resnet18": Network(resnet18, (16, 3, 128, 128), True),
    "mobilenet_v2": Network(mobilenet_v2, (16, 3, 128, 128), True),
    "efficientnet_b0": Network(efficientnet_b0, (16, 3, 128, 128), True),
    "convnext_atto": Network(convnext_atto, (16, 3, 128, 128), True),
    "unet": Network(unet, (4, 3, 128, 128), False),
    "dcgan": Network(dcgan, (32, 3, 64, 64), False),
}

# Shapes that the others lack.
OTHER_NETWORKS = {
    "odd": Network(odd, (32, 3, 45, 45), True),
    "mobile": Network(mobile, (16, 3, 64, 64), True),
    "decoder": Network(decoder, (16, 3, 64, 64), False),
    "wide": Network(wide, (32, 3, 16, 16), True),
    "weather": Network(weather, (8, 5, 32, 64), False),
}

GROUPS = {"standard": STANDARD_NETWORKS, "reference": NETWORKS, "other": OTHER_NETWORKS}
ALL_NETWORKS = STANDARD_NETWORKS | NETWORKS | OTHER_NETWORKS
