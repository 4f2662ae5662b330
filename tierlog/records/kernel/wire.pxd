ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef const unsigned char[::1] Bytes
ctypedef unsigned char[::1] BytesOut

cdef class Source:
    cdef Bytes data
    cdef Int at
    cdef Int end
    cdef Int number(self) except? -0x7FFFFFFF
    cdef Int zigzag(self) except? -0x7FFFFFFF
    cdef Int word(self) except -1
    cdef Int skip(self, Int size) except -1
    cdef Bool is_text(self, Int at, Int size) except -1
    cdef Bool holds(self, Int at, Int size, bytes wanted) except -1
    cdef bytes part(self, Int at, Int size)

cdef class Sink:
    cdef object buffer
    cdef BytesOut data
    cdef Int at
    cdef Bool room(self, Int size) except -1
    cdef Bool number(self, Int number) except -1
    cdef Bool zigzag(self, Int number) except -1
    cdef Bool field(self, Int field, Int number) except -1
    cdef Int reserve(self, Int size) except -1
    cdef Bool set_word(self, Int at, Int word) except -1
    cdef Bool copy(self, Source source, Int at, Int size) except -1
    cdef Bool append(self, Sink other) except -1
    cdef Bool text(self, bytes text) except -1

cdef Int number_bytes(Int number) noexcept
