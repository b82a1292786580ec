"""Well-known networks in PyTorch, with ten classes and no dropout. standard_networks.hpp has the same ones for hem."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unbiased_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)


def normed(conv: nn.Conv2d | nn.ConvTranspose2d, *activation: nn.Module) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels), *activation]


def classifier(features: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 10)]


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed(unbiased_conv(inputs, outputs, 3, stride))
        self.conv2, self.bn2 = normed(unbiased_conv(outputs, outputs, 3))
        self.downsample = nn.Sequential(*normed(unbiased_conv(inputs, outputs, 1, stride)) if stride != 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(y)).add_(self.downsample(x)).relu_()


def resnet18() -> nn.Sequential:
    model = nn.Sequential(*normed(unbiased_conv(3, 64, 7, 2), nn.ReLU(True)), nn.MaxPool2d(3, 2, 1))
    for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
        model.extend([BasicBlock(inputs, outputs, outputs // inputs), BasicBlock(outputs, outputs, 1)])
    return model.extend(classifier(512))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(channels, squeezed, 1)
        self.fc2 = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.fc2(F.silu(self.fc1(F.adaptive_avg_pool2d(x, 1)))))


class MobileStage(NamedTuple):
    expansion: int
    outputs: int
    blocks: int
    stride: int
    kernel: int = 3


Activation = Callable[[bool], nn.Module]  # its argument is `inplace`


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, stage: MobileStage, stride: int, activation: Activation, squeezes: bool) -> None:
        super().__init__()
        wide = inputs * stage.expansion
        self.body = nn.Sequential(*normed(unbiased_conv(inputs, wide, 1), activation(True)) if wide != inputs else ())
        self.body.extend(normed(unbiased_conv(wide, wide, stage.kernel, stride, wide), activation(True)))
        if squeezes:
            self.body.append(SqueezeExcite(wide, inputs // 4))
        self.body.extend(normed(unbiased_conv(wide, stage.outputs, 1)))
        self.adds_input = stride == 1 and inputs == stage.outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.adds_input else self.body(x)


def inverted_residuals(stages: list[tuple[int, ...]], activation: Activation, squeezes: bool) -> nn.Sequential:
    inputs = 32
    model = nn.Sequential(*normed(unbiased_conv(3, inputs, 3, 2), activation(True)))
    for stage in (MobileStage(*sizes) for sizes in stages):
        for block in range(stage.blocks):
            model.append(InvertedResidual(inputs, stage, stage.stride if block == 0 else 1, activation, squeezes))
            inputs = stage.outputs
    return model.extend([*normed(unbiased_conv(inputs, 1280, 1), activation(True)), *classifier(1280)])


def mobilenet_v2() -> nn.Sequential:
    return inverted_residuals(
        [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)],
        nn.ReLU6,
        squeezes=False,
    )


def efficientnet_b0() -> nn.Sequential:
    return inverted_residuals(
        [
            (1, 16, 1, 1),
            (6, 24, 2, 2),
            (6, 40, 2, 2, 5),
            (6, 80, 3, 2),
            (6, 112, 3, 1, 5),
            (6, 192, 4, 2, 5),
            (6, 320, 1, 1),
        ],
        nn.SiLU,
        squeezes=True,
    )


class ChannelLayerNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)
        self.gamma = nn.Parameter(torch.full((channels,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x).permute(0, 2, 3, 1))
        return x + (self.gamma * self.fc2(F.gelu(self.fc1(y)))).permute(0, 3, 1, 2)


def convnext_atto() -> nn.Sequential:
    model = nn.Sequential(nn.Conv2d(3, 40, 4, 4), ChannelLayerNorm(40))
    for channels, blocks in ((40, 2), (80, 2), (160, 6), (320, 2)):
        if channels > 40:
            model.extend([ChannelLayerNorm(channels // 2), nn.Conv2d(channels // 2, channels, 2, 2)])
        model.extend(ConvNextBlock(channels) for _ in range(blocks))
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(320), nn.Linear(320, 10)])


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    first, second = unbiased_conv(inputs, outputs, 3), unbiased_conv(outputs, outputs, 3)
    return nn.Sequential(*normed(first, nn.ReLU(True)), *normed(second, nn.ReLU(True)))


class UNetLevel(nn.Module):
    """One level of a U-Net, around the levels below it."""

    def __init__(self, inputs: int, channels: int, below: nn.Module) -> None:
        super().__init__()
        self.down = double_conv(inputs, channels)
        self.below = below
        self.upsample = nn.ConvTranspose2d(2 * channels, channels, 2, 2)
        self.up = double_conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.down(x)
        return self.up(torch.cat([skip, self.upsample(self.below(F.max_pool2d(skip, 2)))], 1))


def unet() -> nn.Sequential:
    levels = UNetLevel(3, 16, UNetLevel(16, 32, UNetLevel(32, 64, double_conv(64, 128))))
    return nn.Sequential(levels, nn.Conv2d(16, 3, 1))


def dcgan() -> nn.Sequential:
    """The discriminator's convolutions down to 256 channels, and the generator's back to the image."""
    model = nn.Sequential(unbiased_conv(3, 64, 4, 2), nn.LeakyReLU(0.2, True))
    for inputs in (64, 128):
        model.extend(normed(unbiased_conv(inputs, 2 * inputs, 4, 2), nn.LeakyReLU(0.2, True)))
    for outputs in (128, 64):
        model.extend(normed(nn.ConvTranspose2d(2 * outputs, outputs, 4, 2, 1, bias=False), nn.ReLU(True)))
    return model.extend([nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh()])
