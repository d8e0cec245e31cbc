// Paints feature maps on a canvas, and finds the element under the pointer.

import { formatNumber } from "../shared/format.js";
import { toTypedArray } from "../shared/util.js";

const NON_FINITE_COLOUR = 0xffff00ff; // magenta, which is in neither palette

/** Fills `pixels` with the colours of `values`. A step runs this for over 100,000 elements, so it allocates nothing. */
function applyPalette(values, palette, low, high, pixels) {
  const lastIndex = palette.length - 1;
  for (let i = 0; i < pixels.length; i++) {
    const position = ((values[i] - low) / (high - low)) * lastIndex + 0.5;
    const index = position >= lastIndex ? lastIndex : position > 0 ? position | 0 : 0;
    pixels[i] = Number.isFinite(values[i]) ? palette[index] : NON_FINITE_COLOUR;
  }
}

/** Maps from the kernel: their `channels` and `sampled_shape`, and either `values` and `limits`, or RGBA `pixels`. */
export class FeatureMaps {
  constructor(maps, viewState) {
    Object.assign(this, maps);
    this.values = maps.values && toTypedArray(Float32Array, maps.values);
    this.pixels = maps.pixels && toTypedArray(Uint32Array, maps.pixels);
    this.positionOffsets = maps.position_offsets && toTypedArray(Uint32Array, maps.position_offsets);
    this.palette = toTypedArray(Uint32Array, viewState.palette);
    this.array = viewState.array;
    this.count = this.channels.length;
  }

  /** The flat index in the whole array of an element that was sent, or null past the end of a wrapped vector. */
  getFlatIndex(map, row, column) {
    if (this.positionOffsets) return this.map_offsets[map] + this.positionOffsets[this.getBufferIndex(0, row, column)];
    const index =
      (this.channels[map] * this.full_shape[0] + row * this.steps[0]) * this.full_shape[1] + column * this.steps[1];
    return index < this.array.size ? this.array.offset + index : null;
  }

  getBufferIndex(map, row, column) {
    return (map * this.sampled_shape[0] + row) * this.sampled_shape[1] + column;
  }

  getColour(map, value) {
    const pixels = new Uint32Array(1);
    applyPalette(Float32Array.of(value), this.palette, ...this.limits[map], pixels);
    return pixels[0];
  }

  paint(context, map, x, y, width, height, showsNumbers = true) {
    const [rows, columns] = this.sampled_shape;
    const image = new ImageData(columns, rows);
    const pixels = new Uint32Array(image.data.buffer);
    const start = this.getBufferIndex(map, 0, 0);
    if (this.pixels) pixels.set(this.pixels.subarray(start, start + pixels.length));
    else applyPalette(this.values.subarray(start), this.palette, ...this.limits[map], pixels);
    for (
      let column = columns - 1;
      this.values && column >= 0 && this.getFlatIndex(map, rows - 1, column) === null;
      column--
    ) {
      pixels[(rows - 1) * columns + column] = 0;
    }
    this.buffer ??= new OffscreenCanvas(columns, rows);
    this.buffer.getContext("2d").putImageData(image, 0, 0);
    context.drawImage(this.buffer, x, y, width, height);
    const [elementWidth, elementHeight] = [width / columns, height / rows];
    if (elementWidth < 30 || elementHeight < 16 || this.pixels || !showsNumbers) return;
    context.save();
    Object.assign(context, {
      font: `${Math.min(14, elementWidth / 3.6)}px system-ui, sans-serif`,
      textAlign: "center",
      textBaseline: "middle",
    });
    pixels.forEach((pixel, i) => {
      if (!pixel) return;
      const brightness = 0.3 * (pixel & 255) + 0.59 * ((pixel >> 8) & 255) + 0.11 * ((pixel >> 16) & 255);
      context.fillStyle = brightness > 140 ? "#000" : "#fff";
      const [centreX, centreY] = [
        x + ((i % columns) + 0.5) * elementWidth,
        y + (Math.floor(i / columns) + 0.5) * elementHeight,
      ];
      context.fillText(
        formatNumber(this.values[start + i], elementWidth > 56 ? 3 : 2),
        centreX,
        centreY,
        elementWidth - 2,
      );
    });
    context.restore();
  }

  /** The element at the fractions `down` and `across` of a map's height and width, or null outside it. */
  getElementAt(map, down, across) {
    if (map >= this.count || Math.min(map, down, across) < 0 || Math.max(down, across) >= 1) return null;
    const [row, column] = [Math.floor(down * this.sampled_shape[0]), Math.floor(across * this.sampled_shape[1])];
    if (this.pixels) return { map, row, column };
    let flat = this.getFlatIndex(map, row, column);
    if (flat === null) return null;
    const indices = [];
    for (const size of [...this.array.shape].reverse()) {
      indices.unshift(flat % size);
      flat = Math.floor(flat / size);
    }
    const position = this.getBufferIndex(map, row, column);
    return { indices, position, value: this.values[position], map, row, column };
  }
}

export function getCssGradient(palette) {
  const stop = (i) =>
    `rgb(${[0, 8, 16].map((shift) => (palette[Math.round((i / 12) * (palette.length - 1))] >> shift) & 255)})`;
  return `linear-gradient(90deg, ${Array.from({ length: 13 }, (_, i) => stop(i))})`;
}
