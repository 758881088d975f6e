"""The fleet's models in PyTorch.

Weights are seeded, not trained. Batch-norm statistics are calibrated and zero-initialised layers
are filled, so that activations neither vanish nor overflow and every layer affects the output.
"""

from typing import Any

import torch
import torchvision

from bench.fleet import zoo
from bench.fleet.cases import BERT, DETECTORS, SEGMENTERS, ZOO


class Bert(torch.nn.Module):  # type: ignore[misc]
    """BERT-base with its head for masked tokens left off: "logits" are the last hidden states."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.encoder = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.encoder(input_ids, attention_mask=attention_mask).last_hidden_state


def skeleton(name: str) -> Any:
    """The model with its library's own initial weights."""
    if name == BERT:
        return Bert().eval()
    if name in ZOO:
        return zoo.BUILDERS[name]().eval()
    options: dict[str, object] = {}
    if name in SEGMENTERS + DETECTORS:
        options["weights_backbone"] = None
    if name in DETECTORS:
        options["num_classes"] = 4
    if name in ("googlenet", "inception_v3"):
        options.update(aux_logits=False, init_weights=False)
    return torchvision.models.get_model(name, weights=None, **options).eval()


def calibration_pictures(batch: int, *size: int) -> Any:
    layers = [
        torch.nn.functional.interpolate(torch.rand(batch, 3, n, n), size, mode="bilinear")
        for n in (2, 8, 32, 128)
    ]
    return sum(layers) / len(layers)


def _calibrate_detections(model: Any) -> None:
    """Spreads the scores and sets their threshold, so that the count depends on the picture."""
    for key, parameter in model.named_parameters():
        if key.endswith("cls_logits.weight") and "rpn" not in key:
            parameter.data *= 30
    head = getattr(model, "roi_heads", model)
    head.score_thresh = 0.0
    with torch.no_grad():
        head.score_thresh = model(calibration_pictures(1, 480, 640))[0]["scores"][40].item()


def build(name: str) -> Any:
    torch.manual_seed(0)
    model = skeleton(name)
    for key, parameter in model.named_parameters():
        if key.endswith(("layer_scale", "gamma")):
            parameter.data.fill_(0.1)
        elif not parameter.data.any():
            parameter.data.normal_(0, 0.02)
    norms: list[Any] = [
        module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)
    ]
    for norm in norms:
        # Small gains keep a random deep network from amplifying rounding errors.
        norm.weight.data.uniform_(0.2, 0.4)
        norm.bias.data.uniform_(0.1, 0.4)
        norm.momentum = 1.0
        norm.train()
    if norms:
        count = 2 if name in DETECTORS or name in ZOO else 8
        with torch.no_grad():
            model(calibration_pictures(count, *ZOO.get(name, (224, 224))))
        for norm in norms:
            norm.running_var.clamp_(min=0.1 * norm.running_var.mean().item())
    model.eval()
    if name in DETECTORS:
        _calibrate_detections(model)
    return model


def on_gpu(model: Any) -> Any:
    """A model or a batch as PyTorch runs it fastest: fp16, channels last."""
    if isinstance(model, torch.Tensor) and not model.is_floating_point():
        return model.cuda()
    return model.to("cuda", torch.float16, memory_format=torch.channels_last)


def capture(model: Any, inputs: list[Any]) -> tuple[Any, Any]:
    """A CUDA graph of the model on these inputs, and the output that it fills."""
    with torch.no_grad():
        model(*inputs)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = model(*inputs)
    return graph, output
