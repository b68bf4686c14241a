// Integer labels of any signed width.

INLINE Index read_label(const void* labels, Index bytes, Index at) {
  switch (bytes) {
    case 1: return static_cast<const signed char*>(labels)[at];
    case 2: return static_cast<const short*>(labels)[at];
    case 4: return static_cast<const int*>(labels)[at];
    default: return static_cast<const Index*>(labels)[at];
  }
}
