from tierlog.records.kernel.wire cimport Source

ctypedef bint Bool
ctypedef long long Int
ctypedef long long[::1] Int64sOut

cdef class Rows:
    cdef Source source
    cdef list salts
    cdef Int64sOut offsets
    cdef Int64sOut entries
    cdef Int64sOut batch_sizes
    cdef Int64sOut timestamps
    cdef Int64sOut starts
    cdef Int64sOut marks
    cdef readonly Int count
    cdef readonly Bool may_delay
    cdef Int size
    cdef Int string(self) except -1
    cdef Bool read_mark(self, Int row, Int at, Int end) except -1
    cdef Int find(self, Int offset) except -1
    cdef Int find_routing_key(self, Int row) except -1
    cpdef Bool has_one_key(self, Int entry) except -1
