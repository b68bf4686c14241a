"""Carrying examples from a worker process to its parent.

A worker writes each large array once, into a block of shared memory, and the parent's arrays are
views of that block. The block goes back to the worker when the last of them is gone. Blocks have no
names, only file descriptors, so none can outlive its processes, however those end.
"""

from __future__ import annotations

import io
import mmap
import os
import pickle
import tempfile
import weakref
from collections import deque
from multiprocessing import reduction
from typing import Any

import numpy

from kusari.devices.device import HostArray

#: Smaller arrays are pickled, so that a label that is kept does not hold on to a block.
_SMALLEST_SHARED = 1024
_ALIGNMENT = 64
#: How many of one worker's blocks the caller's examples may occupy; later ones are copied out.
_MOST_LENT = 4
#: Windows cannot pass descriptors, and there everything goes through the pipe.
_SHARING = os.name == "posix"


class _Block:
    """A worker's block. It grows as needed; pages that are never written cost nothing."""

    def __init__(self, size: int) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("kusari-batch")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        self.announced = False
        self._resize(size)

    def _resize(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)
        self.memory, self.announced = mmap.mmap(self.descriptor, size), False

    def write(self, offset: int, array: HostArray) -> int:
        """Copy ``array`` to ``offset``, and return the next free offset."""
        end = offset + -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        if end > len(self.memory):
            self._resize(2 * end)
        numpy.ndarray(array.shape, array.dtype, self.memory, offset)[...] = array
        return end


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, block: _Block | None) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.block, self.used = block, 0

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not numpy.ndarray or self.block is None:
            return NotImplemented
        if obj.nbytes < _SMALLEST_SHARED or obj.dtype.kind not in "biufc":
            return NotImplemented
        offset, self.used = self.used, self.block.write(self.used, obj)
        return _view, (obj.shape, obj.dtype.str, offset)


def _view(*_: Any) -> HostArray:
    raise AssertionError("stands for the view that _Unpickler makes")


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, memory: Any) -> None:
        super().__init__(stream)
        self._memory = memory

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (__name__, _view.__name__):
            return super().find_class(module, name)
        memory = self._memory
        return lambda shape, dtype, offset: numpy.ndarray(shape, dtype, memory, offset)


class Sender:
    """The worker's end: :meth:`begin`, :meth:`add` each example, and :meth:`send`."""

    def __init__(self, connection: Any, block_size: int) -> None:
        self._connection, self._block_size = connection, block_size
        self._blocks: list[_Block] = []
        self._free: list[int] = []

    def begin(self, released: list[int]) -> None:
        """Start a message. The parent no longer uses the blocks ``released``."""
        self._free += released
        if _SHARING and not self._free:
            self._free.append(len(self._blocks))
            self._blocks.append(_Block(self._block_size))
        self._stream, self._count = io.BytesIO(), 0
        self._pickler = _Pickler(self._stream, self._blocks[self._free[-1]] if _SHARING else None)

    def add(self, example: Any) -> None:
        """Copy an example now: its dataset may reuse the memory for the next one."""
        self._pickler.dump(example)
        self._pickler.clear_memo()
        self._count += 1

    def send(self) -> None:
        """Hand the examples over. The pickle goes in the block too, so this never has to wait."""
        block, start, data = self._pickler.block, self._pickler.used, self._stream.getvalue()
        if block is None:
            self._connection.send((self._count, data))
            return
        block.write(start, numpy.frombuffer(data, numpy.uint8))
        new_size = 0 if block.announced else len(block.memory)
        self._connection.send((self._count, (self._free.pop(), new_size, start, start + len(data))))
        if new_size:
            reduction.send_handle(self._connection, block.descriptor, os.getppid())
            block.announced = True


class Receiver:
    """The parent's end."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._blocks: dict[int, mmap.mmap] = {}
        self._released: deque[int] = deque()
        self._lent: set[int] = set()

    def released(self) -> list[int]:
        """The blocks that have become free since the last call."""
        numbers = [self._released.popleft() for _ in range(len(self._released))]
        self._lent.difference_update(numbers)
        return numbers

    def examples(self, message: tuple[int, Any]) -> list[Any]:
        """Unpack what :meth:`Sender.send` sent."""
        count, place = message
        data, memory = (place, None) if isinstance(place, bytes) else self._take(*place)
        stream = io.BytesIO(data)
        return [_Unpickler(stream, memory).load() for _ in range(count)]

    def _take(self, number: int, new_size: int, start: int, stop: int) -> tuple[bytes, HostArray]:
        if new_size:
            descriptor = reduction.recv_handle(self._connection)
            try:
                self._blocks[number] = mmap.mmap(descriptor, new_size)
            finally:
                os.close(descriptor)
        block = self._blocks[number]
        data, memory = block[start:stop], numpy.frombuffer(block, numpy.uint8, start)
        if len(self._lent) >= _MOST_LENT:
            memory = memory.copy()
            self._released.append(number)
        else:
            self._lent.add(number)
            weakref.finalize(memory, self._released.append, number).atexit = False
        return data, memory

    def close(self) -> None:
        """Let go of the blocks. Each is unmapped once no example uses it."""
        self._blocks.clear()
