"""PyTorch at its fastest, as the GPU benchmark's peer: fp16, channels last, a CUDA graph."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from bench.fleet import answers, cases, networks


def _seconds(call: Callable[[], object], repeats: int = 10) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def ceilings() -> tuple[float, float]:
    """Operations a second in a large fp16 product, and bytes a second in a large copy."""
    side = 8192
    matrix = torch.randn(side, side, device="cuda", dtype=torch.float16)
    other = torch.empty_like(matrix)
    operations = 2 * side**3 / _seconds(lambda: torch.mm(matrix, matrix, out=other))
    return operations, 2 * matrix.nbytes / _seconds(lambda: other.copy_(matrix))


class PyTorch:
    def __init__(self, name: str, request: cases.Request, compiled: bool) -> None:
        """Does the slow work, which may share the GPU with others."""
        torch.set_num_threads(2)
        self._model = networks.on_gpu(networks.build(name))
        self._inputs = [networks.on_gpu(torch.from_numpy(array)) for array in request.values()]
        self._output: Any = None
        self._eager = name in cases.DETECTORS
        self._searches = compiled
        # cuDNN's choices are kept per thread. Those made now, on a busy GPU, must not last.
        with ThreadPoolExecutor(1) as thread:
            self._operations, self._bytes = thread.submit(self._count).result()
            if compiled and not self._eager:
                self._model = torch.compile(self._model, dynamic=False, options={"freezing": True})
                thread.submit(torch.no_grad()(self._model), *self._inputs).result()
        torch.cuda.synchronize()

    def _count(self) -> tuple[int, int]:
        """Operations in products, and bytes of inputs and of weights other than lookup tables."""
        # With gradients on, attention takes a path that the counter can see into.
        with FlopCounterMode(display=False) as counter:
            self._model(*(tensor[:1] for tensor in self._inputs))
        layers = [it for it in self._model.modules() if not isinstance(it, torch.nn.Embedding)]
        weights = [weight for layer in layers for weight in layer.parameters(recurse=False)]
        operations = counter.get_total_flops() * len(self._inputs[0])
        return operations, sum(tensor.nbytes for tensor in weights + self._inputs)

    def floor_milliseconds(self) -> float:
        """The roofline: the longer of the arithmetic and of reading weights and inputs once."""
        operations, bandwidth = ceilings()
        return max(self._operations / operations, self._bytes / bandwidth) * 1000

    def _run_eagerly(self) -> None:
        with torch.no_grad():
            self._output = self._model(*self._inputs)[0]
        torch.cuda.synchronize()

    def ready(self) -> Callable[[], object]:
        """Gives a function that runs the model and waits. Needs the GPU to itself."""
        if self._eager:
            self._run_eagerly()
            return self._run_eagerly
        torch.backends.cudnn.benchmark = self._searches
        graph, self._output = networks.capture(self._model, self._inputs)
        stream = torch.cuda.current_stream()

        def run() -> None:
            graph.replay()
            stream.synchronize()

        return run

    def answer(self) -> answers.Answer:
        outputs = self._output
        if not self._eager:
            outputs = {"logits": outputs["out"] if isinstance(outputs, dict) else outputs}
        return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}
