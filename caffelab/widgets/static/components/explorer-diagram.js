// The explorer's grids, placed in a viewport that scrolls if their numbers need more room than it has.

import { h } from "../shared/dom.js";
import { bindKeys } from "../shared/keyboard.js";
import { TileGrid } from "./tile-grid.js";

const CLIP_DURATION_MS = 250;

export class ExplorerDiagram {
  grids = [];
  element = h("div.cl-diagram");
  frame = h("div.cl-diagram-frame", {}, this.element); // It has the size of `element` after scaling.
  viewport = bindKeys(
    h("div.cl-viewport", {}, this.frame),
    "The pictures. P pins a cell of each in turn, and the arrow keys move the pin.",
  );

  /** `state` is shared with the grids: the play position, the quiz state and the colours. */
  constructor(pane, state) {
    Object.assign(this, { pane, state });
    this.viewport.addEventListener("scroll", () => this.removeClip());
  }

  /** The vertical and horizontal pixel ranges that the viewport can show. After a DOM write, this forces a layout. */
  measureViewport() {
    const { scrollTop, scrollLeft, offsetHeight, offsetWidth } = this.viewport;
    const maxHeight = parseFloat(getComputedStyle(this.viewport).maxHeight) || offsetHeight;
    return [
      [scrollTop, scrollTop + maxHeight],
      [scrollLeft, scrollLeft + offsetWidth],
    ];
  }

  /**
   * Skips the elements outside `ranges`, from `measureViewport`, until the viewport scrolls or a timeout expires, since a
   * slider that is being dragged soon replaces the grids. Call it after `show`.
   */
  clipToRanges(ranges) {
    this.state.clipRanges = ranges.map((range) => range.map((pixel) => pixel / this.state.diagramScale));
    this.clipTimer = setTimeout(() => this.removeClip(), CLIP_DURATION_MS);
  }

  removeClip() {
    if (!this.state.clipRanges) return;
    this.state.clipRanges = null;
    this.grids.forEach((grid) => grid.draw());
  }

  /** The entry of an offline view state's `layouts` that suits the viewport. */
  chooseLayout({ layouts }) {
    return layouts?.find((layout) => layout.min_width <= this.viewport.offsetWidth) ?? layouts?.at(-1);
  }

  /**
   * Replaces the grids. In the result, `isSame` is whether they are the previous arrays, and `needsZoom` whether those
   * were zoomed, in a layout whose scroll positions no longer apply.
   */
  show(viewState) {
    const [previousGrids, { version }] = [this.grids, viewState];
    const layout = (this.layout = this.chooseLayout(viewState)) ?? viewState;
    const { width, height, scale } = layout;
    this.resultName = viewState.result_name;
    const requestPatch = (name, details, callback) =>
      this.pane.sendLatestRequest("patch", { version, ...details }, (patch) => patch.levels && callback(patch), name);
    Object.assign(this.state, {
      gridWidth: viewState.grid_width,
      quizHidesRings: viewState.quiz_hides_rings,
      diagramScale: scale,
      clipRanges: null,
    });
    clearTimeout(this.clipTimer);
    this.grids = viewState.grids.map(
      (grid, index) => new TileGrid({ ...grid, ...layout.grids[index] }, this.state, requestPatch),
    );
    Object.assign(this.element.style, { width: `${width}px`, height: `${height}px`, scale });
    Object.assign(this.frame.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    this.operators = layout.operators.map(([x, y, sign]) =>
      h("span.cl-sign", { style: `left: ${x}px; top: ${y}px; font-size: ${layout.operator_size}px` }, sign),
    );
    const isEqual = (describe) => this.grids.every((grid, i) => describe(grid) === describe(previousGrids[i]));
    const isSame = isEqual((grid) => `${grid?.name} ${grid?.maps}`);
    const keepsZoom = isSame && isEqual((grid) => `${grid.grid_shape} ${grid.pixelSize} ${grid.canZoom}`);
    for (const [index, { zoom, scrollOrigin }] of keepsZoom ? previousGrids.entries() : [])
      if (zoom) this.grids[index].moveTo(scrollOrigin, [0, 0], zoom);
    return { isSame, needsZoom: isSame && !keepsZoom && previousGrids.some((grid) => grid.zoom) };
  }

  /** Puts the grids of `show` in the page. Draw them first: an attached canvas forces a layout to resolve its font. */
  attachGrids() {
    this.element.replaceChildren(...this.grids.map((grid) => grid.element), ...this.operators);
  }

  findGrid(key) {
    return this.grids.find(({ name }) => name === key.split(":")[0]);
  }

  /** The key of the element that is `down` rows and `across` columns from `key` in reading order, or "" if none is. */
  offsetKey(key, [down, across]) {
    const grid = this.findGrid(key);
    const index = grid.getFlatIndex(key.split(":").slice(1).map(Number)) + down * grid.maps[2] + across;
    return index >= 0 && index < grid.elementCount ? grid.getKeyAtFlatIndex(index) : "";
  }

  /** Whether `key` names an element that shows a question mark. */
  isQuestion(key) {
    const grid = this.findGrid(key);
    return Boolean(grid?.isMasked(...grid.parseKey(key)) && grid.hasValue(key));
  }

  /** The first question after `key`, wrapping around, or "". Without a key, the pass's result is first. */
  findNextQuestion(key) {
    const results = this.grids.filter((grid) => grid.is_result);
    const first = results.includes(this.findGrid(key))
      ? this.findGrid(key)
      : results.find((grid) => grid.name === this.resultName);
    const start = first === this.findGrid(key) ? first.getFlatIndex(key.split(":").slice(1).map(Number)) + 1 : 0;
    for (const grid of new Set([first, ...results])) {
      for (let offset = 0; offset < grid.elementCount; offset++) {
        const candidate = grid.getKeyAtFlatIndex((offset + (grid === first ? start : 0)) % grid.elementCount);
        if (this.isQuestion(candidate)) return candidate;
      }
    }
    return "";
  }

  /** Scrolls the viewport by the least distance that shows the element `key`. */
  scrollTo(key) {
    const [grid, { viewport }] = [this.findGrid(key), this];
    if (!grid?.font_size) return;
    const [x, y, width, height] = grid.getPixelBounds(...grid.parseKey(key));
    const fit = (offset, start, length, size) => Math.min(Math.max(offset, start + length - size), start);
    viewport.scrollLeft = fit(viewport.scrollLeft, grid.x + x, width, viewport.clientWidth);
    viewport.scrollTop = fit(viewport.scrollTop, grid.y + y, height, viewport.clientHeight);
  }
}
