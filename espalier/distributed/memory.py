"""How a command gets memory from the system."""

import ctypes
import os
import platform

# Options of `mallopt`, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def avoid_page_faults() -> None:
    """Use huge pages, and keep freed memory for reuse. Call it before PyTorch is imported.

    On a CPU, getting fresh pages for each large tensor otherwise takes a third of a training step.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_MAX_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)  # freed tensors stay in the heap for the next step
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)  # and the heap never shrinks
