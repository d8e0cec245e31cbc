"""The transforms of Winograd's F(2×2, 3×3), in Lavin and Gray's notation: Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A.

A tile is 2×2 outputs and their 4×4 inputs. Its transform has 16 components, each of which takes one matrix product.
"""

from .arguments import Geometry, Input, Matrix
from .fusion import (
    Clamp,
    Coefficients,
    apply_clamp,
    apply_fusion,
    get_clamp,
    is_clamp,
    load_coefficients,
    unpack_fusion,
)
from .indexing import unravel_pixel, wrap_position
from .jit import inline, noinline
from .simd import LANES, Vector, any_nonzero, fma, load, splat, store
from .sizes import GRADIENT_PITCH, PANEL_WIDTH, RESULT_PITCH

Vector4 = tuple[Vector, Vector, Vector, Vector]
# The weight gradient processes this many tiles and filters at a time. The strides are from one component to the next.
GRADIENT_TILES, GRADIENT_FILTERS = 32, 64
OPERAND_STRIDE = GRADIENT_TILES * GRADIENT_PITCH + 16
PRODUCT_STRIDE = GRADIENT_FILTERS * GRADIENT_PITCH + 16


@inline
def _apply_bt(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector4:
    """Multiply by Bᵀ: the input transform along one axis."""
    return a - c, b + c, c - b, b - d


@inline
def _apply_a(a: Vector, b: Vector) -> Vector4:
    """Multiply by A: the adjoint of the output transform."""
    return a, a + b, a - b, splat(0) - b


@inline
def _apply_at(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, Vector]:
    """Multiply by Aᵀ: the output transform."""
    return a + b + c, b - c - d


@inline
def _apply_gt(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, Vector, Vector]:
    """Multiply by Gᵀ: the adjoint of the weight transform."""
    half_sum = (b + c) * splat(0.5)
    return a + half_sum, (b - c) * splat(0.5), half_sum + d


@inline
def _load4(src: int, step: int) -> Vector4:
    return load(src, LANES), load(src + step, LANES), load(src + 2 * step, LANES), load(src + 3 * step, LANES)


@inline
def _store4(dst: int, step: int, values: Vector4) -> None:
    store(dst, LANES, values[0])
    store(dst + step, LANES, values[1])
    store(dst + 2 * step, LANES, values[2])
    store(dst + 3 * step, LANES, values[3])


@inline
def _get_valid_mask(start: int, length: int) -> int:
    """Return a bit for each of the four positions from `start`, which is set if the position is in [0, length)."""
    return (
        (0 <= start < length)
        | (-1 <= start < length - 1) << 1
        | (-2 <= start < length - 2) << 2
        | (-3 <= start < length - 3) << 3
    )


@inline
def _load_pixel(src: int, is_valid: int, coefficients: Coefficients, lanes: int) -> Vector:
    return apply_fusion(coefficients, load(src, lanes)) if is_valid else splat(0)


@inline
def _transform_input_row(src: int, pitch: int, mask: int, coefficients: Coefficients, lanes: int) -> Vector4:
    a = _load_pixel(src, mask & 1, coefficients, lanes)
    b = _load_pixel(src + pitch, mask & 2, coefficients, lanes)
    c = _load_pixel(src + 2 * pitch, mask & 4, coefficients, lanes)
    d = _load_pixel(src + 3 * pitch, mask & 8, coefficients, lanes)
    return _apply_bt(a, b, c, d)


@inline
def _transform_inner_row(src: int, pitch: int, clamp: Clamp) -> Vector4:
    a, b, c, d = _load4(src, pitch)
    return _apply_bt(apply_clamp(clamp, a), apply_clamp(clamp, b), apply_clamp(clamp, c), apply_clamp(clamp, d))


@inline
def _transform_columns(a: Vector4, b: Vector4, c: Vector4, d: Vector4, dst: int, stride: int) -> None:
    _store4(dst, 4 * stride, _apply_bt(a[0], b[0], c[0], d[0]))
    _store4(dst + stride, 4 * stride, _apply_bt(a[1], b[1], c[1], d[1]))
    _store4(dst + 2 * stride, 4 * stride, _apply_bt(a[2], b[2], c[2], d[2]))
    _store4(dst + 3 * stride, 4 * stride, _apply_bt(a[3], b[3], c[3], d[3]))


@inline
def count_tiles(geometry: Geometry) -> tuple[int, int]:
    """Return the number of rows and of columns of tiles in one sample."""
    return (geometry.output_height + 1) // 2, (geometry.output_width + 1) // 2


@noinline
def transform_inputs(
    x: Input, first_tile: int, tile_count: int, first_channel: int, channels: int, dst: int, pitch: int, stride: int
) -> None:
    """dst[component][tile][channel] = Bᵀ d B. Components are `stride` apart, and tiles `pitch` apart."""
    geometry, fusion = x.geometry, unpack_fusion(x.fusion)
    (tile_rows, tile_columns), step, line_step = count_tiles(geometry), x.pitch, geometry.width * x.pitch
    sample, tile_y, tile_x = unravel_pixel(first_tile, tile_rows, tile_columns)
    for tile in range(tile_count):
        top, left = 2 * tile_y - geometry.pad_h, 2 * tile_x - geometry.pad_w
        row_mask, column_mask = _get_valid_mask(top, geometry.height), _get_valid_mask(left, geometry.width)
        origin = x.address + (sample * geometry.height + top) * line_step + left * step + first_channel
        for i in range(0, channels, LANES):
            coefficients, lanes = load_coefficients(fusion, first_channel + i, channels - i), channels - i
            source, target = origin + i, dst + tile * pitch + i
            if row_mask & column_mask == 15 and lanes >= LANES and is_clamp(coefficients):  # with no branches
                clamp = get_clamp(coefficients)
                a, b = _transform_inner_row(source, step, clamp), _transform_inner_row(source + line_step, step, clamp)
                c = _transform_inner_row(source + 2 * line_step, step, clamp)
                _transform_columns(a, b, c, _transform_inner_row(source + 3 * line_step, step, clamp), target, stride)
                continue
            a = _transform_input_row(source, step, column_mask if row_mask & 1 else 0, coefficients, lanes)
            b = _transform_input_row(source + line_step, step, column_mask if row_mask & 2 else 0, coefficients, lanes)
            c = _transform_input_row(
                source + 2 * line_step, step, column_mask if row_mask & 4 else 0, coefficients, lanes
            )
            d = _transform_input_row(
                source + 3 * line_step, step, column_mask if row_mask & 8 else 0, coefficients, lanes
            )
            _transform_columns(a, b, c, d, target, stride)
        sample, tile_y, tile_x = wrap_position(sample, tile_y, tile_x + 1, tile_rows, tile_columns)


@noinline
def transform_outputs(products: int, stride: int, tile_count: int, filters: int, dst: int) -> bool:
    """dst[line of 2][tile][pixel of 2][filter] = Aᵀ m A, for one panel of filters. Return whether all are finite."""
    second_line, nan_flags = 2 * tile_count * RESULT_PITCH, splat(0)
    for tile in range(tile_count):
        for i in range(0, min(filters, PANEL_WIDTH), LANES):
            source, target = products + tile * PANEL_WIDTH + i, dst + 2 * tile * RESULT_PITCH + i
            a, b = _apply_at(*_load4(source, stride)), _apply_at(*_load4(source + 4 * stride, stride))
            c, d = _apply_at(*_load4(source + 8 * stride, stride)), _apply_at(*_load4(source + 12 * stride, stride))
            left, right = _apply_at(a[0], b[0], c[0], d[0]), _apply_at(a[1], b[1], c[1], d[1])
            store(target, LANES, left[0])
            store(target + RESULT_PITCH, LANES, right[0])
            store(target + second_line, LANES, left[1])
            store(target + second_line + RESULT_PITCH, LANES, right[1])
            nan_flags = fma((left[0] + left[1]) + (right[0] + right[1]), splat(0), nan_flags)
    return not any_nonzero(nan_flags)


@noinline
def transform_output_gradients(
    dy: Matrix, geometry: Geometry, first_tile: int, tile_count: int, first_filter: int, filters: int, dst: int
) -> None:
    """dst[component][tile][filter] = A dy Aᵀ."""
    (tile_rows, tile_columns), step, line_step = count_tiles(geometry), dy.pitch, geometry.output_width * dy.pitch
    sample, tile_y, tile_x = unravel_pixel(first_tile, tile_rows, tile_columns)
    stride, zero = OPERAND_STRIDE, splat(0)
    for tile in range(tile_count):
        origin = dy.address + (sample * geometry.output_height + 2 * tile_y) * line_step + 2 * tile_x * step
        has_right, has_lower = 2 * tile_x + 1 < geometry.output_width, 2 * tile_y + 1 < geometry.output_height
        for i in range(0, filters, LANES):
            source, lanes, target = origin + first_filter + i, filters - i, dst + tile * GRADIENT_PITCH + i
            a = _apply_a(load(source, lanes), load(source + step, lanes) if has_right else zero)
            lower_right = load(source + line_step + step, lanes) if has_lower and has_right else zero
            b = _apply_a(load(source + line_step, lanes) if has_lower else zero, lower_right)
            _store4(target, 4 * stride, _apply_a(a[0], b[0]))
            _store4(target + stride, 4 * stride, _apply_a(a[1], b[1]))
            _store4(target + 2 * stride, 4 * stride, _apply_a(a[2], b[2]))
            _store4(target + 3 * stride, 4 * stride, _apply_a(a[3], b[3]))
        sample, tile_y, tile_x = wrap_position(sample, tile_y, tile_x + 1, tile_rows, tile_columns)


@noinline
def transform_weight_gradients(products: int, filters: int, channels: int) -> bool:
    """Replace the first nine components by Gᵀ m G, the gradients of the nine taps. Return whether all are finite."""
    stride, nan_flags = PRODUCT_STRIDE, splat(0)
    for index in range(filters):
        for source in range(products + index * GRADIENT_PITCH, products + index * GRADIENT_PITCH + channels, LANES):
            a, b = _apply_gt(*_load4(source, stride)), _apply_gt(*_load4(source + 4 * stride, stride))
            c, d = _apply_gt(*_load4(source + 8 * stride, stride)), _apply_gt(*_load4(source + 12 * stride, stride))
            for kx in range(3):
                column = _apply_gt(a[kx], b[kx], c[kx], d[kx])
                for ky in range(3):
                    store(source + (3 * ky + kx) * stride, LANES, column[ky])
                nan_flags = fma(column[0] + column[2], splat(0), nan_flags)
    return not any_nonzero(nan_flags)
