ctypedef bint Bool
ctypedef long long Int
