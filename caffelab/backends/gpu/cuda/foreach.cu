// One traced elementwise function, applied to many arrays in a single launch. foreach.py defines the macros:
// Real, STATEMENTS, INPUT_COUNT, SCALAR_COUNT, STORED_COUNT and SUMMED_COUNT. The last outputs are summed, not stored.

constexpr int OUTPUT_COUNT = STORED_COUNT + SUMMED_COUNT;

// One row of the table that foreach.py uploads. Strides and offsets count elements.
struct Call {
  long long first_block, output_offset;
  long long element_count, sizes[3], strides[4];  // of the first input; its outermost size is implied
  long long row_length, row_padding;
  long long addresses[INPUT_COUNT], input_sizes[INPUT_COUNT];
  double scalars[SCALAR_COUNT];
};

DEVICE_INLINE const Call& find_call(const Call* calls, int call_count) {
  int low = 0;
  for (int high = call_count; high - low > 1;) {
    int middle = (low + high) / 2;
    if (calls[middle].first_block <= blockIdx.x) low = middle;
    else high = middle;
  }
  return calls[low];
}

DEVICE_INLINE long long get_strided_offset(const Call& call, unsigned index) {
  long long offset = 0;
  for (int axis = 3; axis > 0; axis--) {
    unsigned size = call.sizes[axis - 1];
    offset += index % size * call.strides[axis], index /= size;
  }
  return offset + index * call.strides[0];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    foreach(const Call* calls, int call_count, Real* output, double* block_sums) {
  const Call call = find_call(calls, call_count);
  Real scalars[SCALAR_COUNT], inputs[INPUT_COUNT], outputs[OUTPUT_COUNT];
  double sums[OUTPUT_COUNT] = {};
  UNROLL(i, SCALAR_COUNT) scalars[i] = call.scalars[i];
  long long start = (blockIdx.x - call.first_block) * FOREACH_BLOCK_SIZE;
  unsigned stop = min(start + FOREACH_BLOCK_SIZE, call.element_count);
  for (unsigned index = start + threadIdx.x; index < stop; index += THREADS) {
    UNROLL(i, INPUT_COUNT) {
      long long offset = i == 0 ? get_strided_offset(call, index) : call.input_sizes[i] == 1 ? 0 : index;
      inputs[i] = __ldg((const Real*)call.addresses[i] + offset);
    }
    STATEMENTS
    Real* target = output + call.output_offset + index + index / (unsigned)call.row_length * call.row_padding;
    UNROLL(i, OUTPUT_COUNT) {
      if (i < STORED_COUNT) __stcg(target + i * call.element_count, outputs[i]);
      else sums[i] += outputs[i];
    }
  }
#if SUMMED_COUNT
  __shared__ double partial_sums[SUMMED_COUNT][THREADS];
  UNROLL(i, SUMMED_COUNT) partial_sums[i][threadIdx.x] = sums[STORED_COUNT + i];
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      UNROLL(i, SUMMED_COUNT) partial_sums[i][threadIdx.x] += partial_sums[i][threadIdx.x + half];
  }
  if (threadIdx.x == 0)
    UNROLL(i, SUMMED_COUNT) __stcg(block_sums + blockIdx.x * SUMMED_COUNT + i, partial_sums[i][0]);
#endif
}
