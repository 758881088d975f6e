"""Twelve architectures that people serve today and the fleet lacks, built without a network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def conv(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, activation: Any = nn.SiLU
) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


class SplitStage(nn.Module):  # type: ignore[misc]
    """Half the channels pass a chain of residual blocks, and every step is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = conv(inputs, outputs, 1), conv((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(half, half), conv(half, half)) for _ in range(depth)
        )

    def forward(self, x: Any) -> Any:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class OneStageDetector(nn.Module):  # type: ignore[misc]
    """The shape of a small YOLO: split stages, a pooling pyramid, two paths and a box decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2), SplitStage(64, 64, 1))
        self.stages = nn.ModuleList(
            nn.Sequential(conv(c, 2 * c, 3, 2), SplitStage(2 * c, 2 * c, depth))
            for c, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = conv(512, 256, 1), conv(1024, 512, 1)
        self.up = nn.ModuleList([SplitStage(768, 256, 1), SplitStage(384, 128, 1)])
        self.shrink = nn.ModuleList([conv(128, 128, 3, 2), conv(256, 256, 3, 2)])
        self.down = nn.ModuleList([SplitStage(384, 256, 1), SplitStage(768, 512, 1)])
        self.boxes, self.scores = (
            nn.ModuleList(
                nn.Sequential(conv(c, width), conv(width, width), nn.Conv2d(width, count, 1))
                for c in (128, 256, 512)
            )
            for width, count in ((64, 64), (128, 80))
        )
        self.register_buffer("bins", torch.arange(16.0).view(1, 1, 16, 1))

    def forward(self, x: Any) -> Any:
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pooled = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pooled, 1))
        middle = self.up[0](torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up[1](torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        levels = (fine, middle, coarse)
        boxes, scores = (
            torch.cat(
                [head(level).flatten(2) for head, level in zip(heads, levels, strict=True)], 2
            )
            for heads in (self.boxes, self.scores)
        )
        sides = (boxes.reshape(x.shape[0], 4, 16, -1).softmax(2) * self.bins).sum(2)
        return torch.cat([sides, scores.sigmoid()], 1)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)

        def twice(inputs: int, outputs: int) -> Any:
            return nn.Sequential(
                conv(inputs, outputs, activation=nn.ReLU),
                conv(outputs, outputs, activation=nn.ReLU),
            )

        self.down = nn.ModuleList(twice(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * c, c) for c in widths[-2::-1])
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for stage in self.down[:-1]:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class DenseBlock(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, 1, 1) for i in range(5)
        )

    def forward(self, x: Any) -> Any:
        parts = [x]
        for layer in self.layers[:-1]:
            parts.append(F.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(parts, 1))


class Upscaler(nn.Module):  # type: ignore[misc]
    """The shape of a six-block ESRGAN: four times the size."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 64, 3, 1, 1), nn.Conv2d(64, 3, 3, 1, 1)
        self.groups = nn.ModuleList(
            nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(6)
        )
        self.layers = nn.ModuleList(nn.Conv2d(64, 64, 3, 1, 1) for _ in range(4))

    def forward(self, x: Any) -> Any:
        x = y = self.first(x)
        for group in self.groups:
            y = y + 0.2 * group(y)
        x = x + self.layers[0](y)
        for layer in self.layers[1:3]:
            x = F.leaky_relu(layer(F.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(F.leaky_relu(self.layers[3](x), 0.2))


class NormedBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(32, inputs),
            nn.SiLU(),
            nn.Conv2d(inputs, outputs, 3, 1, 1),
            nn.GroupNorm(32, outputs),
            nn.SiLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1),
        )
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.skip(x) + self.body(x)


def latent_decoder() -> Any:
    """The shape of a diffusion model's decoder, without its one attention: eight times the size."""
    layers, width = [nn.Conv2d(3, 512, 3, 1, 1)], 512
    for stage, outputs in enumerate((512, 512, 256, 128)):
        for _ in range(3):
            layers.append(NormedBlock(width, outputs))
            width = outputs
        if stage < 3:
            layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, 1, 1)]
    return nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, 1, 1))


class Field(nn.Module):  # type: ignore[misc]
    """One field of a transformers model's result."""

    def __init__(self, model: str, config: str, field: str, **settings: Any) -> None:
        super().__init__()
        import transformers

        self.model = getattr(transformers, model)(getattr(transformers, config)(**settings))
        self.field = field

    def forward(self, x: Any) -> Any:
        return getattr(self.model(pixel_values=x), self.field)


def depth_anything() -> Any:
    """Its last layer is made positive, or the ReLU after it would leave only zeros to compare."""
    field = Field("DepthAnythingForDepthEstimation", "DepthAnythingConfig", "predicted_depth")
    field.model.head.conv3.weight.data.abs_()
    field.model.head.conv3.bias.data.fill_(1e-4)
    return field


def from_timm(name: str, **options: Any) -> Any:
    import timm

    return timm.create_model(name, **options)


BUILDERS: dict[str, Callable[[], Any]] = {
    "yolo_s": OneStageDetector,
    "unet": UNet,
    "esrgan": Upscaler,
    "latent_decoder": latent_decoder,
    "hrnet_w32": lambda: from_timm("hrnet_w32"),
    "segformer_b2": lambda: Field(
        "SegformerForSemanticSegmentation",
        "SegformerConfig",
        "logits",
        num_labels=19,
        depths=[3, 4, 6, 3],
        hidden_sizes=[64, 128, 320, 512],
        decoder_hidden_size=768,
    ),
    "depth_anything_s": depth_anything,
    "rt_detr_r50": lambda: Field(
        "RTDetrForObjectDetection", "RTDetrConfig", "logits", num_labels=80
    ),
    "dinov2_b": lambda: from_timm("vit_base_patch14_dinov2"),
    "clip_l14": lambda: from_timm("vit_large_patch14_clip_quickgelu_224"),
    "sam_b": lambda: from_timm("samvit_base_patch16"),
    "swin_b": lambda: from_timm("swin_base_patch4_window12_384"),
}
