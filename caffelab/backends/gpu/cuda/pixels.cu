// Kernels that compute each pixel independently: copies, pooling, depthwise convolution and their gradients.
// The macro OPERATION selects one.

constexpr float LOWEST_FLOAT = -3.402823466e38f;

// Return 1 / the area of a window. The area includes padding, but not what extends past the padding.
DEVICE_INLINE float get_inverse_area(const Arguments& args, int top, int left, int height, int width) {
  int rows = min(args.kernel_h, height + args.pad_h - top),
      columns = min(args.kernel_w.value, width + args.pad_w - left);
  return 1.0f / (max(rows, 1) * max(columns, 1));
}

// Loads four columns of src, and applies the fused operation if there is one.
struct PixelLoader {
  const float *src, *coefficient_rows, *weights;
  float* argmax_indices;
  int column, count;
  Coefficients coefficients = {};

  DEVICE_INLINE PixelLoader(AddressTable table, const Arguments& args, int column, int count)
      : column(column), count(count) {
    src = get_address(table, args.src), coefficient_rows = get_address(table, args.coefficients);
    weights = get_address(table, args.weights) + column,
    argmax_indices = get_address(table, args.argmax_indices) + column;
    if (OPERATION != FLATTEN && has_fused_input(args))
      coefficients = load_coefficients(args, coefficient_rows + column, count);
  }
  DEVICE_INLINE Vec4 load_pixel(const Arguments& args, long long row) const {
    Vec4 x = load(src + row * args.src_pitch + column, count);
    return has_fused_input(args) ? apply_fused_op(args, coefficients, x) : x;
  }
  DEVICE_INLINE Vec4 load_weight(const Arguments& args, int tap) const {
    return load(weights + (long long)tap * args.columns, count);
  }
};

// With `argmax_indices`, POOL_MAX stores the index of the maximal tap there: that of the first maximum, or of the first
// NaN.
DEVICE_INLINE Vec4 pool_window(const Arguments& args, const PixelLoader& loader, int row) {
  Pixel pixel = get_pixel(args, row);
  int top = pixel.y * args.stride_h - args.pad_h, left = pixel.x * args.stride_w - args.pad_w;
  Vec4 maximum = broadcast(LOWEST_FLOAT), argmax = broadcast(0);
  Accumulator sum;
  for (int ky = 0; ky < args.kernel_h; ky++) {
#pragma unroll 1
    for (int kx = 0; kx < args.kernel_w.value; kx++) {
      int y = top + ky * args.dilation_h, x = left + kx * args.dilation_w, tap = ky * args.kernel_w.value + kx;
      if (!is_inside(args, y, x)) continue;
      Vec4 values = loader.load_pixel(args, (pixel.sample * args.height + y) * args.width + x);
      if (OPERATION != POOL_MAX) {
        sum.add_product(values, OPERATION == POOL_WEIGHTED ? loader.load_weight(args, tap) : broadcast(1));
      } else {
        UNROLL(i, 4) {
          float& best = maximum.at[i];
          if (best == best && !(values.at[i] <= best)) best = values.at[i], argmax.at[i] = tap;
        }
      }
    }
  }
  if (OPERATION == POOL_MAX) {
    if (is_present(args.argmax_indices))
      store(loader.argmax_indices + (long long)row * args.argmax_pitch, loader.count, argmax);
  }
  Vec4 result = OPERATION == POOL_MAX ? maximum : sum.get();
  if (OPERATION == POOL_MEAN)
    UNROLL(i, 4) result.at[i] *= get_inverse_area(args, top, left, args.height, args.width);
  return result;
}

// The gradient of the column matrix has its columns in the order (group, tap, channel).
DEVICE_INLINE Vec4 load_column_gradient(const Arguments& args, const PixelLoader& loader, long long window, int tap) {
  Vec4 values = broadcast(0);
  int channels = args.channels.value, tap_count = args.kernel_h * args.kernel_w.value;
  const float* source = loader.src + window * args.src_pitch + tap * channels;
  if (channels == args.columns) return load(source + loader.column, loader.count);
  UNROLL(i, 4) {
    int column = loader.column + i;
    if (i < loader.count)
      values.at[i] = __ldg(source + divide(column, args.channels) * channels * (tap_count - 1) + column);
  }
  return values;
}

// The windows along one axis that span a padded position. With dilation, some of them skip it.
struct WindowRange {
  int first, last;

  DEVICE_INLINE WindowRange(int position, int kernel, int dilation, int stride, int window_count) {
    int min_start = position - (kernel - 1) * dilation;
    first = min_start > 0 ? divide_up(min_start, stride) : 0, last = min(position / stride, window_count - 1);
  }
};

