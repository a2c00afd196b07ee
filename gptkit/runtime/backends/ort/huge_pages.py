"""Move a busy session's weights to huge pages, on Linux. A step then misses the TLB far less.

ONNX Runtime takes its memory from malloc, which seldom asks for them. Moving costs as much as many
steps, so only a session that has already run for long does it.
"""

import contextlib
import ctypes
from collections.abc import Iterable
from pathlib import Path

_SIZE = 1 << 21
_LONGEST = 1 << 37  # a longer mapping only reserves addresses, as a sanitizer's terabytes do
_MADV_COLLAPSE = 25  # since Linux 6.1. It changes no contents, and a refusal does no harm.


def private_pages() -> set[int]:
    """The addresses of the huge pages that would fit in this process's own memory."""
    pages: set[int] = set()
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, _, *name = line.split()
            if permissions == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = (int(address, 16) for address in span.split(b"-"))
                if end - start <= _LONGEST:
                    pages.update(range(start + -start % _SIZE, end - _SIZE + 1, _SIZE))
    return pages


def collapse(pages: Iterable[int]) -> None:
    for page in pages:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(page), ctypes.c_size_t(_SIZE), _MADV_COLLAPSE)
