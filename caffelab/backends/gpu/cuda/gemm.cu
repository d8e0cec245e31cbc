// Convolution and its weight gradient as implicit GEMMs: the column matrix exists only a tile at a time.
//
// A block computes TILE_ROWS x TILE_COLUMNS of the product, and each thread THREAD_ROWS x THREAD_COLUMNS of that in
// registers. While it multiplies STAGE_DEPTH terms from shared memory, the next are loading from global memory.

static_assert(TILE_ROWS * TILE_COLUMNS == GEMM_THREADS * THREAD_ROWS * THREAD_COLUMNS, "threads must cover the tile");
static_assert(STAGE_DEPTH == 16, "get_line assumes it");
constexpr int ROW_VECTORS = THREAD_ROWS / 4, COLUMN_VECTORS = THREAD_COLUMNS / 4;
constexpr int LEFT_LOADS = TILE_ROWS * STAGE_DEPTH / 4 / GEMM_THREADS;
constexpr int RIGHT_LOADS = (TILE_COLUMNS * STAGE_DEPTH / 4 - 1) / GEMM_THREADS + 1;
constexpr int MIN_RESIDENT_BLOCKS = THREAD_ROWS * THREAD_COLUMNS > 64 ? 2 : 3;
constexpr int MAX_SEQUENTIAL_TERMS = 512;  // A longer float32 sum of equal terms can be wrong by 1e-5.

// Each line holds one term. Its 8 elements of padding, and the order of the lines, avoid bank conflicts.
struct Stage {
  Vec4 left[STAGE_DEPTH][TILE_ROWS / 4 + 2], right[STAGE_DEPTH][TILE_COLUMNS / 4 + 2];
};

DEVICE_INLINE int get_line(int term) { return term % 4 * 4 + term / 4; }

// A warp is 8 x 4 threads. Each has vectors of four rows, 32 apart, and of four columns, 16 apart.
struct ThreadCoordinates {
  int lane_row, lane_column, warp_row, warp_column;

  DEVICE_INLINE ThreadCoordinates() {
    constexpr int WARP_COLUMNS = TILE_COLUMNS / (4 * THREAD_COLUMNS);
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    lane_row = lane / 4, lane_column = lane % 4, warp_row = warp / WARP_COLUMNS, warp_column = warp % WARP_COLUMNS;
  }
  DEVICE_INLINE int get_row_vector(int i) const { return (warp_row * ROW_VECTORS + i) * 8 + lane_row; }
  DEVICE_INLINE int get_column_vector(int j) const { return (warp_column * COLUMN_VECTORS + j) * 4 + lane_column; }
};

typedef float Accumulators[THREAD_ROWS][THREAD_COLUMNS];

#if TF32
#ifdef __CUDA_ARCH__
DEVICE_INLINE unsigned to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

