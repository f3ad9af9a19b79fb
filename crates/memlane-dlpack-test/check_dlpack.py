"""Tests memlane's DLPack against NumPy on the CPU backend, or PyTorch on the first card.

usage: check_dlpack.py numpy|torch [LIBRARY]

LIBRARY is the built examples/dlpack_peer.rs. By default the loader searches for it.
"""

from __future__ import annotations

import gc
import importlib
import struct
import sys
import unittest
import weakref
from typing import Any, ClassVar

from dlpack_peer import LEGACY_STREAM, MemlaneError, Peer

TYPES = "bool int8 int16 int32 int64 uint8 float16 float32 float64 complex64 complex128"


def floats(*values: float) -> bytes:
    """The bytes of float32 values."""
    return struct.pack(f"{len(values)}f", *values)


class Exchange(unittest.TestCase):
    """What holds for every other library."""

    library: ClassVar[str]
    device: ClassVar[str]
    types: ClassVar[dict[str, int]]
    # The module `numpy` or `torch`. Only one is installed in each place.
    other: ClassVar[Any]

    def setUp(self) -> None:
        self.peer = Peer(self.library, self.device)

    def tearDown(self) -> None:
        gc.collect()
        self.assertEqual(self.peer.live_bytes(), 0, "a deleter was not called")
        self.peer.call("close", self.peer.context)

    def tensor(self, values: object) -> Any:
        """A float32 tensor of the other library's."""
        return self.other.asarray(values, dtype=self.other.float32, device=self.device)

    def address(self, tensor: Any) -> int:
        """Where the tensor's first element is."""
        return int(tensor.data_ptr() if self.peer.on_card else tensor.ctypes.data)

    def stream(self) -> int:
        """The DLPack number of the stream that the other library is using."""
        if not self.peer.on_card:
            return 0
        return int(self.other.cuda.current_stream().cuda_stream or LEGACY_STREAM)

    def test_they_read_and_change_our_buffer_at_its_address(self) -> None:
        buffer = self.peer.upload(floats(1, 2, 3, 4, 5, 6), "float32", (2, 3))
        tensor = self.other.from_dlpack(buffer)
        self.assertEqual(self.address(tensor), buffer.address())
        self.assertEqual(tensor.tolist(), [[1, 2, 3], [4, 5, 6]])
        tensor[1] *= 10
        buffer.hand_over(self.stream())
        self.assertEqual(buffer.read(), floats(1, 2, 3, 40, 50, 60))

        del tensor
        self.assertEqual(buffer.read(), floats(1, 2, 3, 40, 50, 60))
        buffer.free()

    def test_their_tensor_keeps_our_dropped_buffer(self) -> None:
        buffer = self.peer.upload(floats(1, 2), "float32", (2,))
        tensor = self.other.from_dlpack(buffer)
        buffer.free()
        self.peer.upload(floats(8, 9), "float32", (2,)).free()
        self.assertEqual((self.peer.live_bytes(), tensor.tolist()), (8, [1, 2]))

    def test_they_wait_for_our_work(self) -> None:
        # The second round has nothing left to load, which would hide a missing wait.
        for value in (7, 8):
            buffer = self.peer.upload(floats(0, 0), "float32", (2,))
            self.peer.delay()
            buffer.fill(value)
            self.assertEqual(self.other.from_dlpack(buffer).tolist(), [value, value])
            buffer.free()

    def test_we_read_and_change_their_tensor_at_its_address(self) -> None:
        tensor = self.tensor([[1, 2], [3, 4], [5, 6]])
        buffer = self.peer.take(tensor[1:])
        self.assertEqual(buffer.address(), self.address(tensor) + 8)
        self.assertEqual(buffer.description(), "float32 [2, 2]")
        self.assertEqual(buffer.read(), floats(3, 4, 5, 6))
        self.peer.delay()
        buffer.fill(9)
        buffer.hand_over(self.stream())
        self.assertEqual(tensor.tolist(), [[1, 2], [9, 9], [9, 9]])

        self.peer.delay()
        buffer.fill(0)
        buffer.free()
        self.assertEqual(tensor.tolist(), [[1, 2], [0, 0], [0, 0]])

    def test_every_type_passes_both_ways(self) -> None:
        for name, size in self.types.items():
            with self.subTest(name):
                data = b"\x01" * size + b"\x00" * size
                ours = self.peer.upload(data, name, (2,))
                tensor = self.other.from_dlpack(ours)
                ours.free()
                self.assertEqual(tensor.dtype, getattr(self.other, name))
                back = self.peer.take(tensor)
                self.assertEqual((back.description(), back.read()), (f"{name} [2]", data))
                back.free()

    def test_scalars_and_empty_tensors_pass_both_ways(self) -> None:
        for data, shape in ((floats(3), ()), (b"", (0, 4)), (floats(1, 2), (1, 2, 1))):
            with self.subTest(shape):
                ours = self.peer.upload(data, "float32", shape)
                back = self.peer.take(self.other.from_dlpack(ours))
                self.assertEqual((back.description(), back.read()), (f"float32 {[*shape]}", data))
                ours.free()
                back.free()

    def test_strides_are_refused_by_name(self) -> None:
        tensor = self.tensor([[1, 2, 3], [4, 5, 6]])
        with self.assertRaisesRegex(MemlaneError, r"Unsupported.*strides \[1, 3\].*\[3, 2\]"):
            self.peer.take(tensor.T)
        with self.assertRaisesRegex(MemlaneError, r"Unsupported.*strides \[2\]"):
            self.peer.take(tensor[0, ::2])


