// A titled grid of small images that the kernel has already coloured.

import { h, prepareCanvas } from "../shared/dom.js";
import { toTypedArray } from "../shared/util.js";
import "./thumbnails.css";

export class Thumbnails {
  constructor(pane, gap = 3) {
    this.gap = gap;
    this.caption = h("div.cl-faint.cl-clip");
    this.canvas = h("canvas", { role: "img" });
    this.container = h("div.cl-space", {}, this.canvas);
    this.element = h("figure.cl-thumbnails", {}, this.caption, this.container);
    pane.onResize(this.container, () => {
      this.size = [this.container.clientWidth, this.container.clientHeight];
      this.paint();
    });
  }

  show(grid) {
    this.grid = grid;
    this.caption.textContent = this.caption.title = grid?.title ?? "";
    this.canvas.setAttribute("aria-label", this.caption.title);
    this.paint();
  }

  paint() {
    this.canvas.hidden = !this.grid?.count;
    if (this.canvas.hidden || !this.size) return;
    const { count, width, height, pixels } = this.grid;
    const [[availableWidth, availableHeight], gap] = [this.size, this.gap];
    const getZoom = (columns) =>
      Math.min(
        ((availableWidth + gap) / columns - gap) / width,
        ((availableHeight + gap) / Math.ceil(count / columns) - gap) / height,
        40,
      );
    const columns = Array.from({ length: count }, (_, i) => i + 1).reduce((best, other) =>
      getZoom(other) >= getZoom(best) ? other : best,
    );
    const [tileWidth, tileHeight] = [width, height].map((size) => Math.max(Math.floor(size * getZoom(columns)), 1));
    const context = prepareCanvas(
      this.canvas,
      columns * (tileWidth + gap) - gap,
      Math.ceil(count / columns) * (tileHeight + gap) - gap,
    );
    const strip = new OffscreenCanvas(width, count * height);
    strip.getContext("2d").putImageData(new ImageData(toTypedArray(Uint8ClampedArray, pixels), width), 0, 0);
    for (let i = 0; i < count; i++) {
      context.drawImage(
        strip,
        0,
        i * height,
        width,
        height,
        (i % columns) * (tileWidth + gap),
        Math.floor(i / columns) * (tileHeight + gap),
        tileWidth,
        tileHeight,
      );
    }
  }
}
