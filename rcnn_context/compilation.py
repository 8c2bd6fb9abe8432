"""The decorator that compiles the rescorers' inner loops with Numba.

Compiled code checks no array bounds, so whoever calls it with arrays from a file checks their shapes first.
"""

from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy")
