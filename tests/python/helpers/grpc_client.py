"""Talks to a server's gRPC port: through NVIDIA's client, and below it."""

import numpy as np
import pytest

from serving import datatype

grpc = pytest.importorskip("grpc")
triton = pytest.importorskip("tritonclient.grpc")

SERVICE = "/inference.GRPCInferenceService/"
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def connect(address, module=triton):
    return module.InferenceServerClient(address, channel_args=DIRECT)


def open_channel(address):
    return grpc.insecure_channel(address, DIRECT)


def tensors(module=triton, **arrays):
    """An array of objects is BYTES."""
    inputs = []
    for name, array in arrays.items():
        kind = "BYTES" if array.dtype == np.dtype(object) else datatype(array.dtype)
        inputs.append(module.InferInput(name, array.shape, kind).set_data_from_numpy(array))
    return inputs


def refusal(call, *arguments, **options):
    """The name of the status, and the message."""
    with pytest.raises((grpc.RpcError, triton.InferenceServerException)) as caught:
        call(*arguments, **options)
    error = caught.value
    if isinstance(error, grpc.RpcError):
        return error.code().name, error.details()
    return error.status().removeprefix("StatusCode."), error.message()
