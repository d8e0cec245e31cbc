// Enough of CUDA for a C++ compiler to build kernels for the CPU.
//
// A block's threads run one at a time from barrier to barrier. The order of threads and of blocks changes, so that a missing
// barrier shows. Loads and stores through intrinsics are checked for alignment, and against the live allocations.
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct dim3 { unsigned x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host {
enum Fault { NONE, MISALIGNED, OUTSIDE, DIVERGENT_BARRIER };
constexpr unsigned MAX_THREADS = 1024, STACK = (1 << 16) + 320;  // not a power of two, at which all stacks would share cache sets
using JumpBuffer = void* [5];
static JumpBuffer scheduler, threads[MAX_THREADS];
alignas(64) static char stacks[MAX_THREADS][STACK];
static bool finished[MAX_THREADS];
static dim3 thread_indices[MAX_THREADS];
static unsigned current, ready, launches;
static void (*body)(void**);
static void** arguments;
static const unsigned long* bounds;  // the start and the end of each allocation, in order
static long allocations, recent[2];
static Fault fault;

__attribute__((noinline)) static bool check_access(const void* pointer, unsigned long size) {
  unsigned long at = (unsigned long)pointer;
  if (at & (size - 1)) return fault = MISALIGNED, false;
  for (long index : recent) if (bounds[2 * index] <= at && at + size <= bounds[2 * index + 1]) return true;
  long low = 0;
  for (long high = allocations; high - low > 1;) (bounds[(low + high) / 2 * 2] <= at ? low : high) = (low + high) / 2;
  recent[1] = recent[0], recent[0] = low;
  return (bounds[2 * low] <= at && at + size <= bounds[2 * low + 1]) || (fault = OUTSIDE, false);
}

// swapcontext makes a system call for the signal mask, so ucontext only starts a thread on its stack.
__attribute__((noipa)) static void jump_to(JumpBuffer target) { __builtin_longjmp(target, 1); }
__attribute__((noipa)) static void switch_thread(JumpBuffer source, JumpBuffer target) { if (!__builtin_setjmp(source)) jump_to(target); }
static void yield_to_scheduler() { switch_thread(threads[current], scheduler); }

static void run_thread() {
  for (;; body(arguments), finished[current] = true) yield_to_scheduler();
}

// Runs the thread `current` as far as its first yield.
__attribute__((noipa)) static void start_thread() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[current], context.uc_stack.ss_size = STACK;
  makecontext(&context, run_thread, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static void run_block(unsigned count, unsigned round) {
  for (unsigned i = 0; i < count; i++) finished[i] = false;
  for (unsigned done = 0; done < count; round++) {
    for (unsigned i = 0; i < count; i++) {
      current = round % 3 ? i : count - 1 - i;
      if (finished[current]) continue;
      threadIdx = thread_indices[current];
      switch_thread(scheduler, threads[current]);
      done += finished[current];
    }
    if (done && done < count) fault = DIVERGENT_BARRIER;
  }
}

extern "C" int launch(void (*kernel)(void**), void** values, const dim3* sizes, const unsigned long* live, long count) {
  body = kernel, arguments = values, gridDim = sizes[0], blockDim = sizes[1];
  bounds = live, allocations = count, recent[0] = recent[1] = 0, fault = NONE, launches++;
  unsigned thread_count = blockDim.x * blockDim.y * blockDim.z, blocks = gridDim.x * gridDim.y * gridDim.z;
  for (; ready < thread_count; ready++) current = ready, start_thread();
  for (unsigned i = 0; i < thread_count; i++) thread_indices[i] = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
  for (unsigned i = 0; i < blocks; i++) {
    unsigned block = launches % 2 ? i : blocks - 1 - i;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block(thread_count, launches + i);
  }
  return fault;
}

template <unsigned long...> struct Indices {};
template <class... Types, unsigned long... Index>
void call(void (*kernel)(Types...), void** values, Indices<Index...>) { kernel(*(Types*)values[Index]...); }
template <class... Types>
void call(void (*kernel)(Types...), void** values) { call(kernel, values, Indices<__integer_pack(sizeof...(Types))...>()); }

template <class... Types>
int get_argument_sizes(void (*)(Types...), int* sizes) { return ((*sizes++ = sizeof(Types)), ..., sizeof...(Types)); }
}  // namespace host

static void __syncthreads() { host::yield_to_scheduler(); }

template <class T> T __ldg(const T* source) { return host::check_access(source, sizeof(T)) ? *source : T{}; }
template <class T> T __ldcg(const T* source) { return __ldg(source); }
template <class T> void __stcg(T* target, T value) { if (host::check_access(target, sizeof(T))) *target = value; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline void* __cvta_global_to_generic(unsigned long address) { return (void*)address; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
#define fmaf __builtin_fmaf
#define sqrtf __builtin_sqrtf
template <class T> T sqrt(T value) { return __builtin_sqrt(value); }

// cvt.rna.tf32.f32: to 10 bits of mantissa, with halves away from zero.
inline unsigned to_tf32(float value) { return value == value ? (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fff : 0x7fffe000; }

// mma.m16n8k8 for TF32, with each thread's share of the three matrices as in CUTLASS's traits for that instruction.
__attribute__((noinline, unused)) static void mma(
    float& c0, float& c1, float& c2, float& c3, const unsigned (&a)[4], const unsigned (&b)[2]) {
  static float left[host::MAX_THREADS / 32][16][8], right[host::MAX_THREADS / 32][8][8];
  unsigned warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (int i = 0; i < 4; i++) left[warp][group + i % 2 * 8][member + i / 2 * 4] = __builtin_bit_cast(float, a[i]);
  for (int i = 0; i < 2; i++) right[warp][member + 4 * i][group] = __builtin_bit_cast(float, b[i]);
  __syncthreads();
  float* results[] = {&c0, &c1, &c2, &c3};
  for (int i = 0; i < 4; i++) {
    for (int k = 0; k < 8; k++) *results[i] += left[warp][group + i / 2 * 8][k] * right[warp][k][2 * member + i % 2];
  }
  __syncthreads();
}
