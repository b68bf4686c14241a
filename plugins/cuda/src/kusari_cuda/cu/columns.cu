// Kernels that work down the columns of a matrix: channels-last batch normalization, and the
// gradients of per-column vectors. threadIdx.x picks the columns, and the y axis of both block and
// grid shares out the rows. Each kernel starts at the end where the one before it in a residual
// network stops, because that part is still in the cache.

constexpr int BLOCK = 256;

struct Matrix {
  Index rows, columns, lanes;
};

// A per-channel vector of T or, if `wide`, of A. It need not be aligned.
INLINE A read(const void* vector, Index wide, Index c) {
  return wide ? static_cast<const A*>(vector)[c] : A(static_cast<const T*>(vector)[c]);
}

INLINE void write(void* vector, Index wide, Index c, A value) {
  if (wide) static_cast<A*>(vector)[c] = value;
  else static_cast<T*>(vector)[c] = T(value);
}

// The sum over threadIdx.y, for the threads where that is 0.
template <int N>
INLINE Vec<N> down_block(Vec<N> value) {
  __shared__ Vec<N> tile[BLOCK];
  const int own = threadIdx.y * blockDim.x + threadIdx.x;
  __syncthreads();
  tile[own] = value;
  ROLLED for (unsigned distance = blockDim.y / 2; distance; distance /= 2) {
    __syncthreads();
    if (threadIdx.y < distance) {
      EACH_LANE(i) value[i] += tile[own + distance * blockDim.x][i];
      tile[own] = value;
    }
  }
  return value;
}

// How many blocks of each strip of columns have finished. Launches take the slots in turn, so that
// those on different streams keep apart, and each leaves its slot at zero. Graphs, which run one at
// a time, have the last slot.
constexpr int SLOTS = 1024, MAX_SHARED_STRIPS = 512;
__device__ unsigned arrivals[SLOTS][MAX_SHARED_STRIPS];

// Whether the strip's other blocks have all been here. If so, what they wrote can be read.
INLINE bool arrives_last(Index slot) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0 && threadIdx.y == 0)
    last = atomicInc(&arrivals[slot][blockIdx.x], gridDim.y - 1) == gridDim.y - 1;
  __syncthreads();
  __threadfence();
  return last;
}

#define SUMMING const Matrix m, A *partial, Index slot

// Two sums down each column, in a fixed order: each block leaves its own in `partial`
// (gridDim.y, 2, columns), and the last one adds those up. `prepare(lanes, column)` returns
// `add(row, position, first, second)`, which adds a row's terms. `finish(column, first, second)`
// gets the totals.
template <class Prepare, class Finish>
INLINE void sum_down(SUMMING, Prepare prepare, Finish finish) {
  by_lanes(m.lanes, [&](auto lanes) {
    constexpr int N = decltype(lanes)::count;
    const Index c = thread_index() * N;
    const bool active = c < m.columns, leads = active && threadIdx.y == 0;
    Vec<N> first = splat<N>(0), second = splat<N>(0);
    if (active) {
      const auto add = prepare(lanes, c);
#pragma unroll 4
      for (Index r = blockIdx.y * blockDim.y + threadIdx.y; r < m.rows; r += gridDim.y * blockDim.y)
        add(r, r * m.columns + c, first, second);
    }
    first = down_block(first), second = down_block(second);
    if (gridDim.y > 1) {
      if (leads) {
        store(partial + 2 * blockIdx.y * m.columns + c, first);
        store(partial + (2 * blockIdx.y + 1) * m.columns + c, second);
      }
      if (!arrives_last(slot)) return;
      first = second = splat<N>(0);
#pragma unroll 4
      for (Index s = threadIdx.y; active && s < gridDim.y; s += blockDim.y) {
        const Vec<N> a = load<N>(partial + 2 * s * m.columns + c);
        const Vec<N> b = load<N>(partial + (2 * s + 1) * m.columns + c);
        EACH_LANE(i) first[i] += a[i], second[i] += b[i];
      }
      first = down_block(first), second = down_block(second);
    }
    if (leads) {
      EACH_LANE(i) finish(c + i, first[i], second[i]);
    }
  });
}

// `prepare(lanes, column)` returns `update(position)`.
template <class Prepare>
INLINE void each_element(const Matrix& m, bool upward, Prepare prepare) {
  by_lanes(m.lanes, [&](auto lanes) {
    const Index c = thread_index() * decltype(lanes)::count;
    if (c >= m.columns) return;
    const auto update = prepare(lanes, c);
#pragma unroll 2
    for (Index r = blockIdx.y * blockDim.y + threadIdx.y; r < m.rows; r += gridDim.y * blockDim.y)
      update((upward ? m.rows - 1 - r : r) * m.columns + c);
  });
}

KERNEL column_sums(SUMMING, const T* x, T* y) {
  const auto prepare = [&](auto lanes, Index) {
    constexpr int N = decltype(lanes)::count;
    return [=](Index, Index at, Vec<N>& sum, Vec<N>&) {
      const Vec<N> v = load<N>(x + at);
      EACH_LANE(i) sum[i] += v[i];
    };
  };
  sum_down(m, partial, slot, prepare, [&](Index c, A sum, A) { y[c] = T(sum); });
}

KERNEL add_bias(const Matrix m, T* y, const T* bias) {
  each_element(m, true, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> b = load<N>(bias + c);
    return [=](Index at) {
      Vec<N> v = load<N>(y + at);
      EACH_LANE(i) v[i] += b[i];
      store(y + at, v);
    };
  });
}

