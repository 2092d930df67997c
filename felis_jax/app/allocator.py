"""The C library's allocator, set up for a process that calls one program in a loop."""

import ctypes
import platform

__all__ = ["keep_freed_memory"]

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from <malloc.h>


def keep_freed_memory() -> None:
    """Let each round reuse the last one's scratch memory. This affects the whole process.

    XLA allocates it on every call, and glibc hands blocks over 32 MB back to the system. Faulting
    the pages in again takes nearly as long as the rest of a round of FELIS+.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(setting, value)
