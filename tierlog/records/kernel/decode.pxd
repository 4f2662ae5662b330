ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef const unsigned char[::1] Bytes
ctypedef unsigned char[::1] BytesOut
ctypedef int[::1] Int32sOut
ctypedef long long[::1] Int64sOut

cdef Bool is_utf8(Bytes data, Int at, Int end) except -1 nogil
