"""Lets the stand-in TensorRT work on a real GPU's memory and streams, under the real pycuda."""

import ctypes

import numpy as np
import pycuda.driver as driver


class RealCuda:
    started = True

    def __init__(self):
        driver.init()
        self.name, self._library = driver.Device(0).name(), ctypes.CDLL("libcuda.so.1")

    def require_context(self):
        assert driver.Context.get_current() is not None, "no context is current"

    def compute_on(self, handle, work):
        """It waits for that stream alone, so a missing wait for another gives wrong bytes."""
        self._stream = ctypes.c_void_p(handle)
        work()

    def read(self, address, size):
        host = np.empty(size, np.uint8)
        self._copy(host.ctypes.data, address, size)
        return host

    def write(self, address, host):
        self._copy(address, host.ctypes.data, host.size)

    def _copy(self, to, source, size):
        ends = map(ctypes.c_uint64, (to, source, size))
        assert self._library.cuMemcpyAsync(*ends, self._stream) == 0
        assert self._library.cuStreamSynchronize(self._stream) == 0
