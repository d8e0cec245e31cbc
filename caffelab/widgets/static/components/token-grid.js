// The queries or keys of an attention, and a panel that draws values for them over the image.

import { h } from "../shared/dom.js";
import { toTypedArray } from "../shared/util.js";
import { toPositionStyle } from "./features.js";

const NON_FINITE_COLOUR = 0xffff00ff;

/** Token IDs count the patches in row-major order, then the other tokens. `ids` has one for each row or column. */
export class Tokens {
  constructor(tokens) {
    Object.assign(this, tokens, { ids: toTypedArray(Int32Array, tokens.ids) });
  }

  isPatch(id) {
    return id >= 0 && id < this.patch_count;
  }

  /** The [row, column] of a patch. */
  getElement(id) {
    return [Math.floor(id / this.size[1]), id % this.size[1]];
  }

  getName(id) {
    if (this.isPatch(id)) return `patch (${this.getElement(id).join(", ")})`;
    return id < 0 ? "padding" : (this.names[id - this.patch_count] ?? `token ${id}`);
  }
}

/** Returns the fractions of the height and width of an event's target at which the pointer is, each below 1. */
export function getPointerFractions({ clientX, clientY, currentTarget }) {
  const { top, left, height, width } = currentTarget.getBoundingClientRect();
  return [(clientY - top) / height, (clientX - left) / width].map((part) => Math.min(Math.max(part, 0), 0.9999));
}

/** The input image, with a canvas of one pixel for each patch of `tokens` over it. */
export class PatchPanel {
  constructor(tokens, source, [height, width]) {
    this.tokens = tokens;
    this.canvas = h("canvas.cl-pixelated", { width: tokens.size[1], height: tokens.size[0] });
    this.area = h("div.cl-patch-area", { style: toPositionStyle(tokens.bounds) }, this.canvas);
    this.markers = new Map();
    const style = `aspect-ratio: ${width} / ${height}; max-width: calc(var(--max-height) * ${width / height})`;
    const image = h(width < 100 ? "img.cl-pixelated" : "img", { src: source, alt: "" });
    this.element = h("div.cl-annotated-image", { style }, image, this.area);
  }

  /** The ID of the patch under the pointer, for an event of `area`. */
  getPatchAt(event) {
    const [row, column] = getPointerFractions(event).map((part, axis) => Math.floor(part * this.tokens.size[axis]));
    return row * this.tokens.size[1] + column;
  }

  /** Outlines the patch `id` with the marker of class `name`, or hides that marker if `id` is no patch. */
  setMarker(name, id) {
    if (!this.markers.has(name)) this.markers.set(name, this.area.appendChild(h(`div.cl-patch-marker.${name}`)));
    const marker = this.markers.get(name);
    marker.hidden = !this.tokens.isPatch(id);
    const [[row, column], [height, width]] = [this.tokens.getElement(id), this.tokens.size.map((size) => 100 / size)];
    marker.style.cssText = toPositionStyle([column * width, row * height, width, height]);
  }

  /** Colors each patch of `ids` by its entry of `weights`, and returns the largest, which ends the scale. */
  paint(ids, weights, palette) {
    const image = new ImageData(this.canvas.width, this.canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const limit = weights.reduce((max, weight, i) => (this.tokens.isPatch(ids[i]) && weight > max ? weight : max), 0);
    weights.forEach((weight, i) => {
      if (this.tokens.isPatch(ids[i]))
        pixels[ids[i]] = palette[Math.round((weight / (limit || 1)) * (palette.length - 1))] ?? NON_FINITE_COLOUR;
    });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
    return limit;
  }
}

/** A bar for each key, for keys that are not patches. It has the interface of PatchPanel. */
export class BarPanel {
  constructor(count) {
    [this.count, this.bars, this.marker] = [count, h("path"), h("rect", { width: 1, height: 1 })];
    const properties = { viewBox: `0 0 ${count} 1`, preserveAspectRatio: "none" };
    this.element = this.area = h("div.cl-key-bars", {}, h("svg", properties, this.marker, this.bars));
  }

  getPatchAt(event) {
    return Math.floor(getPointerFractions(event)[1] * this.count);
  }

  setMarker(name, id) {
    if (name === "cl-key") this.marker.setAttribute("x", id);
  }

  paint(ids, weights) {
    const limit = weights.reduce((max, weight) => (weight > max ? weight : max), 0);
    const drawBar = (weight, i) => `M${i + 0.08} 1V${1 - (weight / limit || 0)}h0.84V1z`;
    this.bars.setAttribute("d", Array.from(weights, drawBar).join(""));
    return limit;
  }
}
