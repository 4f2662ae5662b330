ctypedef bint Bool
ctypedef long long Int
ctypedef unsigned long long Unsigned
ctypedef unsigned int Word
ctypedef const unsigned char[::1] Bytes
ctypedef const int[::1] Int32s
ctypedef const unsigned long long[::1] Hashes
ctypedef unsigned long long[::1] HashesOut
ctypedef unsigned int[::1] WordsOut
ctypedef unsigned short[::1] ShortsOut
