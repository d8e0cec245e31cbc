// The text input over an element of a TileGrid.

import { h } from "../shared/dom.js";
import { EXTRA, PADDING } from "./tile-grid-canvas.js";

/** Whether the element that `key` names in `grid` is loaded, and is not padding. */
export function isEditable(grid, key) {
  const element = grid.readElement(grid.parseKey(key));
  return Boolean(element) && !(element.flags & (PADDING | EXTRA));
}

export class ElementEditor {
  /** The input is placed in `diagram`, and gives focus back to `viewport` when it closes. */
  constructor(pane, diagram, viewport, onkeydown) {
    Object.assign(this, { pane, diagram, viewport, key: "" });
    this.input = h("input.cl-editor", {
      type: "text",
      "aria-label": "Value of the cell",
      onkeydown,
      oninput: () => (this.isEdited = true),
      onblur: () => this.close(true),
    });
  }

  /**
   * Opens on the element `key` of `grid`, with `text`, or by default with its value selected.
   * `exactText` is that value if the element shows it rounded.
   */
  open(grid, key, text, exactText) {
    const { input } = this;
    const gridIndex = grid.parseKey(key);
    const [x, y, width, height] = grid.getPixelBounds(...gridIndex);
    const original = (exactText ?? grid.readElement(gridIndex).text ?? "").replace("≈", "").replaceAll("−", "-");
    const [editorWidth, editorHeight] = [Math.max(width, 60, 10 * original.length + 8), Math.max(height, 24)];
    const [left, top] = [grid.x + x + (width - editorWidth) / 2, grid.y + y + (height - editorHeight) / 2];
    input.style.cssText = `left: ${Math.max(left, 0)}px; top: ${top}px; width: ${editorWidth}px; height: ${editorHeight}px`;
    Object.assign(this, { key, original, isEdited: text !== undefined });
    input.value = text ?? original;
    this.diagram.append(input);
    input.focus({ preventScroll: true });
    if (text === undefined) input.select();
  }

  /** Closes the input. With `commit`, sends its value to the kernel if it has changed. */
  close(commit) {
    const { key, original, input } = this;
    if (!key) return;
    this.key = "";
    if (document.activeElement === input) this.viewport.focus({ preventScroll: true });
    input.remove();
    if (commit && input.value.trim() && input.value !== original)
      this.pane.sendRequest("element_value", { key, text: input.value });
  }
}
