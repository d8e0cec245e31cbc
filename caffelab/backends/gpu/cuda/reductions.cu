// Sums over rows, and batch statistics. None uses atomics, so results are deterministic.

#define REDUCTION_KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

// Return the sum of a block's rows of `matrix`, to the threads of rank 0.
template <class Arguments>
DEVICE_INLINE Vec4 sum_block(const float* matrix, const Arguments& args, const ThreadRange& range, Vec4* shared) {
  const float* first = matrix + range.first_row * args.src_pitch + range.column;
  long long stride = (long long)range.rank_count * args.src_pitch;
  return range.reduce(shared, sum_rows(first, stride, range.get_row_count(), range.count));
}

DEVICE_INLINE void add_to(float* target, int count, Vec4 values) {
  add(values, load<true>(target, count));
  store(target, count, values);
}

// dst[block of rows] (+)= the sum of those rows of src.
REDUCTION_KERNEL add_rows(AddressTable table, const AddRowsArguments args) {
  __shared__ Vec4 shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  Vec4 total = sum_block(get_address(table, args.src), args, range, shared);
  if (range.rank) return;
  float* dst = get_address(table, args.dst) + (long long)range.row_block * args.dst_pitch + range.column;
  if (args.accumulate) add_to(dst, range.count, total);
  else store(dst, range.count, total);
}

// dst[sample] = the mean of the sample's `block_rows` pixels of src, after the fused operation.
REDUCTION_KERNEL pool_global_mean(AddressTable table, const PoolGlobalMeanArguments args) {
  __shared__ Vec4 shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  const float* first = get_address(table, args.src) + range.first_row * args.src_pitch + range.column;
  Coefficients coefficients = {};
  if (is_present(args.coefficients))
    coefficients = load_coefficients(args, get_address(table, args.coefficients) + range.column, range.count);
  Accumulator sum;
  for_each_row(
      first, (long long)range.rank_count * args.src_pitch, range.get_row_count(), range.count,
      [&](const Vec4& x) { sum.add(is_present(args.coefficients) ? apply_fused_op(args, coefficients, x) : x); });
  Vec4 mean = range.reduce(shared, sum.get());
  UNROLL(i, 4) mean.at[i] /= args.block_rows;
  float* dst = get_address(table, args.dst) + (long long)range.row_block * args.dst_pitch + range.column;
  if (range.rank == 0) store(dst, range.count, mean);
}

// dst[block of rows, tap, channel] = the sum over those rows of dy * the tap's input.
REDUCTION_KERNEL depthwise_gradient(AddressTable table, const DepthwiseGradientArguments args) {
  __shared__ Vec4 shared[THREADS];
  int tap_count = args.kernel_h * args.kernel_w.value, tap = blockIdx.x % tap_count;
  int offset_y = tap / args.kernel_w.value * args.dilation_h - args.pad_h;
  int offset_x = tap % args.kernel_w.value * args.dilation_w - args.pad_w;
  ThreadRange range(args, blockIdx.x / tap_count);
  const float *src = get_address(table, args.src) + range.column,
              *top_diff = get_address(table, args.dy) + range.column;
  Coefficients coefficients = {};
  if (is_present(args.coefficients))
    coefficients = load_coefficients(args, get_address(table, args.coefficients) + range.column, range.count);
  Vec4 total = broadcast(0);
  for (long long row = range.first_row; row < range.stop_row; row += range.rank_count) {
    Pixel pixel = get_pixel(args, row);
    int y = pixel.y * args.stride_h + offset_y, x = pixel.x * args.stride_w + offset_x;
    Vec4 values = broadcast(0), dy = load(top_diff + row * args.dy_pitch, range.count);
    if (is_inside(args, y, x)) {
      values = load(src + (long long)((pixel.sample * args.height + y) * args.width + x) * args.src_pitch, range.count);
      if (is_present(args.coefficients)) values = apply_fused_op(args, coefficients, values);
    }
    UNROLL(i, 4) total.at[i] = fmaf(values.at[i], dy.at[i], total.at[i]);
  }
  total = range.reduce(shared, total);
  float* dst =
      get_address(table, args.dst) + ((long long)range.row_block * tap_count + tap) * args.columns + range.column;
  if (range.rank == 0) store(dst, range.count, total);
}

// The sums of x and of x squared for four channels. In float64, the variance survives their cancellation.
struct alignas(16) Moments {
  DoubleVec4 sum, square_sum;
};

DEVICE_INLINE void add(Moments& total, const Moments& values) {
  add(total.sum, values.sum), add(total.square_sum, values.square_sum);
}

template <class Arguments>
DEVICE_INLINE Moments* get_moments(float* base, const Arguments& args, long long row, int column) {
  return (Moments*)base + row * divide_up(args.columns, 4) + column / 4;
}

