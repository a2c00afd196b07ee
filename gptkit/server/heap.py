"""Keep a server's memory near what it uses.

glibc gives each thread a heap of its own, and keeps what is freed there. So every thread that has
once handled a huge request would go on holding that much. Other C libraries are left as they are.
"""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def share_between_threads() -> None:
    """It affects the whole process, and only threads that have no heap yet."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_pages() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
