// Helpers that all kernels share. Tensors are channels-last, and a thread processes four adjacent channels.
// kernels.py declares the constants in capitals, and arguments.py each kernel's `Arguments`.

#define DEVICE_INLINE __device__ __forceinline__
#define UNROLL(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

typedef const long long* AddressTable;  // the base address of each buffer, divided by sizeof(float)

DEVICE_INLINE bool is_present(const BufferOffset& operand) { return operand.buffer >= 0; }

DEVICE_INLINE float* get_address(AddressTable table, const BufferOffset& operand) {
  long long base = is_present(operand) ? __ldg(table + operand.buffer) : 0;
  return (float*)__cvta_global_to_generic(4 * (base + operand.offset));
}

DEVICE_INLINE int divide(int n, const Divisor& divisor) {
  return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

DEVICE_INLINE int divide_up(int count, int divisor) { return (count - 1) / divisor + 1; }

// A float4 whose elements can be indexed.
struct alignas(16) Vec4 {
  float at[4];
};

DEVICE_INLINE Vec4 broadcast(float value) { return {{value, value, value, value}}; }

DEVICE_INLINE Vec4 to_vec4(float4 v) { return {{v.x, v.y, v.z, v.w}}; }

DEVICE_INLINE Vec4 load_aligned(const float* source) { return to_vec4(__ldg((const float4*)source)); }

DEVICE_INLINE bool can_vectorize(const float* address, int count) {
  return count >= 4 && (unsigned long long)address % 16 == 0;
}

// Load min(count, 4) elements, and zeros after them. Memory that this launch also writes needs IS_WRITTEN.
template <bool IS_WRITTEN = false>
DEVICE_INLINE Vec4 load(const float* source, int count) {
  if (can_vectorize(source, count)) return IS_WRITTEN ? to_vec4(__ldcg((const float4*)source)) : load_aligned(source);
  Vec4 values = broadcast(0);
  UNROLL(i, 4)
    if (i < count) values.at[i] = IS_WRITTEN ? __ldcg(source + i) : __ldg(source + i);
  return values;
}

DEVICE_INLINE void store(float* target, int count, const Vec4& values) {
  if (can_vectorize(target, count)) {
    __stcg((float4*)target, make_float4(values.at[0], values.at[1], values.at[2], values.at[3]));
  } else {
    UNROLL(i, 4)
      if (i < count) __stcg(target + i, values.at[i]);
  }
}

DEVICE_INLINE void add(Vec4& total, const Vec4& values) {
  UNROLL(i, 4) total.at[i] += values.at[i];
}

struct DoubleVec4 {
  double at[4];
};

DEVICE_INLINE void add(DoubleVec4& total, const DoubleVec4& values) {
  UNROLL(i, 4) total.at[i] += values.at[i];
}

// A sum whose rounding error does not grow with its length. Short sums use no float64, which is slow on most cards.
struct Accumulator {
  static constexpr int MAX_PARTIAL_TERMS = 64;
  Vec4 partial = {};
  DoubleVec4 total = {};
  int term_count = 0;

  DEVICE_INLINE void add_product(const Vec4& values, const Vec4& weights) {
    UNROLL(i, 4) partial.at[i] = fmaf(values.at[i], weights.at[i], partial.at[i]);
    if (++term_count % MAX_PARTIAL_TERMS) return;
    UNROLL(i, 4) total.at[i] += partial.at[i], partial.at[i] = 0;
  }
  DEVICE_INLINE void add(const Vec4& values) { add_product(values, broadcast(1)); }
  DEVICE_INLINE Vec4 get() const {
    Vec4 result = partial;
    if (term_count >= MAX_PARTIAL_TERMS)
      UNROLL(i, 4) result.at[i] = total.at[i] + partial.at[i];
    return result;
  }
};

// Call `consume` on `row_count` vectors that are `stride` apart. Four loads are in flight before the first is used.
template <class Consumer>
DEVICE_INLINE void for_each_row(const float* source, long long stride, int row_count, int count, Consumer consume) {
#pragma unroll 1
  for (; row_count > 0; row_count -= 4, source += 4 * stride) {
    Vec4 values[4];
    UNROLL(i, 4) values[i] = load(source + i * stride, i < row_count ? count : 0);
    UNROLL(i, 4)
      if (i < row_count) consume(values[i]);
  }
}

DEVICE_INLINE Vec4 sum_rows(const float* source, long long stride, int row_count, int count) {
  Accumulator sum;
  for_each_row(source, stride, row_count, count, [&](const Vec4& values) { sum.add(values); });
  return sum.get();
}

// A row of the result, as a sample and a position in it.
struct Pixel {
  int sample, y, x;
};

template <class Arguments>
DEVICE_INLINE Pixel get_pixel(const Arguments& args, int row) {
  int line = divide(row, args.out_width), sample = divide(line, args.out_height);
  return {sample, line - sample * args.out_height.value, row - line * args.out_width.value};
}

template <class Arguments>
DEVICE_INLINE bool is_inside(const Arguments& args, int y, int x) {
  return ((unsigned)y < args.height) & ((unsigned)x < args.width);
}

// The fused operation's coefficients for four channels: z = (x - mean) * scale + bias, then its activation.
struct Coefficients {
  Vec4 mean, scale, bias, slope;
};

template <bool IS_ALIGNED = false, class Arguments>
DEVICE_INLINE Coefficients load_coefficients(const Arguments& args, const float* coefficient_rows, int count) {
  auto load_row = [&](int row) {
    const float* source = coefficient_rows + row * args.coefficient_pitch;
    return IS_ALIGNED ? load_aligned(source) : load(source, count);
  };
  return {load_row(MEAN_ROW), load_row(SCALE_ROW), load_row(BIAS_ROW),
          args.activation == ACTIVATION_LEAKY_RELU ? load_row(SLOPE_ROW) : broadcast(0)};
}

// Load one channel's coefficients into element `i`, for channels that are not adjacent.
template <class Arguments>
DEVICE_INLINE void load_channel(Coefficients& coefficients, int i, const Arguments& args,
                                const float* coefficient_rows) {
  coefficients.mean.at[i] = __ldg(coefficient_rows + MEAN_ROW * args.coefficient_pitch);
  coefficients.scale.at[i] = __ldg(coefficient_rows + SCALE_ROW * args.coefficient_pitch);
  coefficients.bias.at[i] = __ldg(coefficient_rows + BIAS_ROW * args.coefficient_pitch);
  coefficients.slope.at[i] =
      args.activation == ACTIVATION_LEAKY_RELU ? __ldg(coefficient_rows + SLOPE_ROW * args.coefficient_pitch) : 0;
}

// These comparisons propagate NaN. A `clip_max` of NaN clips nothing.
DEVICE_INLINE float apply_leaky_relu(float z, float slope, float clip_max) {
  float y = z < 0 ? (slope == 0 ? 0 : z * slope) : z;
  return clip_max < y ? clip_max : y;
}

template <class Arguments>
DEVICE_INLINE Vec4 apply_fused_op(const Arguments& args, const Coefficients& c, const Vec4& x) {
  Vec4 z;
  UNROLL(i, 4) z.at[i] = fmaf(x.at[i] - c.mean.at[i], c.scale.at[i], c.bias.at[i]);
  if (args.activation == ACTIVATION_RELU) {
    UNROLL(i, 4) z.at[i] = z.at[i] < 0 ? 0 : z.at[i];
  } else if (args.activation == ACTIVATION_LEAKY_RELU) {
    UNROLL(i, 4) z.at[i] = apply_leaky_relu(z.at[i], c.slope.at[i], args.clip_max);
  }
  return z;
}

// In backward, the fused operation applies to the output, as a gradient. Knowing that at compile time saves registers.
#if IS_WEIGHT_GRADIENT
#define IS_BACKWARD false
#elif !defined(IS_BACKWARD)
#define IS_BACKWARD is_present(args.forward_input)
#endif

template <class Arguments>
DEVICE_INLINE bool has_fused_input(const Arguments& args) {
  return is_present(args.coefficients) && !IS_BACKWARD;
}

// A block's threads as a grid. Threads with the same `lane` hold the same columns. `rank_count` is a power of two.
struct ThreadGrid {
  int lane, lane_count, rank, rank_count;

  // Return the sum over the ranks, to rank 0. Every thread must call it. `shared` has an element for each thread.
  template <class Vector>
  DEVICE_INLINE Vector reduce(Vector* shared, Vector value) const {
    for (int active_count = rank_count; active_count > 1;) {
      int next_count = active_count > 16 ? 16 : 1;
      __syncthreads();
      if (rank < active_count) shared[rank * lane_count + lane] = value;
      __syncthreads();
      if (rank < next_count) {
        for (int other = rank + next_count; other < active_count; other += next_count) {
          add(value, shared[other * lane_count + lane]);
        }
      }
      active_count = next_count;
    }
    return value;
  }
};

// Stores four columns of results in dst: scaled and with the bias or, in backward, as the gradient before the fused
// operation.
struct Epilogue {
  float* dst;
  const float* forward_input;
  int column, count;
  Vec4 bias, sums[PARTIAL_SUM_ROW_COUNT];  // of gradient * (x - mean), of the gradient, and for the slope
  Coefficients coefficients;

  struct Operands {
    Vec4 dst, forward_input;
  };

  template <class Arguments>
  DEVICE_INLINE Epilogue(AddressTable table, const Arguments& args, int column, int count)
      : column(column), count(count) {
    dst = get_address(table, args.dst) + column;
    forward_input = get_address(table, args.forward_input) + column;
    bias =
        is_present(args.bias) && !IS_BACKWARD ? load(get_address(table, args.bias) + column, count) : broadcast(-0.0f);
    coefficients =
        IS_BACKWARD ? load_coefficients(args, get_address(table, args.coefficients) + column, count) : Coefficients{};
    UNROLL(i, PARTIAL_SUM_ROW_COUNT) sums[i] = broadcast(0);
  }

  // Separate from `store_row`, so that the loads for several rows can be in flight together.
  template <class Arguments>
  DEVICE_INLINE Operands load_row(const Arguments& args, long long row) const {
    return {args.accumulate ? load<true>(dst + row * args.dst_pitch, count) : broadcast(-0.0f),
            IS_BACKWARD ? load(forward_input + row * args.forward_input_pitch, count) : broadcast(0)};
  }

  template <class Arguments>
  DEVICE_INLINE void store_row(const Arguments& args, long long row, Vec4 values, const Operands& operands) {
    if (IS_BACKWARD) {
      UNROLL(i, 4) values.at[i] = backpropagate(args, i, values.at[i] * args.factor, operands.forward_input.at[i]);
    } else {
      UNROLL(i, 4) values.at[i] = fmaf(values.at[i], args.factor, bias.at[i]);
    }
    add(values, operands.dst);
    store(dst + row * args.dst_pitch, count, values);
  }

  template <class Arguments>
  DEVICE_INLINE float backpropagate(const Arguments& args, int i, float dy, float x) {
    const Coefficients& c = coefficients;
    float centred = x - c.mean.at[i], z = fmaf(centred, c.scale.at[i], c.bias.at[i]);
    if (args.activation == ACTIVATION_LEAKY_RELU) {
      sums[2].at[i] = fmaf(dy, 0 < z ? 0 : z, sums[2].at[i]);
      if (apply_leaky_relu(z, c.slope.at[i], args.clip_max) == args.clip_max) dy = 0;
    }
    if (args.activation && !(0 < z)) dy *= c.slope.at[i];
    sums[0].at[i] = fmaf(dy, centred, sums[0].at[i]);
    sums[1].at[i] += dy;
    return dy * c.scale.at[i];
  }

  // Each block of rows stores its own sums, so that no result depends on the order in which blocks run.
  template <class Arguments>
  DEVICE_INLINE void store_sums(AddressTable table, const Arguments& args, long long block, Vec4* shared,
                                const ThreadGrid& grid) {
    if (!IS_BACKWARD) return;
    float* target =
        get_address(table, args.partial_sums) + block * PARTIAL_SUM_ROW_COUNT * args.coefficient_pitch + column;
    UNROLL(i, PARTIAL_SUM_ROW_COUNT) {
      Vec4 total = i < 2 || args.activation == ACTIVATION_LEAKY_RELU ? grid.reduce(shared, sums[i]) : broadcast(0);
      if (grid.rank == 0) store(target + i * args.coefficient_pitch, count, total);
    }
  }
};

// A thread's rows and columns, in a block that has `args.lane_count` threads across and takes `args.block_rows` rows.
struct ThreadRange : ThreadGrid {
  int column, count, row_block;
  long long first_row, stop_row;

  template <class Arguments>
  DEVICE_INLINE ThreadRange(const Arguments& args, unsigned block) {
    int column_block_count = divide_up(args.columns, 4 * args.lane_count);
    lane_count = args.lane_count, lane = threadIdx.x % lane_count;
    rank_count = THREADS / lane_count, rank = threadIdx.x / lane_count;
    row_block = block / column_block_count;
    column = 4 * (block % column_block_count * lane_count + lane), count = args.columns - column;
    first_row = (long long)row_block * args.block_rows + rank;
    stop_row = count > 0 ? min((long long)args.rows, (row_block + 1LL) * args.block_rows) : 0;
  }
  DEVICE_INLINE int get_row_count() const {
    return first_row < stop_row ? divide_up(stop_row - first_row, rank_count) : 0;
  }
};
