"""memlane's buffers as Python objects, through the library that examples/dlpack_peer.rs builds."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_float, c_int, c_size_t, c_void_p, py_object
from typing import Any

# A capsule keeps a pointer to its name, so these must live for ever.
UNUSED = b"dltensor_versioned"
USED = b"used_dltensor_versioned"
HOST, CUDA = 1, 2
LEGACY_STREAM = 1

SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "error": (c_char_p, []),
    "open": (c_void_p, [c_char_p]),
    "close": (None, [c_void_p]),
    "stream": (c_size_t, [c_void_p]),
    "live_bytes": (c_size_t, [c_void_p]),
    "delay": (c_bool, [c_void_p, c_size_t]),
    "upload": (c_void_p, [c_void_p, c_char_p, c_size_t]),
    "free": (None, [c_void_p]),
    "len": (c_size_t, [c_void_p]),
    "description": (c_char_p, [c_void_p]),
    "address": (c_size_t, [c_void_p, c_void_p]),
    "download": (c_bool, [c_void_p, c_void_p, c_void_p]),
    "fill": (c_bool, [c_void_p, c_void_p, c_float]),
    "hand_over": (c_bool, [c_void_p, c_void_p, c_size_t]),
    "export": (c_void_p, [c_void_p, c_void_p, c_char_p, c_void_p, c_size_t, c_size_t]),
    "import": (c_void_p, [c_void_p, c_void_p]),
}


def python_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the interpreter's C interface."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = python_function("PyCapsule_SetName", c_int, py_object, c_char_p)


class MemlaneError(Exception):
    """A call that memlane refused."""


class Peer:
    """A memlane context."""

    def __init__(self, library: str, device: str) -> None:
        self.library = ctypes.CDLL(library)
        for name, (result, arguments) in SIGNATURES.items():
            function = getattr(self.library, f"peer_{name}")
            function.restype, function.argtypes = result, arguments
        self.on_card = device != "cpu"
        self.context: int = self.checked("open", device.encode())

    def call(self, name: str, *arguments: object) -> Any:
        """Calls a function that cannot fail."""
        return getattr(self.library, f"peer_{name}")(*arguments)

    def checked(self, name: str, *arguments: object) -> Any:
        """Calls a function that returns null or false if it fails."""
        result = self.call(name, *arguments)
        if not result:
            raise MemlaneError(self.call("error").decode())
        return result

    def live_bytes(self) -> int:
        """The bytes of memlane's own buffers."""
        return int(self.call("live_bytes", self.context))

    def delay(self) -> None:
        """Keeps memlane's stream busy for a while."""
        self.checked("delay", self.context, 500 if self.on_card else 1)

    def upload(self, data: bytes, dtype: str, shape: Sequence[int]) -> Buffer:
        """A new buffer, which exports itself with this type and shape."""
        return Buffer(self, self.checked("upload", self.context, data, len(data)), dtype, shape)

    def take(self, tensor: Any) -> Buffer:
        """Imports anything that has `__dlpack__`."""
        # A tensor in host memory, pinned or not, takes no stream.
        takes_stream = self.on_card and tensor.__dlpack_device__()[0] == CUDA
        stream = self.call("stream", self.context) if takes_stream else None
        capsule = tensor.__dlpack__(stream=stream, max_version=(1, 1))
        managed = capsule_pointer(capsule, UNUSED)
        rename_capsule(capsule, USED)
        return Buffer(self, self.checked("import", self.context, managed), "", ())


class Buffer:
    """A memlane buffer. It lives until `free`."""

    def __init__(self, peer: Peer, handle: int, dtype: str, shape: Sequence[int]) -> None:
        self.peer, self.handle, self.dtype, self.shape = peer, handle, dtype, shape

    def free(self) -> None:
        """Drops the buffer."""
        self.peer.call("free", self.handle)

    def address(self) -> int:
        """The address of its first byte."""
        return int(self.peer.call("address", self.peer.context, self.handle))

    def description(self) -> str:
        """An imported tensor's type and shape."""
        return str(self.peer.call("description", self.handle).decode())

    def read(self) -> bytes:
        """Its contents."""
        target = ctypes.create_string_buffer(self.peer.call("len", self.handle))
        self.peer.checked("download", self.peer.context, self.handle, target)
        return target.raw

    def fill(self, value: float) -> None:
        """Starts setting each float32."""
        self.peer.checked("fill", self.peer.context, self.handle, value)

    def hand_over(self, stream: int) -> None:
        """Orders memlane's work with what the other side does on `stream`."""
        self.peer.checked("hand_over", self.peer.context, self.handle, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (CUDA if self.peer.on_card else HOST, 0)

    def __dlpack__(self, *, stream: int | None = None, **_options: object) -> object:
        # Every capsule made here is consumed, so it needs no destructor.
        number = (stream or LEGACY_STREAM) if self.peer.on_card else 0
        shape = (c_size_t * len(self.shape))(*self.shape)
        arguments = (self.handle, self.dtype.encode(), shape, len(self.shape), number)
        return new_capsule(self.peer.checked("export", self.peer.context, *arguments), UNUSED, None)
