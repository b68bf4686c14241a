// Enough of CUDA to run the plugin's kernels on the host, one block after another. A block's
// threads are fibers that take turns from one barrier to the next. This checks arithmetic and
// indexing, but says nothing of races or of speed.

#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)

struct Dim {
  unsigned x, y;
};
static Dim gridDim, blockDim, blockIdx, threadIdx;

namespace emulator {

constexpr size_t STACK = 1 << 15, MOST_THREADS = 1024;
static jmp_buf scheduler, fibers[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static bool started[MOST_THREADS], finished[MOST_THREADS], has_barriers;
static std::function<void()> body;

inline unsigned own() { return threadIdx.y * blockDim.x + threadIdx.x; }

// Contexts only start the fibers. Switching them would cost a system call each time.
inline void pause() {
  if (!_setjmp(fibers[own()])) _longjmp(scheduler, 1);
}

inline void resume(unsigned t) {
  if (_setjmp(scheduler)) return;
  if (std::exchange(started[t], true)) _longjmp(fibers[t], 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[t], 0, STACK};
  makecontext(&context, [] { for (;; pause()) body(), finished[own()] = true; }, 0);
  setcontext(&context);
}

inline void run_block() {
  std::memset(finished, 0, sizeof finished);
  for (bool running = true; std::exchange(running, false);)
    for (unsigned t = 0; t < blockDim.x * blockDim.y; ++t) {
      threadIdx = {t % blockDim.x, t / blockDim.x};
      if (!has_barriers) body();
      else if (!finished[t]) resume(t), running = true;
    }
}

struct Argument {
  const void* bytes;
  size_t size, is_real;
};

// Returns the number of the first argument that does not suit its parameter, counting from 1.
template <class... P, size_t... I>
int launch(void (*kernel)(P...), const Dim* dims, const Argument* args, size_t count,
           std::index_sequence<I...>) {
  if (count != sizeof...(P)) return count + 1;
  const bool suits[] = {args[I].size == sizeof(P) && args[I].is_real == std::is_floating_point_v<P>...};
  for (size_t i = 0; i < count; ++i)
    if (!suits[i]) return i + 1;
  body = [=] { kernel(*static_cast<const P*>(args[I].bytes)...); };
  gridDim = dims[0], blockDim = dims[1];
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block();
  return 0;
}

template <class... P>
auto positions(void (*)(P...)) {
  return std::index_sequence_for<P...>();
}

}  // namespace emulator

#define LAUNCHER(kernel, barriers)                                                              \
  extern "C" int launch_##kernel(const Dim* dims, const emulator::Argument* args, size_t count) { \
    emulator::has_barriers = barriers;                                                          \
    return emulator::launch(kernel, dims, args, count, emulator::positions(kernel));            \
  }

inline void __syncthreads() { emulator::pause(); }

template <class V>
V __shfl_xor_sync(unsigned, V value, int distance) {
  static V offered[emulator::MOST_THREADS];
  offered[emulator::own()] = value;
  __syncthreads();
  value = offered[emulator::own() ^ distance];
  __syncthreads();
  return value;
}

template <class V>
void atomicAdd(V* target, V value) {
  *target += value;
}

inline unsigned atomicInc(unsigned* target, unsigned most) {
  return std::exchange(*target, *target < most ? *target + 1 : 0);
}

inline void __syncwarp() { emulator::pause(); }
inline void __threadfence() {}

inline float __int_as_float(int bits) {
  float value;
  std::memcpy(&value, &bits, 4);
  return value;
}

inline int __float_as_int(float value) {
  int bits;
  std::memcpy(&bits, &value, 4);
  return bits;
}
