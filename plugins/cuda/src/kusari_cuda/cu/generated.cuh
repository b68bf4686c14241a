// What generated kernels are made of. They see their arrays as matrices. A thread has K packs of N
// neighbouring columns, and the y axis of both block and grid shares out the rows.
#include "warp.cuh"

#define POINTWISE(name, formula) \
  [[maybe_unused]] INLINE A formula_##name(A a, A b, A p) { return formula; }
#include "formulas.cuh"

#define EACH_PACK _Pragma("unroll") for (int k = 0; k < K; ++k)
#define EACH_ELEMENT EACH_PACK EACH_LANE(i)

template <class Stored>
INLINE A rounded(A value) { return A(Stored(value)); }

INLINE Index column_of(int k) { return ((Index(blockIdx.x) * K + k) * blockDim.x + threadIdx.x) * N; }

// Reads and writes this thread's packs of one row. Those outside of the matrix are zeros.
template <class Value, class Stored>
INLINE void read_packs(Value (&values)[K][N], const Stored* row, const bool (&inside)[K], bool real) {
  EACH_PACK {
    Pack<Stored, N> raw = {};
    if (real && inside[k]) raw = pack_at<N>(row + column_of(k));
    EACH_LANE(i) values[k][i] = Value(raw[i]);
  }
}

template <class Value, class Stored>
INLINE void write_packs(Stored* row, const Value (&values)[K][N], const bool (&inside)[K], bool real) {
  EACH_PACK {
    Pack<Stored, N> raw;
    EACH_LANE(i) raw[i] = Stored(values[k][i]);
    if (real && inside[k]) pack_at<N>(row + column_of(k)) = raw;
  }
}

// Over the threads that share a row, which are whole warps. All threads of the block call it.
template <class Combine>
INLINE A along_row(A value, Combine combine) {
  value = across_warp(value, combine);
  if (blockDim.x == 32) return value;
  __shared__ A of_warp[32];
  const unsigned warps = blockDim.x / 32, first = threadIdx.y * warps;
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[first + threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[first];
  ROLLED for (unsigned warp = 1; warp < warps; ++warp) value = combine(value, of_warp[first + warp]);
  return value;
}

// Adds up the block's sums of each column. They are the result if no other block has those columns,
// and else go into a row of `partial` (gridDim.y, columns).
template <class Stored>
INLINE void leave_sums(Stored* result, A* partial, const A (&sums)[K][N], Index columns) {
  __shared__ A tile[THREADS * N];
  const unsigned width = blockDim.x * N, own = threadIdx.y * blockDim.x + threadIdx.x;
  EACH_PACK {
    __syncthreads();
    EACH_LANE(i) tile[own * N + i] = sums[k][i];
    __syncthreads();
    ROLLED for (unsigned place = own; place < width; place += blockDim.x * blockDim.y) {
      const Index column = (Index(blockIdx.x) * K + k) * width + place;
      A total = 0;
      for (unsigned row = 0; row < blockDim.y; ++row) total += tile[row * width + place];
      if (column >= columns) break;
      if (gridDim.y == 1) result[column] = Stored(total);
      else partial[blockIdx.y * columns + column] = total;
    }
  }
}

// In a second launch, with blocks of 8 by 32: the sum of the rows of `partial`, in a fixed order.
template <class Stored>
INLINE void finish_sums(Stored* result, const A* partial, Index rows, Index columns) {
  __shared__ A tile[32][8];
  const Index column = thread_index();
  A total = 0;
  if (column < columns) {
#pragma unroll 8
    for (Index row = threadIdx.y; row < rows; row += 32) total += partial[row * columns + column];
  }
  tile[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y || column >= columns) return;
  for (int row = 1; row < 32; ++row) total += tile[row][threadIdx.x];
  result[column] = Stored(total);
}
