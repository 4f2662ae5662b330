ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef const unsigned char[::1] Bytes
ctypedef const int[::1] Int32s
ctypedef const long long[::1] Int64s
ctypedef unsigned char[::1] BytesOut
