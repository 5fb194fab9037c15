"""Memory that the process has freed, but that its allocator still holds."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Give the heap's free pages back to the system. Only glibc has a call for this."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
