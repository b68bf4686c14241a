// Sliding windows over channels-last images of three spatial axes; fewer are padded with ones.
// A thread has some channels of one pixel. Gradients gather rather than scatter, so they need no
// atomics and are repeatable. There are fewer than 2 ** 31 threads.

struct Geometry {
  Index threads, channels, lanes, size[3], output[3], ksize[3], stride[3], pad[3], dilate[3];
  INLINE int taps() const { return ksize[0] * ksize[1] * ksize[2]; }
};

struct Pixel {
  Index flat, image, channel;  // flat counts over the whole batch
  int at[3];
};

template <class Body>
INLINE void each_pixel(const Geometry& g, const Index (&extent)[3], Body body) {
  if (thread_index() >= g.threads) return;
  const unsigned thread = thread_index(), packs = unsigned(g.channels) / unsigned(g.lanes);
  unsigned rest = thread / packs;
  Pixel p;
  p.flat = rest;
  p.channel = thread % packs * g.lanes;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    p.at[axis] = rest % unsigned(extent[axis]);
    rest /= unsigned(extent[axis]);
  }
  p.image = rest;
  by_lanes(g.lanes, [&](auto lanes) { body(lanes, p); });
}

// For an output pixel: visit(tap, position in the input or -1 within the padding).
template <class Visit>
INLINE void each_tap(const Geometry& g, const Pixel& p, Visit visit) {
  const auto source = [&](int axis, int k) {
    const int i = p.at[axis] * int(g.stride[axis]) + k * int(g.dilate[axis]) - int(g.pad[axis]);
    return i < int(g.size[axis]) ? i : -1;
  };
  int tap = 0;
  ROLLED for (int kd = 0; kd < int(g.ksize[0]); ++kd)
    ROLLED for (int kh = 0; kh < int(g.ksize[1]); ++kh)
      ROLLED for (int kw = 0; kw < int(g.ksize[2]); ++kw, ++tap) {
        const int d = source(0, kd), h = source(1, kh), w = source(2, kw);
        const Index pixel = ((p.image * g.size[0] + d) * g.size[1] + h) * g.size[2] + w;
        visit(tap, (d | h | w) < 0 ? -1 : pixel * g.channels + p.channel);
      }
}

// Along one axis: visit(output coordinate, tap) for each window that holds coordinate `at`.
template <class Visit>
INLINE void each_cover(const Geometry& g, int axis, int at, Visit visit) {
  const unsigned padded = at + g.pad[axis], stride = g.stride[axis], dilate = g.dilate[axis];
  const unsigned reach = (g.ksize[axis] - 1) * dilate;
  unsigned o = padded > reach ? (padded - reach + stride - 1) / stride : 0;
  ROLLED for (; o < unsigned(g.output[axis]) && o * stride <= padded; ++o) {
    const unsigned offset = padded - o * stride;
    if (dilate == 1) visit(o, offset);
    else if (offset % dilate == 0) visit(o, offset / dilate);
  }
}

// Each input element becomes `scale` times the sum of term(lanes, output pixel, tap, channel).
template <class Term>
INLINE void gather_back(const Geometry& g, T* gx, A scale, Term term) {
  each_pixel(g, g.size, [&](auto lanes, const Pixel& p) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> sum = splat<N>(0);
    each_cover(g, 0, p.at[0], [&](int d, int kd) {
      each_cover(g, 1, p.at[1], [&](int h, int kh) {
        each_cover(g, 2, p.at[2], [&](int w, int kw) {
          const Index pixel = ((p.image * g.output[0] + d) * g.output[1] + h) * g.output[2] + w;
          const int tap = (kd * int(g.ksize[1]) + kh) * int(g.ksize[2]) + kw;
          const Vec<N> v = term(lanes, pixel, tap, p.channel);
          EACH_LANE(i) sum[i] += v[i];
        });
      });
    });
    EACH_LANE(i) sum[i] *= scale;
    store(gx + p.flat * g.channels + p.channel, sum);
  });
}

KERNEL im2col(const Geometry g, T* col, const T* x, double fill) {
  each_pixel(g, g.output, [&](auto lanes, const Pixel& p) {
    constexpr int N = decltype(lanes)::count;
    each_tap(g, p, [&](int tap, Index at) {
      store(col + (p.flat * g.taps() + tap) * g.channels + p.channel,
            at < 0 ? splat<N>(A(fill)) : load<N>(x + at));
    });
  });
}

KERNEL col2im(const Geometry g, T* x, const T* col) {
  gather_back(g, x, 1, [&](auto lanes, Index pixel, int tap, Index c) {
    return load<decltype(lanes)::count>(col + (pixel * g.taps() + tap) * g.channels + c);
  });
}

// Also leaves the tap of each first maximum. There are fewer than 2 ** 16 taps.
KERNEL max_pool(const Geometry g, T* y, unsigned short* winners, const T* x) {
  each_pixel(g, g.output, [&](auto lanes, const Pixel& p) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> best = splat<N>(-infinity());
    Pack<unsigned short, N> winner = {};
    bool first = true;  // the first real element wins even if it is minus infinity
    each_tap(g, p, [&](int tap, Index at) {
      if (at < 0) return;
      const Vec<N> v = load<N>(x + at);
      EACH_LANE(i) {
        if (first || (!(v[i] <= best[i]) && best[i] == best[i])) best[i] = v[i], winner[i] = tap;
      }
      first = false;
    });
    store(y + p.flat * g.channels + p.channel, best);
    pack_at<N>(winners + p.flat * g.channels + p.channel) = winner;
  });
}

KERNEL max_pool_grad(const Geometry g, T* gx, const T* gy, const unsigned short* winners) {
  gather_back(g, gx, 1, [&](auto lanes, Index pixel, int tap, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Pack<unsigned short, N> winner = pack_at<N>(winners + pixel * g.channels + c);
    Vec<N> v = load<N>(gy + pixel * g.channels + c);
    EACH_LANE(i) v[i] = winner[i] == tap ? v[i] : A(0);
    return v;
  });
}

KERNEL average_pool(const Geometry g, T* y, const T* x) {
  each_pixel(g, g.output, [&](auto lanes, const Pixel& p) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> sum = splat<N>(0);
    each_tap(g, p, [&](int, Index at) {
      if (at < 0) return;
      const Vec<N> v = load<N>(x + at);
      EACH_LANE(i) sum[i] += v[i];
    });
    EACH_LANE(i) sum[i] /= g.taps();
    store(y + p.flat * g.channels + p.channel, sum);
  });
}

KERNEL average_pool_grad(const Geometry g, T* gx, const T* gy) {
  gather_back(g, gx, A(1) / g.taps(), [&](auto lanes, Index pixel, int, Index c) {
    return load<decltype(lanes)::count>(gy + pixel * g.channels + c);
  });
}