// moments[block of rows] = the Moments of those rows of src.
REDUCTION_KERNEL compute_moments(AddressTable table, const ComputeMomentsArguments args) {
  __shared__ Moments shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  const float* first = get_address(table, args.src) + range.first_row * args.src_pitch + range.column;
  Moments moments = {};
  for_each_row(first, (long long)range.rank_count * args.src_pitch, range.get_row_count(), range.count,
               [&](const Vec4& x) {
                 UNROLL(i, 4) {
                   double value = x.at[i];
                   moments.sum.at[i] += value, moments.square_sum.at[i] += value * value;
                 }
               });
  moments = range.reduce(shared, moments);
  if (range.rank == 0 && range.count > 0)
    *get_moments(get_address(table, args.moments), args, range.row_block, range.column) = moments;
}

// Four columns of the coefficients that are read, and of those that are written to dst.
struct CoefficientColumns {
  const float* coefficient_rows;
  float* dst;
  int pitch, count;

  template <class Arguments>
  DEVICE_INLINE CoefficientColumns(AddressTable table, const Arguments& args, const ThreadRange& range)
      : pitch(args.columns), count(range.count) {
    coefficient_rows = get_address(table, args.coefficients) + range.column,
    dst = get_address(table, args.dst) + range.column;
  }
  DEVICE_INLINE Vec4 get(int row) const { return load(coefficient_rows + row * pitch, count); }
  DEVICE_INLINE void set(int row, const Vec4& values) const { store(dst + row * pitch, count, values); }
};

// dst = `coefficients` with the statistics of `sample_count` samples, from the rows of `moments`.
REDUCTION_KERNEL normalise(AddressTable table, const NormaliseArguments args) {
  __shared__ Moments shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  CoefficientColumns columns(table, args, range);
  Vec4 scale = columns.get(SCALE_ROW), bias = columns.get(BIAS_ROW), slope = columns.get(SLOPE_ROW), mean, variance,
       inverse;
  Moments moments = {};
  for (long long row = range.first_row; row < range.stop_row; row += range.rank_count) {
    add(moments, *get_moments(get_address(table, args.moments), args, row, range.column));
  }
  moments = range.reduce(shared, moments);
  if (range.rank) return;
  UNROLL(i, 4) {
    double exact_mean = moments.sum.at[i] / args.sample_count;
    double difference = moments.square_sum.at[i] / args.sample_count - exact_mean * exact_mean;
    mean.at[i] = exact_mean, variance.at[i] = difference < 0 ? 0 : difference;
    inverse.at[i] = 1 / sqrtf(variance.at[i] + args.eps), scale.at[i] *= inverse.at[i];
  }
  columns.set(MEAN_ROW, mean), columns.set(SCALE_ROW, scale), columns.set(BIAS_ROW, bias);
  columns.set(INVERSE_STD_ROW, inverse), columns.set(SLOPE_ROW, slope), columns.set(VARIANCE_ROW, variance);
}

// From the blocks' sums in src, add the gradients of the fused operation's scale, bias and slope to their arguments.
// With dst, also store there the coefficients that map x to the gradient that reaches it through its batch statistics.
REDUCTION_KERNEL reduce_fused_gradients(AddressTable table, const ReduceFusedGradientsArguments args) {
  __shared__ Vec4 shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  CoefficientColumns columns(table, args, range);
  const float* sums = get_address(table, args.src);
  Vec4 inverse = columns.get(INVERSE_STD_ROW), scale = columns.get(SCALE_ROW), mean = columns.get(MEAN_ROW);
  Vec4 scale_gradient = sum_block(sums, args, range, shared),
       bias_gradient = sum_block(sums + args.columns, args, range, shared);
  Vec4 slope_gradient =
      is_present(args.slope_gradient) ? sum_block(sums + 2 * args.columns, args, range, shared) : broadcast(0);
  if (range.rank) return;
  UNROLL(i, 4) scale_gradient.at[i] *= inverse.at[i];
  if (is_present(args.scale_gradient))
    add_to(get_address(table, args.scale_gradient) + range.column, range.count, scale_gradient);
  if (is_present(args.bias_gradient))
    add_to(get_address(table, args.bias_gradient) + range.column, range.count, bias_gradient);
  if (is_present(args.slope_gradient))
    add_to(get_address(table, args.slope_gradient) + range.column, range.count, slope_gradient);
  if (!is_present(args.dst)) return;
  UNROLL(i, 4) {
    float gain = scale.at[i] / -args.sample_count;
    scale_gradient.at[i] *= gain * inverse.at[i], bias_gradient.at[i] *= gain;
  }
  columns.set(MEAN_ROW, mean), columns.set(SCALE_ROW, scale_gradient), columns.set(BIAS_ROW, bias_gradient);
}
