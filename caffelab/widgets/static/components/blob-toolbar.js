// BlobView's heading, and its sort and colour scale menus.

import { markRepeatable } from "../shared/activation.js";
import { h, setChildren } from "../shared/dom.js";
import { createSelect, createToggleGroup } from "../shared/inputs.js";

/** Draws the layer's name, the sample input and the data/diff switch. `select` moves the cursor. */
export function drawHeading(heading, viewState, select) {
  const sample = h("input", {
    type: "number",
    min: 0,
    max: viewState.sample_count - 1,
    value: viewState.sample,
    "data-key": "sample",
    onchange: () =>
      select({
        sample: (sample.value = Math.min(Math.max(0, Math.floor(Number(sample.value))), viewState.sample_count - 1)),
      }),
  });
  setChildren(
    heading,
    h("strong", {}, viewState.layer),
    h("span.cl-faint.cl-grow.cl-clip", { title: viewState.description }, viewState.description),
    viewState.sample_count > 1 && h("label.cl-row", {}, h("span.cl-faint", {}, "sample"), sample),
    createToggleGroup(
      [
        [false, "data"],
        [true, "diff"],
      ],
      viewState.diff,
      (diff) => select({ diff }),
    ),
  );
}

/** Draws the menus. `setOptions` sends changed options, and `getMaxMagnitude` gives the default fixed scale. */
export function drawMenus(
  tools,
  { options: { order, scale }, is_sortable, detail: { pixels } },
  setOptions,
  getMaxMagnitude,
) {
  const orders = [
    ["index", "by index"],
    ["strength", "by strength"],
    ["contrast", "by contrast"],
    ["sparsity", "by sparsity"],
    ["class", "by weight in class"],
  ];
  const isFixed = typeof scale === "number";
  const scales = [
    ["map", "scale per map"],
    ["layer", "scale per layer"],
    ["fixed", "fixed scale"],
  ];
  const onchange = ({ target }) => setOptions({ scale: Number(target.value) });
  setChildren(
    tools,
    is_sortable && markRepeatable(createSelect("Sort", orders, order, (order) => setOptions({ order }))),
    !pixels &&
      markRepeatable(
        createSelect("Colour scale", scales, isFixed ? "fixed" : scale, (scale) =>
          setOptions({ scale: scale === "fixed" ? getMaxMagnitude() : scale }),
        ),
      ),
    !pixels &&
      isFixed &&
      h("input", {
        type: "number",
        step: "any",
        value: scale,
        "aria-label": "End of the scale",
        "data-key": "end",
        onchange,
      }),
  );
}
