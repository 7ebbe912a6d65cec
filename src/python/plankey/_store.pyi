# The kinds of failure in store/remote.h.
PASSING: int
LASTING: int
REQUEST: int
