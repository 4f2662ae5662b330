ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef const unsigned long long[::1] Offsets
