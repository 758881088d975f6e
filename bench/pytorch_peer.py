"""PyTorch at its fastest, as the GPU benchmark's peer: fp16, channels last, a CUDA graph."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from bench.fleet import cases, networks


class Peer:
    def __init__(self, name: str, batch: cases.Array, compiled: bool) -> None:
        """Does the slow work, which may share the GPU with others."""
        torch.set_num_threads(2)
        self._model = networks.on_gpu(networks.build(name))
        self._batch = networks.on_gpu(torch.from_numpy(batch))
        self._output: Any = None
        if compiled:
            self._model = torch.compile(self._model, dynamic=False, options={"freezing": True})
        # cuDNN's choices are kept per thread. Those made now, on a busy GPU, must not last.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(torch.no_grad()(self._model), self._batch).result()
        torch.cuda.synchronize()

    def capture(self) -> Callable[[], object]:
        """Lets cuDNN time its kernels, and gives a function that replays the model and waits."""
        torch.backends.cudnn.benchmark = True
        graph, self._output = networks.capture(self._model, self._batch)
        stream = torch.cuda.current_stream()

        def run() -> None:
            graph.replay()
            stream.synchronize()

        return run

    def answer(self) -> cases.Array:
        output = self._output["out"] if isinstance(self._output, dict) else self._output
        answer: cases.Array = output.float().cpu().numpy()
        return answer