// An input pixel gathers its gradient from the windows that contain it, so no two threads add to one element.
DEVICE_INLINE Vec4 gather_gradient(const Arguments& args, const PixelLoader& loader, int row) {
  Pixel pixel = get_pixel(args, row);
  int y = pixel.y + args.pad_h, x = pixel.x + args.pad_w;
  WindowRange vertical(y, args.kernel_h, args.dilation_h, args.stride_h, args.height);
  WindowRange horizontal(x, args.kernel_w.value, args.dilation_w, args.stride_w, args.width);
  Accumulator sum;
  for (int window_y = vertical.first; window_y <= vertical.last; window_y++) {
#pragma unroll 1
    for (int window_x = horizontal.first; window_x <= horizontal.last; window_x++) {
      int top = window_y * args.stride_h, left = window_x * args.stride_w, ky = y - top, kx = x - left;
      if (args.dilation_h > 1 || args.dilation_w > 1) {
        if (ky % args.dilation_h || kx % args.dilation_w) continue;
        ky /= args.dilation_h, kx /= args.dilation_w;
      }
      int tap = ky * args.kernel_w.value + kx;
      long long window = (pixel.sample * args.height + window_y) * args.width + window_x;
      Vec4 values = OPERATION == GATHER_COLUMNS ? load_column_gradient(args, loader, window, tap)
                                                : loader.load_pixel(args, window);
      Vec4 weight = OPERATION == GATHER_WEIGHTED ? loader.load_weight(args, tap) : broadcast(1);
      if (OPERATION == GATHER_MEAN) {
        weight = broadcast(
            get_inverse_area(args, top - args.pad_h, left - args.pad_w, args.out_height.value, args.out_width.value));
      }
      if (OPERATION == GATHER_MAX) {
        Vec4 argmax = load(loader.argmax_indices + window * args.argmax_pitch, loader.count);
        UNROLL(i, 4)
          if (argmax.at[i] != tap) values.at[i] = 0;
      }
      sum.add_product(values, weight);
    }
  }
  return sum.get();
}

// A flattened sample's columns run over (channel, y, x).
DEVICE_INLINE Vec4 load_flattened(const Arguments& args, const PixelLoader& loader, long long sample) {
  Vec4 values = broadcast(0);
  Coefficients coefficients = {};
  int area = args.height * args.width;
  UNROLL(i, 4) {
    int channel = (loader.column + i) / area, position = (loader.column + i) % area;
    if (i >= loader.count) continue;
    values.at[i] = __ldg(loader.src + (sample * area + position) * args.src_pitch + channel);
    if (is_present(args.coefficients)) load_channel(coefficients, i, args, loader.coefficient_rows + channel);
  }
  return is_present(args.coefficients) ? apply_fused_op(args, coefficients, values) : values;
}

DEVICE_INLINE Vec4 load_unflattened(const Arguments& args, const PixelLoader& loader, int row) {
  Vec4 values = broadcast(0);
  int area = args.height * args.width;
  const float* source = loader.src + ((long long)(row / area) * args.columns + loader.column) * area + row % area;
  UNROLL(i, 4)
    if (i < loader.count) values.at[i] = __ldg(source + i * area);
  return values;
}

DEVICE_INLINE Vec4 compute_pixel(const Arguments& args, const PixelLoader& loader, int row) {
  switch (OPERATION) {
    case COPY: return loader.load_pixel(args, row);
    case FILL_ZEROS: return broadcast(0);
    case FLATTEN: return load_flattened(args, loader, row);
    case UNFLATTEN: return load_unflattened(args, loader, row);
    case POOL_MAX:
    case POOL_MEAN:
    case POOL_WEIGHTED: return pool_window(args, loader, row);
    case ADD_SPLITS: {
      const float* first = loader.src + (long long)row * args.src_pitch + loader.column;
      return sum_rows(first, (long long)args.rows * args.src_pitch, args.split_count, loader.count);
    }
    default: return gather_gradient(args, loader, row);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3 - IS_BACKWARD)
    KERNEL_NAME(AddressTable table, const Arguments args) {
  // A copy waits for nothing but memory, so it keeps several rows in flight.
  constexpr int BATCH_SIZE = OPERATION == COPY ? 2 : 1;
  __shared__ Vec4 shared[THREADS];
  ThreadRange range(args, blockIdx.x);
  PixelLoader loader(table, args, range.column, range.count);
  Epilogue epilogue(table, args, range.column, range.count);
#pragma unroll 1
  for (long long first = range.first_row; first < range.stop_row; first += BATCH_SIZE * range.rank_count) {
    Epilogue::Operands operands[BATCH_SIZE];
    Vec4 values[BATCH_SIZE];
    UNROLL(i, BATCH_SIZE) {
      long long row = first + i * range.rank_count;
      if (row < range.stop_row)
        operands[i] = epilogue.load_row(args, row), values[i] = compute_pixel(args, loader, row);
    }
    UNROLL(i, BATCH_SIZE) {
      long long row = first + i * range.rank_count;
      if (row < range.stop_row) epilogue.store_row(args, row, values[i], operands[i]);
    }
  }
  epilogue.store_sums(table, args, range.row_block, shared, range);
}
