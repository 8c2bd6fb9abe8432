"""How a command gets memory from the system."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of glibc's malloc.h


def avoid_page_faults() -> None:
    """Call before PyTorch is imported. On a CPU, fresh pages for each large tensor otherwise take a third of a step."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_MAX_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)  # freed tensors stay in the heap for the next step
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
