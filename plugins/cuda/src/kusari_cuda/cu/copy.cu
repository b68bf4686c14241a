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

// Each thread moves walk.unit bytes, to which both arrays are aligned, from position `from` of the
// walk to position `to` of the target.
INLINE void move_unit(char* target, Index to, const char* source, unsigned from, const Walk& walk) {
#pragma unroll
  for (int axis = 0; axis < MAX_AXES; ++axis) {
    if (axis == walk.axes) break;
    const unsigned length = walk.length[axis];
    source += Index(from % length) * walk.stride[axis];
    from /= length;
  }
  switch (walk.unit) {
    case 16: return move<16>(target, to, source);
    case 8: return move<8>(target, to, source);
    case 4: return move<4>(target, to, source);
    case 2: return move<2>(target, to, source);
    default: return move<1>(target, to, source);
  }
}

// size is below 2 ** 32, here and in the next kernel.
KERNEL strided_copy(char* target, const char* source, const Walk walk, Index size) {
  const Index position = thread_index();
  if (position < size) move_unit(target, position, source, position, walk);
}

constexpr int MAX_PARTS = 32;

struct Parts {
  Index address[MAX_PARTS];
};

// Of `count` arrays of one shape and one set of strides, which take turns to give `run` units, this
// copies gridDim.y, from number `first` on.
KERNEL interleave(char* target, const Parts parts, Index first, Index count, Index run,
                  const Walk walk, Index size) {
  if (thread_index() >= size) return;
  const unsigned position = thread_index(), turn = position / unsigned(run);
  const Index to = (turn * count + first + blockIdx.y) * run + position % unsigned(run);
  move_unit(target, to, reinterpret_cast<const char*>(parts.address[blockIdx.y]), position, walk);
}

constexpr int MAX_WORDS = 64;

struct Words {
  Index at[MAX_WORDS];
};

// Brings numbers to the GPU as a launch's arguments, which the host may change again at once.
KERNEL set_words(Index* target, const Words words) { target[threadIdx.x] = words.at[threadIdx.x]; }
