"""A small member of each of many model families in timm and transformers, with seeded weights."""

import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from torch.nn import functional

TIMM = """
    beit_base_patch16_224 cait_xxs24_224 caformer_s18 coat_lite_tiny coatnet_nano_rw_224 convit_tiny
    convmixer_768_32 convnext_atto convnextv2_atto crossvit_tiny_240 cspdarknet53 davit_tiny
    deit_tiny_distilled_patch16_224 densenet121 dla34 dpn68 edgenext_xx_small efficientformer_l1
    efficientformerv2_s0 efficientnet_b0 efficientvit_b1 efficientvit_m0 ese_vovnet19b_dw
    fasternet_t0 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100 gmlp_ti16_224 hgnetv2_b0
    hiera_tiny_224 hrnet_w18_small inception_next_atto inception_v3 levit_128s mambaout_femto
    maxvit_nano_rw_256 mixer_s32_224 mobilenetv3_small_100 mobilenetv4_conv_small mobileone_s0
    mobilevit_xxs mobilevitv2_050 mvitv2_tiny nest_tiny nextvit_small nf_resnet26 pit_ti_224
    poolformer_s12 pvt_v2_b0 rdnet_tiny regnety_002 repvgg_a0 repvit_m0_9 res2net50_48w_2s
    resmlp_12_224 resnest14d resnet18 resnetv2_50d_gn rexnet_100 selecsls42 skresnet18 starnet_s1
    swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 tf_efficientnetv2_b0 tiny_vit_5m_224
    twins_svt_small visformer_tiny vit_tiny_patch16_224 xception41 xcit_nano_12_p16_224
""".split()

SMALL = {"num_hidden_layers": 4}

# name: the model's class, its configuration's class and settings, and the field that is compared
TRANSFORMERS: dict[str, tuple[str, str, dict[str, Any], str]] = {
    "bert": ("BertModel", "BertConfig", SMALL, "last_hidden_state"),
    "clip": ("CLIPVisionModel", "CLIPVisionConfig", SMALL, "pooler_output"),
    "cvt": ("CvtModel", "CvtConfig", {}, "last_hidden_state"),
    "mpnet": ("MPNetModel", "MPNetConfig", SMALL, "last_hidden_state"),
    "depth_anything": (
        "DepthAnythingForDepthEstimation",
        "DepthAnythingConfig",
        {},
        "predicted_depth",
    ),
    "detr": ("DetrForObjectDetection", "DetrConfig", {}, "pred_boxes"),
    "dinov2": ("Dinov2Model", "Dinov2Config", SMALL, "last_hidden_state"),
    "glpn": ("GLPNForDepthEstimation", "GLPNConfig", {}, "predicted_depth"),
    "modernbert": ("ModernBertModel", "ModernBertConfig", SMALL, "last_hidden_state"),
    # Untrained scores lie so close that rounding reorders the queries, so this stops before them.
    "rt_detr": ("RTDetrForObjectDetection", "RTDetrConfig", {}, "enc_outputs_class"),
    "segformer": ("SegformerForSemanticSegmentation", "SegformerConfig", {}, "logits"),
    "siglip": ("SiglipVisionModel", "SiglipVisionConfig", SMALL, "pooler_output"),
    "swin2sr": (
        "Swin2SRForImageSuperResolution",
        "Swin2SRConfig",
        {"depths": [2, 2], "num_heads": [6, 6]},
        "reconstruction",
    ),
    "t5": ("T5EncoderModel", "T5Config", {"num_layers": 4}, "last_hidden_state"),
    "yolos": ("YolosForObjectDetection", "YolosConfig", SMALL, "pred_boxes"),
}

NAMES = [*TRANSFORMERS, *TIMM]


class Field(torch.nn.Module):  # type: ignore[misc]
    """One field of a transformers model's result."""

    def __init__(self, name: str) -> None:
        super().__init__()
        model, config, settings, self.field = TRANSFORMERS[name]
        self.model = getattr(transformers, model)(getattr(transformers, config)(**settings))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return getattr(self.model(x), self.field)


def example(model: torch.nn.Module, batch: int) -> torch.Tensor:
    """Random tokens, or normalised pictures with structure at several scales."""
    if not isinstance(model, Field):
        size = model.pretrained_cfg["input_size"][1:]
    elif model.model.main_input_name == "input_ids":
        return torch.randint(5, 1000, (batch, 64))
    else:
        size = (64, 64) if model.field == "reconstruction" else (224, 224)
    layers = [torch.randn(batch, 3, side, side) for side in (2, 8, 32, 128)]
    return sum(functional.interpolate(layer, size, mode="bilinear") for layer in layers) / 1.5


def build(name: str) -> torch.nn.Module:
    """Fills what starts as zero and calibrates the batch norms, so that every layer matters."""
    torch.manual_seed(0)
    model = (Field(name) if name in TRANSFORMERS else timm.create_model(name)).eval()
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.data.normal_(0, 0.05)
        if parameter.numel() == 1:
            parameter.data.abs_()  # or else a last ReLU might leave nothing to compare
    norms = [part for part in model.modules() if isinstance(part, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.data.uniform_(0.2, 0.4)
        norm.bias.data.uniform_(0.1, 0.4)
        norm.momentum = 1.0
        norm.train()
    if norms:
        with torch.no_grad():
            model(example(model, 2))
    for norm in norms:
        norm.running_var.clamp_(min=0.1 * norm.running_var.mean().item())
    return model.eval()


def export(model: torch.nn.Module, path: Path) -> None:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (example(model, 2),),
            path,
            dynamo=False,
            opset_version=17,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}},
        )