DEVICE_INLINE void mma(float& c0, float& c1, float& c2, float& c3, const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

DEVICE_INLINE Vec4 round_operand(Vec4 values) {
  UNROLL(i, 4) values.at[i] = __uint_as_float(to_tf32(values.at[i]));
  return values;
}

// Two rows of two lines are interleaved, so that each Vec4 is one thread's fragment for `mma`.
DEVICE_INLINE float& get_left(Stage& stage, unsigned line, unsigned row) {
  return stage.left[(line & ~4) + (row & 2) * 2][row / 4].at[(line & 4) / 2 + row % 2];
}

// Of a 16 x 8 product, the tensor cores give a thread the rows `lane_row` and `lane_row` + 8, and the columns
// 2 * `lane_column` and the next. The operands are permuted so that those are two of its own rows and columns.
DEVICE_INLINE void multiply_stage(const Stage& stage, const ThreadCoordinates& thread, Accumulators& results) {
  UNROLL(half, 2) {
    int line = 8 * half + thread.lane_column;
    unsigned a[THREAD_ROWS / 2][4];
    UNROLL(i, THREAD_ROWS / 2) {
      Vec4 fragment = stage.left[line + i % 2 * 4][thread.get_row_vector(i / 2)];
      UNROLL(k, 4) a[i][k] = __float_as_uint(fragment.at[k]);
    }
    UNROLL(j, THREAD_COLUMNS / 2) {
      int vector = thread.get_column_vector(j / 2) - thread.lane_column + thread.lane_row / 2;
      unsigned b[2];
      UNROLL(k, 2) b[k] = __float_as_uint(stage.right[line + 4 * k][vector].at[j % 2 * 2 + thread.lane_row % 2]);
      UNROLL(i, THREAD_ROWS / 2) {
        float (&upper)[THREAD_COLUMNS] = results[2 * i], (&lower)[THREAD_COLUMNS] = results[2 * i + 1];
        mma(upper[2 * j], upper[2 * j + 1], lower[2 * j], lower[2 * j + 1], a[i], b);
      }
    }
  }
}
#else
DEVICE_INLINE Vec4 round_operand(Vec4 values) { return values; }

DEVICE_INLINE float& get_left(Stage& stage, unsigned line, unsigned row) {
  return stage.left[line][row / 4].at[row % 4];
}

DEVICE_INLINE void multiply_stage(const Stage& stage, const ThreadCoordinates& thread, Accumulators& results) {
  UNROLL(line, STAGE_DEPTH) {
    Vec4 a[ROW_VECTORS], b[COLUMN_VECTORS];
    UNROLL(i, ROW_VECTORS) a[i] = stage.left[line][thread.get_row_vector(i)];
    UNROLL(j, COLUMN_VECTORS) b[j] = stage.right[line][thread.get_column_vector(j)];
    UNROLL(i, THREAD_ROWS)
      UNROLL(j, THREAD_COLUMNS) {
        results[i][j] = fmaf(a[i / 4].at[i % 4], b[j / 4].at[j % 4], results[i][j]);
      }
  }
}
#endif

// Sum the terms in [first, stop). Each operand loads STAGE_DEPTH terms into registers, then stores them in a stage.
template <class Left, class Right>
DEVICE_INLINE void multiply(const Arguments& args, Left& left, Right& right, int first, int stop, Stage* stages,
                            Accumulators& results) {
  ThreadCoordinates thread;
  // The sum of the earlier chunks. An index that the compiler cannot resolve keeps it out of the registers.
  Vec4 totals[THREAD_ROWS * COLUMN_VECTORS];
  Vec4* spilled = totals + (args.rows < 0);
  UNROLL(i, THREAD_ROWS)
    UNROLL(j, THREAD_COLUMNS) results[i][j] = 0;
  left.load_global(args, first, stop), right.load_global(first, stop);
  for (int current = 0, remaining = stop - first, chunk = 0;; chunk++) {
    int chunk_stop = max(remaining - MAX_SEQUENTIAL_TERMS, 0);
#pragma unroll 1
    for (; remaining > chunk_stop; remaining -= STAGE_DEPTH, current ^= 1) {
      // One barrier is enough: threads that are still multiplying read the other stage.
      left.store_shared(args, stages[current]), right.store_shared(stages[current]);
      __syncthreads();
      int next = stop - remaining + STAGE_DEPTH;
      if (remaining > STAGE_DEPTH) left.load_global(args, next, stop), right.load_global(next, stop);
      multiply_stage(stages[current], thread, results);
    }
    if (chunk > 0)
      UNROLL(i, THREAD_ROWS)
        UNROLL(j, COLUMN_VECTORS) {
          Vec4 total = spilled[i * COLUMN_VECTORS + j];
          UNROLL(k, 4) results[i][4 * j + k] += total.at[k];
        }
    if (remaining <= 0) return;
    UNROLL(i, THREAD_ROWS)
      UNROLL(j, COLUMN_VECTORS) {
        Vec4 total;
        UNROLL(k, 4) total.at[k] = results[i][4 * j + k], results[i][4 * j + k] = 0;
        spilled[i * COLUMN_VECTORS + j] = total;
      }
  }
}

// The right operand, a matrix with a row for each term: packed weights, or the top diff.
template <bool IS_PADDED>
struct MatrixLoader {
  static constexpr int ROW_THREADS = TILE_COLUMNS / 4;
  const float* source;
  int pitch, count;
  Vec4 values[RIGHT_LOADS];

  DEVICE_INLINE MatrixLoader(const float* matrix, int pitch, int first_column, int column_count) : pitch(pitch) {
    int column = first_column + threadIdx.x % ROW_THREADS * 4;
    source = matrix + column, count = is_active() ? column_count - column : 0;
  }
  DEVICE_INLINE bool is_active() const {
    return ROW_THREADS * STAGE_DEPTH >= GEMM_THREADS || get_term(0) < STAGE_DEPTH;
  }
  DEVICE_INLINE int get_term(int i) const { return threadIdx.x / ROW_THREADS + i * (GEMM_THREADS / ROW_THREADS); }
  DEVICE_INLINE void load_global(int first, int stop) {
    UNROLL(i, RIGHT_LOADS) {
      const float* row = source + (long long)(first + get_term(i)) * pitch;
      values[i] = broadcast(0);
      if (get_term(i) < stop - first && count > 0) values[i] = IS_PADDED ? load_aligned(row) : load(row, count);
    }
  }
  DEVICE_INLINE void store_shared(Stage& stage) const {
    if (!is_active()) return;
    UNROLL(i, RIGHT_LOADS) stage.right[get_line(get_term(i))][threadIdx.x % ROW_THREADS] = round_operand(values[i]);
  }
};

// A window's top left corner, and that pixel's index in src. For a row past the end, `top` is NO_WINDOW.
struct alignas(16) WindowOrigin {
  unsigned pixel;  // It wraps around for a corner in the padding.
  int top, left;
};
constexpr unsigned NO_WINDOW = 0x80000000;

DEVICE_INLINE WindowOrigin get_window_origin(const Arguments& args, int row, bool exists) {
  Pixel pixel = get_pixel(args, exists ? row : 0);
  int top = pixel.y * args.stride_h - args.pad_h, left = pixel.x * args.stride_w - args.pad_w;
  return {((unsigned)pixel.sample * args.height + top) * args.width + left, exists ? top : (int)NO_WINDOW, left};
}

// Loads four adjacent columns of the column matrix, which run over (ky, kx, channel), for LEFT_LOADS of its rows.
// If IS_VECTORIZED, the four are channels of one pixel.
struct Im2colLoader {
  static constexpr int TAP_COUNT = IS_VECTORIZED ? 1 : 4;
  const float *src, *coefficient_rows;
  // For each column: its offset in the window, as coordinates and in pixels, and its channel.
  int dy[TAP_COUNT], dx[TAP_COUNT], channel[TAP_COUNT];
  unsigned pixel_offset[TAP_COUNT];
  bool exists[TAP_COUNT];
  unsigned value_mask;  // a bit for each value that is not padding
  Vec4 values[LEFT_LOADS];

  DEVICE_INLINE Im2colLoader(AddressTable table, const Arguments& args, int group) {
    src = get_address(table, args.src) + group * args.channels.value;
    coefficient_rows = get_address(table, args.coefficients) + group * args.channels.value;
  }

  DEVICE_INLINE void select_columns(const Arguments& args, int first, int count) {
    UNROLL(i, TAP_COUNT) {
      exists[i] = i < count;
      int column = exists[i] ? first + i : 0, tap = divide(column, args.channels), ky = divide(tap, args.kernel_w);
      dy[i] = ky * args.dilation_h, dx[i] = (tap - ky * args.kernel_w.value) * args.dilation_w;
      pixel_offset[i] = (unsigned)dy[i] * args.width + dx[i], channel[i] = column - tap * args.channels.value;
    }
  }

  DEVICE_INLINE void load_row(const Arguments& args, int index, WindowOrigin origin) {
    if (index == 0) value_mask = 0;
    values[index] = broadcast(0);
    UNROLL(i, TAP_COUNT) {
      bool is_valid = exists[i] & is_inside(args, origin.top + dy[i], origin.left + dx[i]);
      const float* source = src + ((unsigned long long)(origin.pixel + pixel_offset[i]) * (unsigned)args.src_pitch +
                                   (unsigned)channel[i]);
      if (is_valid && IS_VECTORIZED) values[index] = load_aligned(source);
      if (is_valid && !IS_VECTORIZED) values[index].at[i] = __ldg(source);
      value_mask |= is_valid << (index * TAP_COUNT + i);
    }
  }

  // This runs just before the store, so that nothing waits for the loads earlier. Padding stays zero.
  DEVICE_INLINE void transform_values(const Arguments& args) {
    if (has_fused_input(args)) {
      Coefficients coefficients;
      if (IS_VECTORIZED) coefficients = load_coefficients<true>(args, coefficient_rows + channel[0], 4);
      else
        UNROLL(i, TAP_COUNT) load_channel(coefficients, i, args, coefficient_rows + channel[i]);
      UNROLL(index, LEFT_LOADS) {
        Vec4 z = apply_fused_op(args, coefficients, values[index]);
        UNROLL(i, 4)
          if (value_mask >> (index * TAP_COUNT + i % TAP_COUNT) & 1) values[index].at[i] = z.at[i];
      }
    }
    UNROLL(index, LEFT_LOADS) values[index] = round_operand(values[index]);
  }
};

// The left operand of `convolve`: the column matrix, summed along its columns.
struct ForwardLoader : Im2colLoader {
  const WindowOrigin* origins;

  DEVICE_INLINE ForwardLoader(AddressTable table, const Arguments& args, int group, const WindowOrigin* origins)
      : Im2colLoader(table, args, group), origins(origins) {}
  DEVICE_INLINE int get_row(int i) const { return threadIdx.x / 4 + i * (GEMM_THREADS / 4); }
  DEVICE_INLINE void load_global(const Arguments& args, int first, int stop) {
    int offset = threadIdx.x % 4 * 4;
    select_columns(args, first + offset, stop - first - offset);
    UNROLL(i, LEFT_LOADS) load_row(args, i, origins[get_row(i)]);
  }
  DEVICE_INLINE void store_shared(const Arguments& args, Stage& stage) {
    transform_values(args);
    UNROLL(i, LEFT_LOADS)
      UNROLL(k, 4) get_left(stage, 4 * k + threadIdx.x % 4, get_row(i)) = values[i].at[k];
  }
};

// The left operand of `weight_gradient`: the column matrix, summed along its rows.
struct TransposedLoader : Im2colLoader {
  static constexpr int ROW_THREADS = TILE_ROWS / 4;

  DEVICE_INLINE TransposedLoader(AddressTable table, const Arguments& args, int group, int first_column,
                                 int column_count)
      : Im2colLoader(table, args, group) {
    int column = first_column + threadIdx.x % ROW_THREADS * 4;
    select_columns(args, column, column_count - column);
  }
  DEVICE_INLINE int get_term(int i) const { return threadIdx.x / ROW_THREADS + i * (GEMM_THREADS / ROW_THREADS); }
  DEVICE_INLINE void load_global(const Arguments& args, int first, int stop) {
    UNROLL(i, LEFT_LOADS) load_row(args, i, get_window_origin(args, first + get_term(i), get_term(i) < stop - first));
  }
  DEVICE_INLINE void store_shared(const Arguments& args, Stage& stage) {
    transform_values(args);
    UNROLL(i, LEFT_LOADS) {
      int line = get_line(get_term(i)), vector = threadIdx.x % ROW_THREADS;
      if (TF32)
        UNROLL(k, 4) get_left(stage, line, 4 * vector + k) = values[i].at[k];
      else stage.left[line][vector] = values[i];
    }
  }
};

// A block's tile, group and range of terms. Consecutive blocks read the same input, and so hit the cache.
struct BlockCoordinates {
  int row_block, row, column, group, split, first_term, stop_term;

  DEVICE_INLINE BlockCoordinates(const Arguments& args, int row_count, int term_count) {
    unsigned index = blockIdx.x;
    unsigned column_block_count = divide_up(args.columns, TILE_COLUMNS),
             row_block_count = divide_up(row_count, TILE_ROWS);
    column = index % column_block_count * TILE_COLUMNS, index /= column_block_count;
    row_block = index % row_block_count, index /= row_block_count;
    row = row_block * TILE_ROWS, group = index % args.groups, split = index / args.groups;
    first_term = split * args.split_size, stop_term = first_term + min(args.split_size, term_count - first_term);
  }
};

DEVICE_INLINE int get_filter_size(const Arguments& args) {
  return args.kernel_h * args.kernel_w.value * args.channels.value;
}

#define GEMM_KERNEL extern "C" __global__ void __launch_bounds__(GEMM_THREADS, MIN_RESIDENT_BLOCKS)

#if IS_WEIGHT_GRADIENT
// dst[split, filter, column] (+)= the sum over the split's rows of dy[row, filter] * im2col(src)[row, column].
GEMM_KERNEL weight_gradient(AddressTable table, const Arguments args) {
  __shared__ Stage stages[2];
  int filter_size = get_filter_size(args);
  BlockCoordinates block(args, filter_size, args.rows);
  TransposedLoader left(table, args, block.group, block.row, filter_size);
  const float* top_diff = get_address(table, args.dy) + block.group * args.columns;
  MatrixLoader<false> right(top_diff, args.dy_pitch, block.column, args.columns);
  Accumulators results;
  multiply(args, left, right, block.first_term, block.stop_term, stages, results);

  ThreadCoordinates thread;
  float* dst =
      get_address(table, args.dst) + ((long long)block.split * args.groups + block.group) * args.columns * filter_size;
  UNROLL(j, THREAD_COLUMNS)
    UNROLL(i, ROW_VECTORS) {
      int filter = block.column + 4 * thread.get_column_vector(j / 4) + j % 4;
      int column = block.row + 4 * thread.get_row_vector(i), count = filter < args.columns ? filter_size - column : 0;
      float* target = dst + (long long)filter * filter_size + column;
      Vec4 values = {{results[4 * i][j], results[4 * i + 1][j], results[4 * i + 2][j], results[4 * i + 3][j]}};
      if (args.accumulate) add(values, load<true>(target, count));
      store(target, count, values);
    }
}
#else
// dst = im2col(src) * weights. With several splits, their results are stored one after another.
GEMM_KERNEL convolve(AddressTable table, const Arguments args) {
  __shared__ Stage stages[2];
  __shared__ WindowOrigin origins[TILE_ROWS];
  BlockCoordinates block(args, args.rows, get_filter_size(args));
  int row_count = args.rows - block.row;
  for (int i = threadIdx.x; i < TILE_ROWS; i += GEMM_THREADS)
    origins[i] = get_window_origin(args, block.row + i, i < row_count);
  __syncthreads();

  ForwardLoader left(table, args, block.group, origins);
  const float* weights =
      get_address(table, args.weights) + (long long)block.group * get_filter_size(args) * args.weights_pitch;
  MatrixLoader<true> right(weights, args.weights_pitch, block.column, args.columns);
  Accumulators results;
  multiply(args, left, right, block.first_term, block.stop_term, stages, results);

  ThreadCoordinates thread;
  ThreadGrid grid = {thread.warp_column * 4 + thread.lane_column, TILE_COLUMNS / THREAD_COLUMNS,
                     thread.warp_row * 8 + thread.lane_row, TILE_ROWS / THREAD_ROWS};
  long long first_row = (long long)block.split * args.rows + block.row;
  UNROLL(j, COLUMN_VECTORS) {
    int column = block.column + 4 * thread.get_column_vector(j);
    Epilogue epilogue(table, args, block.group * args.columns + column, args.columns - column);
    UNROLL(i, ROW_VECTORS) {
      int row = 4 * thread.get_row_vector(i);
      Epilogue::Operands operands[4];
      UNROLL(r, 4)
        operands[r] = row + r < row_count ? epilogue.load_row(args, first_row + row + r) : Epilogue::Operands{};
      UNROLL(r, 4) {
        const float (&result)[THREAD_COLUMNS] = results[4 * i + r];
        Vec4 values = {{result[4 * j], result[4 * j + 1], result[4 * j + 2], result[4 * j + 3]}};
        if (row + r < row_count) epilogue.store_row(args, first_row + row + r, values, operands[r]);
      }
    }
    epilogue.store_sums(table, args, block.row_block, (Vec4*)stages, grid);
  }
}
#endif
