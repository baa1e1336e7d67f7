"""`pycuda.driver` in memory. Work on a stream is done only when something waits for it, so a
missing wait gives wrong bytes. Misuse is an AssertionError, which the product never catches.
"""

import ctypes
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np

COPY_MS, COMPUTE_MS = 1.0, 5.0


class CudaError(Exception):
    pass


class Allocation:
    def __init__(self, cuda, size):
        self._cuda, self.bytes = cuda, np.full(size, 0x3C, np.uint8)  # a plausible small float

    def __int__(self):
        return self.bytes.ctypes.data

    def free(self):
        self._cuda.require_context()
        assert not any(stream.queue for stream in self._cuda.streams.values()), "freed in use"
        self._cuda.allocations.remove(self)


class Stream:
    def __init__(self, cuda):
        cuda.require_context()
        self._cuda, self.queue, self.clock = cuda, deque(), 0.0
        self.handle = 100 + len(cuda.streams)
        cuda.streams[self.handle] = self

    def enqueue(self, name, milliseconds, work):
        self._cuda.require_context()
        self.queue.append((name, milliseconds, work, self._cuda.host_clock))

    def step(self):
        name, milliseconds, work, submitted = self.queue.popleft()
        self.clock = max(self.clock, submitted)
        self._cuda.timeline.append((name, self.clock, self.clock + milliseconds))
        self.clock += milliseconds
        work()

    def wait_for_event(self, event):
        mark = event.mark

        def wait():
            self.clock = max(self.clock, mark.reach())

        self.enqueue("wait", 0, wait)

    def synchronize(self):
        self._cuda.require_context()
        while self.queue:
            self.step()
        self._cuda.host_clock = max(self._cuda.host_clock, self.clock)


class _Mark:
    def __init__(self, stream):
        self._stream, self.time = stream, None
        stream.enqueue("event", 0, lambda: setattr(self, "time", stream.clock))

    def reach(self):
        while self.time is None:
            self._stream.step()
        return self.time


class Event:
    def __init__(self, cuda):
        cuda.require_context()
        self._cuda = cuda

    def record(self, stream):
        self.mark = _Mark(stream)

    def synchronize(self):
        self._cuda.require_context()
        self._cuda.host_clock = max(self._cuda.host_clock, self.mark.reach())

    def time_since(self, start):
        assert None not in (self.mark.time, start.mark.time), "an event isn't finished"
        return self.mark.time - start.mark.time


class Cuda:
    Error = CudaError
    device_attribute = SimpleNamespace(MULTIPROCESSOR_COUNT=16)

    def __init__(self):
        self.name, self.multiprocessors, self.devices = "Stand-in GPU", 8, 1
        self.allocations_left = 1000
        self.allocations, self.page_locked, self.streams = [], [], {}
        self.timeline, self.host_clock = [], 0.0
        self.started, self.pushed_on = False, []

        def device(index):
            assert self.started
            assert index < self.devices
            return SimpleNamespace(
                name=lambda: self.name,
                compute_capability=lambda: (8, 7),
                get_attribute=lambda attribute: {16: self.multiprocessors}[attribute],
                total_memory=lambda: 8 << 30,
                retain_primary_context=lambda: SimpleNamespace(
                    push=lambda: self.pushed_on.append(threading.get_ident()),
                    pop=lambda: self.pushed_on.remove(threading.get_ident()),
                ),
            )

        device.count = lambda: self.devices
        self.Device, self.Stream, self.Event = device, lambda: Stream(self), lambda: Event(self)

    def require_context(self):
        assert threading.get_ident() in self.pushed_on, "no context is current"

    def compute_on(self, handle, work):
        self.streams[handle].enqueue("compute", COMPUTE_MS, work)

    def write(self, address, host):
        self.read(address, host.size)[:] = host

    def read(self, address, size):
        """A view of the device's bytes there."""
        assert type(address) is int
        for block in self.allocations:
            if int(block) <= address and address + size <= int(block) + block.bytes.size:
                return block.bytes[address - int(block) :][:size]
        raise AssertionError("outside any allocation")

    def init(self):
        self.started = True

    def get_driver_version(self):
        return 12060

    def mem_alloc(self, size):
        self.require_context()
        assert type(size) is int
        self.allocations_left -= 1
        if self.allocations_left < 0:
            raise CudaError("cuMemAlloc failed: out of memory")
        self.allocations.append(Allocation(self, size))
        return self.allocations[-1]

    def pagelocked_zeros(self, shape, dtype):
        self.require_context()
        self.page_locked.append(np.zeros(shape, dtype))
        return self.page_locked[-1]

    def memset_d8_async(self, address, value, count, stream):
        stream.enqueue("fill", 0, lambda: self.read(address, count).fill(value))

    def memcpy_htod_async(self, address, host, stream):
        source = self._locked_bytes(host)
        stream.enqueue(
            "copy in", COPY_MS, lambda: np.copyto(self.read(address, host.nbytes), source)
        )

    def memcpy_dtod_async(self, address, source, size, stream):
        """PyTorch's memory is the host's here."""
        assert type(source) is type(size) is int
        held = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(source))
        stream.enqueue("copy within", 0, lambda: np.copyto(self.read(address, size), held))

    def memcpy_dtoh_async(self, host, address, stream):
        to = self._locked_bytes(host)
        stream.enqueue("copy out", COPY_MS, lambda: np.copyto(to, self.read(address, host.nbytes)))

    def _locked_bytes(self, host):
        assert host.flags.c_contiguous
        assert any(host.base is buffer for buffer in self.page_locked), "not page-locked"
        return host.reshape(-1).view(np.uint8)
