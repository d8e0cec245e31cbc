// The explorer's text: the derivation of an element, the layer's code, and the notes on the pass.

import { h, renderIfChanged } from "../shared/dom.js";

const HINTS = {
  sandbox: "Point at any cell. Click to pin it, or to type in it. Space plays, P pins, and the arrow keys move.",
  fixed: "Point at any cell, or tap it. Space plays, P pins, and the arrow keys move.",
  zoomable: "Point at any cell, and click to pin it. Double-click to see the numbers there, and drag to move.",
};

export class ExplorerCaptions {
  derivation = h("div.cl-derivation", { "aria-live": "polite" });
  code = h("pre.cl-code");
  notes = h("div.cl-notes");

  showHint({ sandbox, grids }) {
    const hint = grids.some((grid) => !grid.font_size) ? HINTS.zoomable : sandbox ? HINTS.sandbox : HINTS.fixed;
    this.derivation.replaceChildren(h("span.cl-faint", {}, hint));
  }

  /** Shows the equation of the element `key` of `grid`, in agreement with what the grid shows there. */
  showDerivation(highlight, grid, key) {
    let [subject, expansion, result, remark] = highlight.derivation;
    const gridIndex = grid.parseKey(key);
    const stage = grid.partialSums && highlight.stages?.find(([endPosition]) => grid.state.place < endPosition);
    if (grid.isMasked(...gridIndex)) {
      [expansion, remark] = highlight.question ?? [expansion, remark];
      result &&= "?";
    } else if (stage) {
      [, expansion, remark] = stage;
      result &&= grid.readElement(gridIndex).text;
    }
    this.derivation.replaceChildren(
      h("b", {}, subject),
      expansion,
      result && (result.startsWith("≈") ? " " : " = "),
      h("b.cl-result", {}, result),
      h("span.cl-faint", {}, `  ${remark}`),
    );
  }

  /** Shows the source `lines`, and marks those that compute a grid of `gridNames`. */
  showCode(lines, gridNames) {
    const tags = lines.map(([, names]) => (names.some((name) => gridNames.includes(name)) ? "mark" : "span"));
    renderIfChanged(this.code, [lines, tags], () =>
      this.code.replaceChildren(...lines.map(([text], index) => h(tags[index], {}, `${text}\n`))),
    );
  }

  showNotes(viewState, isQuiz) {
    const lines = [viewState.equation, ...viewState.formula].map((line) => h("span", {}, line));
    const remarks = isQuiz ? viewState.quiz_remarks : viewState.remarks;
    this.notes.replaceChildren(h("div.cl-formula", {}, lines), remarks.join(" "));
  }
}
