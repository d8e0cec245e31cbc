// One array of the explorer: a viewport onto a grid of elements that can be far larger than the screen.

import { h } from "../shared/dom.js";
import { toTypedArray } from "../shared/util.js";
import { BLANK, drawGrid, drawHighlight } from "./tile-grid-canvas.js";

const ZOOMED_ELEMENT_SIZE = [24, 60]; // height and width in pixels on screen

const decodePatch = (patch) => ({
  ...patch,
  levels: toTypedArray(Uint8Array, patch.levels),
  flags: toTypedArray(Uint8Array, patch.flags),
});

/** Pairs are [vertical, horizontal] throughout. `state` holds the explorer's play position, quiz state and colours. */
export class TileGrid {
  constructor(layout, state, requestPatch) {
    Object.assign(this, layout, { state, requestPatch, palette: toTypedArray(Uint32Array, layout.palette) });
    this.overview = decodePatch(layout.overview);
    this.pixelSize = [layout.height, layout.width];
    this.overviewScale = this.pixelSize.map((pixels, axis) => pixels / this.grid_shape[axis]);
    this.zoom = 0; // from 0, the overview, to 1
    this.scrollOrigin = [0, 0]; // the grid point at the top left
    this.base = h("canvas", { role: "img", "aria-label": `${layout.title}, ${layout.shape}` });
    this.overlay = h("canvas.cl-overlay", { width: 0, height: 0 });
    const title = h("figcaption", {}, h("b", {}, layout.title), " ", h("span.cl-faint", {}, layout.shape));
    const style = `left: ${layout.x}px; top: ${layout.y}px; width: ${layout.width}px; height: ${layout.height}px`;
    this.element = h("figure.cl-tile-grid", { style, "data-name": layout.name }, title, this.base, this.overlay);
  }

  get canZoom() {
    return !this.font_size;
  }

  get elementCount() {
    return this.maps[0] * this.maps[1] * this.maps[2];
  }

  /** The levels and texts, by flat index, that replace the grid's own while playback accumulates it. */
  get partialSums() {
    return this.state.partialSums?.[this.name];
  }

  /** An element's height and width in pixels at full zoom. It is never larger than the viewport. */
  get zoomedScale() {
    return ZOOMED_ELEMENT_SIZE.map((size, axis) => Math.min(size / this.state.diagramScale, this.pixelSize[axis]));
  }

  /** An element's height and width in pixels, interpolated geometrically between the overview and full zoom. */
  get scale() {
    if (!this.zoom || !this.canZoom) return this.overviewScale;
    const { zoomedScale } = this;
    return this.overviewScale.map((size, axis) => size * Math.max(zoomedScale[axis] / size, 1) ** this.zoom);
  }

  /** Scrolls so that the grid point `point` is at `pixel` of the viewport, within the grid's bounds. */
  moveTo(point, pixel = this.pixelSize.map((size) => size / 2), zoom = this.zoom) {
    this.zoom = Math.min(Math.max(zoom, 0), 1);
    this.scrollOrigin = this.scale.map((scale, axis) =>
      Math.max(Math.min(point[axis] - pixel[axis] / scale, this.grid_shape[axis] - this.pixelSize[axis] / scale), 0),
    );
    this.draw();
    this.fetchDetail();
  }

  getGridPoint(pixel) {
    return this.scale.map((scale, axis) => this.scrollOrigin[axis] + pixel[axis] / scale);
  }

  /** The [map, row, column] at a grid index, or null in a gap between maps. */
  getElementAt([row, column]) {
    const [y, x] = [row % this.pitch[0], column % this.pitch[1]];
    const map = Math.floor(row / this.pitch[0]) * this.maps_per_row + Math.floor(column / this.pitch[1]);
    const isInside =
      Math.min(row, column) >= 0 &&
      column < this.grid_shape[1] &&
      map < this.maps[0] &&
      y < this.maps[1] &&
      x < this.maps[2];
    return isInside ? [map, y, x] : null;
  }

  /** The grid index under a pixel. If elements are under 6 pixels, a gap counts as the preceding element. */
  getGridIndexAt(pixel) {
    const gridIndex = this.getGridPoint(pixel).map(Math.floor);
    return Math.min(...this.scale) >= 6
      ? gridIndex
      : gridIndex.map((index, axis) => index - Math.max((index % this.pitch[axis]) - this.maps[axis + 1] + 1, 0));
  }

  /** The key, "grid:map:row:column", of the element at a grid index, or "" in a gap. */
  getKeyAt(gridIndex) {
    const element = this.getElementAt(gridIndex);
    return element ? [this.name, ...element].join(":") : "";
  }

  /** The grid index of the element that `key` names. */
  parseKey(key) {
    return this.getGridIndex(key.split(":").slice(1).map(Number));
  }

