// im2col and col2im on C-contiguous arrays, with a thread for each element of the result.

DEVICE_INLINE long long get_thread_index() { return (long long)blockIdx.x * THREADS + threadIdx.x; }

// columns[map, tap, position] = that element of the window, or `fill` in the padding.
template <class Real>
DEVICE_INLINE void unfold(const Real* maps, Real* columns, const Geometry& g) {
  long long index = get_thread_index(), line = index / g.positions, source = line / g.taps * g.area;
  if (index >= g.count) return;
  int position = index % g.positions, tap = line % g.taps, step = 1;
  bool is_in_bounds = true;
  for (int axis = g.axes - 1; axis >= 0; axis--) {
    long long coordinate = (long long)(position % g.output[axis]) * g.stride[axis] - g.pad[axis];
    coordinate += (long long)(tap % g.kernel[axis]) * g.dilation[axis];
    is_in_bounds &= 0 <= coordinate && coordinate < g.size[axis];
    source += coordinate * step;
    position /= g.output[axis], tap /= g.kernel[axis], step *= g.size[axis];
  }
  __stcg(columns + index, is_in_bounds ? __ldg(maps + source) : (Real)g.fill);
}

// Each element of a map gathers from the windows that contain it, a tap at a time.
template <class Real>
DEVICE_INLINE void fold(const Real* columns, Real* maps, const Geometry& g) {
  long long index = get_thread_index();
  if (index >= g.count) return;
  const Real* map_columns = columns + index / g.area * g.taps * g.positions;
  double total = 0;
  for (int tap = 0; tap < g.taps; tap++) {
    int element = index % g.area, outer_tap = tap, position = 0, step = 1, axis = g.axes - 1;
    for (; axis >= 0; axis--) {
      int start = element % g.size[axis] + g.pad[axis] - outer_tap % g.kernel[axis] * g.dilation[axis];
      if (start < 0 || start % g.stride[axis] || start / g.stride[axis] >= g.output[axis]) break;
      position += start / g.stride[axis] * step;
      element /= g.size[axis], outer_tap /= g.kernel[axis], step *= g.output[axis];
    }
    if (axis < 0) total += __ldg(map_columns + (long long)tap * g.positions + position);
  }
  __stcg(maps + index, (Real)total);
}

#define KERNEL(name, Real) \
  extern "C" __global__ void name##_##Real(const Real* src, Real* dst, const Geometry g) { name(src, dst, g); }

KERNEL(unfold, float)
KERNEL(unfold, double)
KERNEL(fold, float)
KERNEL(fold, double)
