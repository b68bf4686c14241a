// Shared by every module. A module is compiled once for each dtype, which KUSARI_DTYPE names.
//
// Every kernel parameter has 64 bits (a pointer, an Index or a double) or is a struct of Indexes,
// because that is how Python's None, int and float arrive. Arrays are dense and 16-byte aligned
// unless a kernel says otherwise. No header is included, which keeps compilation short.

typedef long long Index;
typedef float float32;
typedef double float64;

#ifdef __CUDACC__
struct float16 {
  unsigned short bits;
  float16() = default;
  __device__ explicit float16(float v) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(v)); }
  __device__ explicit operator float() const {
    float v;
    asm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(bits));
    return v;
  }
  __device__ explicit operator double() const { return float(*this); }
};
#else
typedef _Float16 float16;
#endif

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  __device__ explicit bfloat16(float v) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(v));
#else
    const unsigned word = __float_as_int(v);
    bits = v != v ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  __device__ explicit operator float() const { return __int_as_float(unsigned(bits) << 16); }
  __device__ explicit operator double() const { return float(*this); }
};

template <class Stored> struct Accumulator { typedef float type; };
template <> struct Accumulator<double> { typedef double type; };

// T is what arrays hold, and A is what arithmetic is done in.
typedef KUSARI_DTYPE T;
typedef Accumulator<T>::type A;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define ROLLED _Pragma("unroll 1")  // for short loops, where unrolling only slows the compiler
#define EACH_LANE(i) _Pragma("unroll") for (int i = 0; i < N; ++i)

[[maybe_unused]] constexpr int LANES = 16 / sizeof(T);  // elements in the widest load

template <class E, int N>
struct alignas(sizeof(E) * N < 16 ? sizeof(E) * N : 16) Pack {
  E at[N];
  INLINE E& operator[](int i) { return at[i]; }
  INLINE const E& operator[](int i) const { return at[i]; }
};

template <int N>
using Vec = Pack<A, N>;

template <int N, class E>
INLINE Pack<E, N>& pack_at(const E* p) {
  return *reinterpret_cast<Pack<E, N>*>(const_cast<E*>(p));
}

template <int N, class E>
INLINE Vec<N> load(const E* p) {
  const Pack<E, N> raw = pack_at<N>(p);
  Vec<N> v;
  EACH_LANE(i) v[i] = A(raw[i]);
  return v;
}

template <int N, class E>
INLINE void store(E* p, const Vec<N>& v) {
  Pack<E, N> raw;
  EACH_LANE(i) raw[i] = E(v[i]);
  pack_at<N>(p) = raw;
}

template <int N>
INLINE Vec<N> splat(A value) {
  Vec<N> v;
  EACH_LANE(i) v[i] = value;
  return v;
}

template <int Count>
struct Lanes {
  static constexpr int count = Count;
};

// Calls `body(Lanes<N>())`, where N, the elements that a thread moves at a time, is LANES or 1.
template <class Body>
INLINE void by_lanes(Index lanes, Body body) {
  if (lanes > 1) body(Lanes<LANES>{});
  else body(Lanes<1>{});
}

INLINE Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

INLINE A infinity() { return A(__int_as_float(0x7f800000)); }
INLINE A logistic(A x) { return A(1) / (A(1) + exp(-x)); }
INLINE A larger(A a, A b) { return a > b || a != a ? a : b; }  // keeps NaN, as NumPy does

// A number that changes from launch to launch. In a graph, whose arguments are fixed, it is read
// from memory, and `live` is not null.
template <class Number>
INLINE Number current(const Number* live, int position, Number given) {
  return live ? live[position] : given;
}
