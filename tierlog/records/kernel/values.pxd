ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef const unsigned char[::1] Bytes
ctypedef const int[::1] Int32s
ctypedef const long long[::1] Int64s
ctypedef unsigned char[::1] BytesOut
ctypedef int[::1] Int32sOut
ctypedef long long[::1] Int64sOut

cpdef enum:
    DECLINED, NOTHING, ZIGZAG, VARINT, FIXED, BYTES, TEXT, DECIMAL
    RECORD, UNION, BLOCKS, MESSAGE, ENTRY, REPEATED

cpdef enum:
    IS_NULL, IS_ZERO, IS_DECLINED

cdef enum:
    OP, FIRST_CHILD, CHILDREN, SIZE, LOW, HIGH, NUMBER, IF_ABSENT, ONE_OF, NODE_WIDTH
