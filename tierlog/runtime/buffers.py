"""Memory that is about to be overwritten, and so need not be cleared first."""

import ctypes

_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def unfilled_bytearray(size: int) -> bytearray:
    """It holds whatever the heap held: write every byte before any leaves the process."""
    data: bytearray = _new_bytearray(None, size)
    return data