  getGridIndex([map, y, x]) {
    return [Math.floor(map / this.maps_per_row) * this.pitch[0] + y, (map % this.maps_per_row) * this.pitch[1] + x];
  }

  /** The index of an element in reading order: by map, then by row. */
  getFlatIndex([map, y, x]) {
    return (map * this.maps[1] + y) * this.maps[2] + x;
  }

  getKeyAtFlatIndex(index) {
    const [, height, width] = this.maps;
    return [this.name, Math.floor(index / (height * width)), Math.floor(index / width) % height, index % width].join(
      ":",
    );
  }

  /** Left, top, width and height in pixels. */
  getPixelBounds(row, column, height = 1, width = 1) {
    const [down, across] = this.scale;
    return [
      (column - this.scrollOrigin[1]) * across,
      (row - this.scrollOrigin[0]) * down,
      width * across,
      height * down,
    ];
  }

  getVisibleRanges() {
    return this.scale.map((scale, axis) => [
      Math.floor(this.scrollOrigin[axis]),
      Math.min(Math.ceil(this.scrollOrigin[axis] + this.pixelSize[axis] / scale), this.grid_shape[axis]),
      Math.max(Math.floor(1 / scale), 1),
    ]);
  }

  /** The visible ranges, restricted to `state.clipRanges`, which are in the diagram's pixels. */
  getDrawnRanges() {
    const [ranges, { clipRanges }, origin] = [this.getVisibleRanges(), this.state, [this.y, this.x]];
    if (!clipRanges) return ranges;
    return ranges.map(([first, end], axis) => {
      const [low, high] = clipRanges[axis].map(
        (pixel) => this.scrollOrigin[axis] + (pixel - origin[axis]) / this.scale[axis],
      );
      return [Math.max(first, Math.floor(low) - 1), Math.min(end, Math.ceil(high))];
    });
  }

  fetchDetail() {
    if (!this.zoom || this.overview.texts) return;
    const [rows, columns] = this.getVisibleRanges();
    this.requestPatch(this.name, { name: this.name, rows, columns }, (patch) => {
      this.detail = decodePatch(patch);
      this.draw();
    });
  }

  /** The text and flags at a grid index, or null if no patch contains it. The text is undefined until it is loaded. */
  readElement([row, column]) {
    for (const patch of this.detail ? [this.detail, this.overview] : [this.overview]) {
      const [i, j] = [(row - patch.rows[0]) / patch.rows[2], (column - patch.columns[0]) / patch.columns[2]];
      if (
        !Number.isInteger(i) ||
        !Number.isInteger(j) ||
        Math.min(i, j) < 0 ||
        i >= patch.rows[1] ||
        j >= patch.columns[1]
      )
        continue;
      const index = i * patch.columns[1] + j;
      const text = this.partialSums?.texts[this.getFlatIndex(this.getElementAt([row, column]))] ?? patch.texts?.[index];
      return { text, flags: patch.flags[index] };
    }
    return null;
  }

  /** Whether the element `key` has a value, as far as is known. */
  hasValue(key) {
    return !(this.readElement(this.parseKey(key))?.flags & BLANK);
  }

  isUnfilled(row, column) {
    const { place, gridWidth } = this.state;
    if (place === null || !this.fill_axis) return false;
    return (
      { rows: row, columns: column, both: (row % this.pitch[0]) * gridWidth + (column % this.pitch[1]) }[
        this.fill_axis
      ] > place
    );
  }

  isMasked(row, column) {
    return (
      this.state.quiz &&
      this.is_result &&
      !this.state.revealed.has([this.name, ...(this.getElementAt([row, column]) ?? [])].join(":"))
    );
  }

  draw() {
    drawGrid(this);
    this.setHighlight(this.highlight);
  }

  setHighlight(highlight = {}) {
    this.highlight = highlight;
    drawHighlight(this, highlight);
  }

  /** When zoomed in, scrolls the minimum distance that shows the first rectangle. */
  reveal(rectangles, zoom = this.zoom) {
    if (!this.canZoom || (!zoom && !this.zoom)) return;
    const rectangle = rectangles?.[0] ?? [0, 0, 0, 1, 1];
    const size = rectangle.slice(3);
    const before = this.getGridPoint(this.pixelSize.map((pixels) => pixels / 2));
    const centre = this.getGridIndex(rectangle).map((start, axis) => {
      const visibleCount = this.pixelSize[axis] / this.zoomedScale[axis];
      const [low, high] =
        size[axis] > visibleCount
          ? [start + visibleCount / 2, start + size[axis] - visibleCount / 2]
          : [start + size[axis] - visibleCount / 2, start + visibleCount / 2];
      return zoom === this.zoom
        ? Math.min(Math.max(before[axis], low), high)
        : start + Math.min(size[axis], visibleCount) / 2;
    });
    this.moveTo(centre, undefined, zoom);
  }
}
