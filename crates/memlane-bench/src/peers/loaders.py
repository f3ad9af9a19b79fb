"""Times Python's checkpoint loaders for memlane-bench, one load for each request.

The arguments are a CUDA device's number and a safetensors file. It prints one line once it has
started. A request is a line with a loader's name and "check" or "time". The answer is a line of
JSON: `wall` and `cpu` in seconds, or `error`.

Each loader has a process of its own, so that its first load finds nothing warmed by another. They
are forked before CUDA starts, so PyTorch is imported only once. A loader's clock starts once its
CUDA context exists, and stops once the tensors are on the device: closing the file is left out.

The name "save_file" times safetensors' writer instead. It saves the file's tensors from the device
to a new file beside it.
"""

import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

torch: Any = importlib.import_module("torch")

Tensors = dict[str, Any]
Loader = Callable[[str, int], contextlib.AbstractContextManager[Tensors]]


@contextlib.contextmanager
def load_with_safetensors(path: str, device: int) -> Iterator[Tensors]:
    yield sys.modules["safetensors.torch"].load_file(path, device=f"cuda:{device}")


@contextlib.contextmanager
def load_with_instanttensor(backend: str | None, path: str, device: int) -> Iterator[Tensors]:
    if backend is not None:
        os.environ["INSTANTTENSOR_BACKEND"] = backend
    with sys.modules["instanttensor"].safe_open(path, framework="pt", device=device) as file:
        yield dict(file.tensors())


LOADERS: dict[str, tuple[str, Loader]] = {
    "safetensors": ("safetensors.torch", load_with_safetensors),
    "InstantTensor": (
        "instanttensor",
        functools.partial(load_with_instanttensor, None),
    ),
    "InstantTensor MMAP": (
        "instanttensor",
        functools.partial(load_with_instanttensor, "MMAP"),
    ),
    "InstantTensor BUFFERED": (
        "instanttensor",
        functools.partial(load_with_instanttensor, "BUFFERED"),
    ),
}


def check(tensors: Tensors, path: str) -> None:
    """Compares every tensor's bytes with the file's."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    if set(header) != set(tensors):
        raise ValueError("the tensors' names are not the file's")
    content = torch.from_file(path, size=os.path.getsize(path), dtype=torch.uint8)[8 + length :]
    for name, tensor in tensors.items():
        start, end = header[name]["data_offsets"]
        found = tensor.flatten().view(torch.uint8)
        if not torch.equal(found, content[start:end].to(found.device)):
            raise ValueError(f"{name} has the wrong bytes")


@functools.cache
def on_device(path: str, device: int) -> Tensors:
    importlib.import_module("safetensors.torch")
    with load_with_safetensors(path, device) as tensors:
        return tensors


def measure_saving(path: str, device: int, checks: bool) -> dict[str, float]:
    tensors, saved = on_device(path, device), f"{path}.saved"
    torch.cuda.synchronize()
    cpu, start = time.process_time(), time.perf_counter()
    sys.modules["safetensors.torch"].save_file(tensors, saved)
    answer = {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    if checks:
        check(tensors, saved)
    os.remove(saved)
    return answer


def measure(name: str, path: str, device: int, checks: bool) -> dict[str, float]:
    if name == "save_file":
        return measure_saving(path, device, checks)
    module, load = LOADERS[name]
    importlib.import_module(module)
    torch.cuda.set_device(device)
    torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    cpu, start = time.process_time(), time.perf_counter()
    with load(path, device) as tensors:
        torch.cuda.synchronize()
        answer = {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    if checks:
        check(tensors, path)
    return answer


def serve(name: str, path: str, device: int, requests: Connection) -> None:
    while True:
        checks = requests.recv()
        try:
            requests.send(measure(name, path, device, checks))
        except Exception as error:  # noqa: BLE001 - whatever it is, the table shows it
            requests.send({"error": f"{type(error).__name__}: {error}"[:200]})


def main() -> None:
    device, path = int(sys.argv[1]), sys.argv[2]
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    print("ready", file=answers, flush=True)
    fork = multiprocessing.get_context("fork")
    servers: dict[str, Connection] = {}
    for line in sys.stdin:
        name, _, action = line.strip().rpartition(" ")
        if name not in servers:
            servers[name], theirs = fork.Pipe()
            fork.Process(target=serve, args=(name, path, device, theirs), daemon=True).start()
            theirs.close()
        try:
            servers[name].send(action == "check")
            answer = servers[name].recv()
        except (EOFError, OSError):
            answer = {"error": "its process ended"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
