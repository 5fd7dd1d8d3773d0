"""Runs kernels on Numba's threads, safely from several threads and in forked processes.

Of Numba's threading layers, "workqueue" aborts the process if two threads enter it at once, and
GNU OpenMP's threads, which PyTorch shares, do not survive a fork.
"""

import ctypes
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module

import torch
from torch import Tensor


class _Pool:
    """Numba's threads in this process."""

    def __init__(self) -> None:
        self.layer: str | None = None  # the threading layer, known once the threads have started
        self.max_threads = sys.maxsize
        # Held while a kernel runs. Only "workqueue" needs it, so other layers get a dummy.
        self.lock: AbstractContextManager[object] = threading.Lock()
        self.caller = threading.local()  # Numba keeps a thread count for each calling thread
        self.forked = False

    def match_torch_threads(self) -> None:
        """Give the calling thread as many threads as PyTorch uses."""
        threads = torch.get_num_threads()
        if getattr(self.caller, "threads", None) == threads:
            return
        import numba

        with self.lock:
            if self.layer is None:
                self._start()
            if self.forked and self.layer == "omp":
                _adopt_openmp()
            numba.set_num_threads(min(threads, self.max_threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # starting Numba's pool resets the count that OpenMP shares
        self.caller.threads = threads

    def _start(self) -> None:
        """Start the threads, and note which threading layer Numba chose."""
        import numba

        start_method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()  # chooses the layer
        # Numba also settles the start method, after which the program could not set its own.
        multiprocessing.set_start_method(start_method, force=True)
        self.layer = numba.threading_layer()
        if self.layer != "workqueue":
            self.lock = nullcontext()

    def after_fork(self) -> None:
        """Limit a forked child to one thread, as a DataLoader does in its workers.

        With more, the child would wait for the parent's threads, which it does not have.
        """
        if not isinstance(self.lock, nullcontext):
            self.lock = threading.Lock()  # the parent's may be held by a thread that is gone
        try:
            sys.modules["numba"].threading_layer()
        except (KeyError, ValueError):  # no threads were started, by a kernel here or by other code
            return
        self.forked = True
        self.max_threads = 1
        self.caller = threading.local()
        if self.layer is not None:
            torch.set_num_threads(1)


def _adopt_openmp() -> None:
    """Restart Numba's OpenMP layer, so that it takes this process for its owner.

    Numba terminates a forked child that uses a layer which its parent started. That guards against
    waiting for the parent's threads, which a child with a single thread never does.
    """
    address = import_module("numba.np.ufunc.omppool").launch_threads
    ctypes.CFUNCTYPE(None, ctypes.c_int)(address)(1)


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_pool.after_fork)


def launch(kernel: Callable[..., None], *arguments: object) -> None:
    """Run a kernel outside autograd, passing it tensors as NumPy arrays that share their memory.

    A kernel writes its outputs into some of its arguments. Those must be contiguous already, or it
    would write into a copy.
    """
    _pool.match_torch_threads()
    arrays = [a.contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments]
    with _pool.lock:
        kernel(*arrays)