// The gradients of layer normalization's gamma and beta.
KERNEL layer_norm_sums(SUMMING, const T* x, const T* gy, const A* saved, T* ggamma, T* gbeta) {
  const auto prepare = [&](auto lanes, Index) {
    constexpr int N = decltype(lanes)::count;
    return [=](Index r, Index at, Vec<N>& scaled, Vec<N>& plain) {
      const Vec<N> v = load<N>(x + at), g = load<N>(gy + at);
      const Vec<2> moments = load<2>(saved + 2 * r);
      EACH_LANE(i) scaled[i] += g[i] * (v[i] - moments[0]) * moments[1], plain[i] += g[i];
    };
  };
  sum_down(m, partial, slot, prepare,
           [&](Index c, A scaled, A plain) { ggamma[c] = T(scaled), gbeta[c] = T(plain); });
}

// Moments about a pivot near the mean, so that the variance does not cancel. The pivot comes from
// rows far apart, because the first alone is an image's corner and can be untypical.
INLINE A pivot(const T* x, const Matrix& m, Index c) {
  A sum = 0;
  for (int part = 1; part < 8; part += 2) sum += A(x[m.rows * part / 8 * m.columns + c]);
  return sum / 4;
}

// `saved` (2, columns) gets the mean and the inverse deviation.
KERNEL batch_norm_moments(SUMMING, const T* x, A* saved, void* running_mean, void* running_var,
                          Index wide, double eps, double decay) {
  const auto prepare = [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> origin;
    EACH_LANE(i) origin[i] = pivot(x, m, c + i);
    return [=](Index r, Index, Vec<N>& sum, Vec<N>& squares) {
      const Vec<N> v = load<N>(x + (m.rows - 1 - r) * m.columns + c);
      EACH_LANE(i) sum[i] += v[i] - origin[i], squares[i] += (v[i] - origin[i]) * (v[i] - origin[i]);
    };
  };
  sum_down(m, partial, slot, prepare, [&](Index c, A sum, A squares) {
    const A shift = sum / m.rows, mean = pivot(x, m, c) + shift;
    const A var = larger(squares / m.rows - shift * shift, 0);
    saved[c] = mean;
    saved[m.columns + c] = 1 / sqrt(var + A(eps));
    if (!running_mean) return;
    const A unbiased = m.rows > 1 ? var * m.rows / (m.rows - 1) : var;
    write(running_mean, wide, c, A(decay) * read(running_mean, wide, c) + A(1 - decay) * mean);
    write(running_var, wide, c, A(decay) * read(running_var, wide, c) + A(1 - decay) * unbiased);
  });
}

// Uses `saved` if it is not null, and else the fixed mean and var.
KERNEL batch_norm(const Matrix m, T* __restrict__ y, const T* __restrict__ x, const void* gamma,
                  const void* beta, const A* saved, const void* mean, const void* var, Index wide,
                  double eps) {
  each_element(m, false, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> centre, scale, shift;
    EACH_LANE(i) {
      centre[i] = saved ? saved[c + i] : read(mean, wide, c + i);
      scale[i] = saved ? saved[m.columns + c + i] : 1 / sqrt(read(var, wide, c + i) + A(eps));
      scale[i] *= read(gamma, wide, c + i);
      shift[i] = read(beta, wide, c + i);
    }
    return [=](Index at) {
      Vec<N> v = load<N>(x + at);
      EACH_LANE(i) v[i] = (v[i] - centre[i]) * scale[i] + shift[i];
      store(y + at, v);
    };
  });
}

// `sums` (2, columns) gets the gradients of gamma and beta too, without rounding them to T.
KERNEL batch_norm_grad_sums(SUMMING, const T* x, const T* gy, const A* saved, void* ggamma,
                            void* gbeta, Index wide, A* sums) {
  const auto prepare = [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> mean = load<N>(saved + c);
    return [=](Index, Index at, Vec<N>& scaled, Vec<N>& plain) {
      const Vec<N> v = load<N>(x + at), g = load<N>(gy + at);
      EACH_LANE(i) scaled[i] += g[i] * (v[i] - mean[i]), plain[i] += g[i];
    };
  };
  sum_down(m, partial, slot, prepare, [&](Index c, A scaled, A plain) {
    write(ggamma, wide, c, sums[c] = scaled * saved[m.columns + c]);
    write(gbeta, wide, c, sums[m.columns + c] = plain);
  });
}

KERNEL batch_norm_grad(const Matrix m, T* __restrict__ gx, const T* __restrict__ x,
                       const T* __restrict__ gy, const void* gamma, Index wide, const A* saved,
                       const A* sums) {
  each_element(m, true, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> mean = load<N>(saved + c);
    Vec<N> scale = load<N>(saved + m.columns + c);
    Vec<N> slope = load<N>(sums + c), level = load<N>(sums + m.columns + c);
    EACH_LANE(i) {
      slope[i] *= scale[i] / m.rows;
      level[i] /= m.rows;
      scale[i] *= read(gamma, wide, c + i);
    }
    return [=](Index at) {
      const Vec<N> v = load<N>(x + at);
      Vec<N> g = load<N>(gy + at);
      EACH_LANE(i) g[i] = (g[i] - level[i] - (v[i] - mean[i]) * slope[i]) * scale[i];
      store(gx + at, g);
    };
  });
}