class NumPy(Exchange):
    """NumPy, on the CPU backend."""

    device = "cpu"

    @classmethod
    def setUpClass(cls) -> None:
        cls.other = importlib.import_module("numpy")
        names = [*TYPES.split(), "uint16", "uint32", "uint64"]
        cls.types = {name: cls.other.dtype(name).itemsize for name in names}

    def test_our_buffer_keeps_their_dropped_array_until_it_is_dropped(self) -> None:
        array = self.tensor([1, 2])
        alive, buffer = weakref.ref(array), self.peer.take(array)
        del array
        self.assertEqual((alive() is not None, buffer.read()), (True, floats(1, 2)))
        buffer.free()
        self.assertIsNone(alive())

    def test_a_refused_array_is_let_go(self) -> None:
        array = self.tensor([1, 2, 3])[::-1]
        alive = weakref.ref(array)
        self.assertRaisesRegex(MemlaneError, r"strides \[-1\]", self.peer.take, array)
        del array
        gc.collect()
        self.assertIsNone(alive())

    def test_a_read_only_array_stays_so(self) -> None:
        buffer = self.peer.take(self.other.frombuffer(floats(1, 2), dtype="float32"))
        self.assertEqual(buffer.read(), floats(1, 2))
        self.assertRaisesRegex(MemlaneError, "read-only", buffer.fill, 0)
        buffer.free()


class Torch(Exchange):
    """PyTorch, on its default stream."""

    device = "cuda:0"
    # About 20 ms.
    CYCLES = 40_000_000

    @classmethod
    def setUpClass(cls) -> None:
        cls.other = importlib.import_module("torch")
        names = [*TYPES.split(), "bfloat16", "float8_e4m3fn", "float8_e5m2"]
        cls.types = {name: getattr(cls.other, name).itemsize for name in names}

    def test_our_buffer_keeps_their_dropped_tensor_until_it_is_dropped(self) -> None:
        gc.collect()
        before = self.other.cuda.memory_allocated()
        buffer = self.peer.take(self.tensor([1, 2]))
        self.assertGreater(self.other.cuda.memory_allocated(), before)
        self.assertEqual(buffer.read(), floats(1, 2))
        buffer.free()
        self.assertEqual(self.other.cuda.memory_allocated(), before)

    def test_we_wait_for_their_work(self) -> None:
        for value in (7, 8):
            tensor = self.tensor([0, 0])
            self.other.cuda._sleep(self.CYCLES)
            buffer = self.peer.take(tensor.fill_(value))
            self.assertEqual(buffer.read(), floats(value, value))
            buffer.free()

    def test_their_queued_work_is_safe_from_the_next_owner(self) -> None:
        for value in (1, 2):
            buffer = self.peer.upload(floats(value), "float32", (1,))
            tensor = self.other.from_dlpack(buffer)
            buffer.free()
            self.other.cuda._sleep(self.CYCLES)
            result = tensor * 2
            del tensor
            self.peer.upload(floats(100), "float32", (1,)).free()
            self.assertEqual(result.tolist(), [value * 2])

    def test_a_host_tensor_is_refused_by_name(self) -> None:
        self.assertRaisesRegex(MemlaneError, "the host.*cuda:0", self.peer.take, self.other.ones(2))

    def test_a_pinned_tensor_is_imported_in_place(self) -> None:
        tensor = self.other.ones(2).pin_memory()
        buffer = self.peer.take(tensor)
        self.assertEqual(buffer.read(), floats(1, 1))
        buffer.fill(3)
        buffer.free()
        self.assertEqual(tensor.tolist(), [3, 3])


class TorchOnAnotherStream(Torch):
    """PyTorch, on a stream that waits for no other."""

    def setUp(self) -> None:
        super().setUp()
        self.enterContext(self.other.cuda.stream(self.other.cuda.Stream()))


def main() -> int:
    """Runs the tests for the library named on the command line."""
    cases: dict[str, list[type[Exchange]]] = {
        "numpy": [NumPy],
        "torch": [Torch, TorchOnAnotherStream],
    }
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in cases:
        print(__doc__, file=sys.stderr)
        return 2
    Exchange.library = sys.argv[2] if len(sys.argv) == 3 else "libdlpack_peer.so"
    suite = unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, cases[sys.argv[1]]))
    return 0 if unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
