// A copy from any strides into a dense array. It moves bytes, so one build serves all dtypes.

constexpr int MAX_AXES = 8;

struct Walk {  // innermost axis first; strides in bytes
  Index axes, unit, length[MAX_AXES], stride[MAX_AXES];
};

template <int Bytes>
INLINE void move(char* target, Index position, const char* source) {
  struct alignas(Bytes) Unit { char bytes[Bytes]; };
  reinterpret_cast<Unit*>(target)[position] = *reinterpret_cast<const Unit*>(source);
}

// Each thread moves walk.unit bytes, to which both arrays are aligned. size is below 2 ** 32.
KERNEL strided_copy(char* target, const char* source, const Walk walk, Index size) {
  const Index position = thread_index();
  if (position >= size) return;
  unsigned rest = position;
#pragma unroll
  for (int axis = 0; axis < MAX_AXES; ++axis) {
    if (axis == walk.axes) break;
    const unsigned length = walk.length[axis];
    source += Index(rest % length) * walk.stride[axis];
    rest /= length;
  }
  switch (walk.unit) {
    case 16: return move<16>(target, position, source);
    case 8: return move<8>(target, position, source);
    case 4: return move<4>(target, position, source);
    case 2: return move<2>(target, position, source);
    default: return move<1>(target, position, source);
  }
}
