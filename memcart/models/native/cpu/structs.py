"""The structures that the kernels take. Each mirrors the C++ structure of the same name."""

from ctypes import Structure, c_float, c_int64, c_void_p


def _all(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = (("data", c_void_p), *_all(c_int64, "rows columns row_stride column_stride"))


class Rows(Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64), ("bias", c_void_p))


class Attention(Structure):
    _fields_ = (
        *_all(Rows, "queries keys values"),
        *_all(c_void_p, "query_starts key_starts"),
        *_all(c_int64, "sentences heads head_width causal threads"),
    )


class Cached(Structure):
    _fields_ = (
        ("stored", c_void_p),
        *_all(c_int64, "position_stride slot_stride"),
        *_all(c_void_p, "slots lengths"),
        *_all(c_int64, "rows heads head_width"),
    )


class Mask(Structure):
    _fields_ = (("draws", c_void_p), ("threshold", c_int64), ("scale", c_float))
