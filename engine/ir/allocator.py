"""Having the C allocator reuse the memory of large arrays."""

from __future__ import annotations

from functools import cache

# glibc heeds a freed block of at most 32 MiB.
_LARGEST_KEPT_BLOCK = 31 << 20


@cache
def keep_freed_memory() -> None:
    """Keep glibc from returning each large array to the system, and faulting in the pages of the next.

    glibc maps large blocks afresh, until it sees one freed. Then it keeps blocks up to that size in its heap: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never touched, so it takes no memory.
    """
    bytes(_LARGEST_KEPT_BLOCK)
