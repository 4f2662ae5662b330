"""All per-record work, compiled by Cython at install.

Each module is typed Python; its .pxd gives the C types behind `Int`, `Bytes` and the rest. Every
index is bounds-checked, and every memcpy follows a check of both ranges. A record is

    length | attributes u8 | timestamp delta | offset delta | key | value | header count | headers

where numbers are zigzag varints, byte strings follow their length (-1 for null), and a header is
a key and a value.

Each C function names an `exceptval`. Without one, every call would take the GIL to look for errors.
"""

RELEASE_GIL_BYTES = 256 << 10
"""For less, getting the GIL back could take longer than the work."""
