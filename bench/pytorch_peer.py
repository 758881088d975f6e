"""PyTorch at its fastest, as the GPU benchmark's peer: fp16, channels last, a CUDA graph."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from bench.fleet import answers, cases, networks


class Peer:
    def __init__(self, name: str, batch: cases.Array, compiled: bool) -> None:
        """Does the slow work, which may share the GPU with others."""
        torch.set_num_threads(2)
        self._model = networks.on_gpu(networks.build(name))
        self._batch = networks.on_gpu(torch.from_numpy(batch))
        self._output: Any = None
        self._eager = name in cases.DETECTORS
        if compiled and not self._eager:
            self._model = torch.compile(self._model, dynamic=False, options={"freezing": True})
        # cuDNN's choices are kept per thread. Those made now, on a busy GPU, must not last.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(torch.no_grad()(self._model), self._batch).result()
        torch.cuda.synchronize()

    def _run_eagerly(self) -> None:
        with torch.no_grad():
            self._output = self._model(self._batch)[0]
        torch.cuda.synchronize()

    def ready(self) -> Callable[[], object]:
        """Lets cuDNN time its kernels, and gives a function that runs the model and waits."""
        torch.backends.cudnn.benchmark = True
        if self._eager:
            self._run_eagerly()
            return self._run_eagerly
        graph, self._output = networks.capture(self._model, self._batch)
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
