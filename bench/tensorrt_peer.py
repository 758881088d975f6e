"""TensorRT 10 in fp16, built for the one shape and replayed as a CUDA graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorrt
import torch

from bench.fleet import answers, cases


class TensorRT:
    def __init__(self, path: Path, request: cases.Request) -> None:
        self._path = path
        self._inputs = {name: torch.from_numpy(array).cuda() for name, array in request.items()}
        self._logger = tensorrt.Logger(tensorrt.Logger.ERROR)
        self._logits: Any = None

    def _build(self) -> Any:
        if not hasattr(tensorrt.BuilderFlag, "FP16"):
            raise ValueError(f"TensorRT {tensorrt.__version__} cannot narrow a float32 model")
        builder = tensorrt.Builder(self._logger)
        network = builder.create_network(0)
        parser = tensorrt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(self._path)):
            raise ValueError(f"TensorRT cannot read {self._path}: {parser.get_error(0)}")
        profile = builder.create_optimization_profile()
        for name, tensor in self._inputs.items():
            profile.set_shape(name, *[tuple(tensor.shape)] * 3)
        config = builder.create_builder_config()
        config.set_flag(tensorrt.BuilderFlag.FP16)
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise ValueError(f"TensorRT cannot build {self._path}")
        return plan

    def ready(self) -> Callable[[], object]:
        """Gives a function that runs the model and waits. Needs the GPU to itself."""
        self._runtime = tensorrt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(self._build())
        self._context = context = self._engine.create_execution_context()
        for name, tensor in self._inputs.items():
            context.set_input_shape(name, tuple(tensor.shape))
            context.set_tensor_address(name, tensor.data_ptr())
        self._logits = torch.empty(tuple(context.get_tensor_shape("logits")), device="cuda")
        context.set_tensor_address("logits", self._logits.data_ptr())

        stream = torch.cuda.Stream()
        context.execute_async_v3(stream.cuda_stream)
        stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            context.execute_async_v3(stream.cuda_stream)
        current = torch.cuda.current_stream()

        def run() -> None:
            graph.replay()
            current.synchronize()

        return run

    def answer(self) -> answers.Answer:
        return {"logits": self._logits.cpu().numpy()}
