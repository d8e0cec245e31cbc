// The contents of BlobView's side panel, above and below the enlarged map.

import { h } from "../shared/dom.js";
import { getCssGradient } from "./feature-maps.js";
import { createAnnotatedImage, createClassBar, createLegend, createRangeLabels, createSwatch } from "./features.js";

const createLine = (name, ...content) => h("div.cl-line", {}, h("span.cl-faint", {}, name), ...content);

/** Returns the top classes, the predictions, and a heading with `title` and the display toggles. */
export function createDetailHeader(viewState, title, setOptions, setTarget) {
  const { on_image } = viewState.detail;
  const createToggle = (name, title) =>
    h(
      "button.cl-button",
      {
        type: "button",
        title,
        "data-key": name,
        "aria-pressed": String(viewState.options[name]),
        onclick: () => setOptions({ [name]: !viewState.options[name] }),
      },
      name,
    );
  return [
    viewState.classes.length > 0 && [
      h("h4", {}, "top classes"),
      ...viewState.classes.map((row) => createClassBar(row, setTarget)),
    ],
    viewState.predictions && [
      h("h4", {}, "on the picture"),
      createAnnotatedImage(viewState.predictions, 200),
      h("div.cl-under", {}, createLegend(viewState.predictions.legend.slice(0, 4))),
    ],
    h(
      "div.cl-row",
      {},
      h("h4.cl-grow.cl-clip", {}, title),
      on_image && createToggle("overlay", "Lay the map over the picture"),
      viewState.has_colour && createToggle("colour", "Show the three channels of each filter as one colour picture"),
    ),
  ];
}

/** Returns the colour bar, origin and receptive field of the `detail` map, and the statistics of the sample. */
export function createDetailFooter(viewState, detail, goToOrigin) {
  const { origin, measure, field } = detail;
  const { heights } = viewState.histogram;
  const bars = heights.map((height, i) => `M${i + 0.1} 1v${-height}h0.8v${height}z`).join("");
  return [
    detail.values && [
      h("div.cl-colours", { style: `background: ${getCssGradient(detail.palette)}` }),
      createRangeLabels(detail.ends),
    ],
    ...(detail.tokens ?? []).map(({ name, index, value, number }) => {
      const colour = detail.getColour(0, number ?? NaN);
      const swatch = createSwatch(`rgb(${[0, 8, 16].map((shift) => (colour >> shift) & 255)})`);
      return h(
        "div.cl-line.cl-token",
        { title: index },
        swatch,
        h("span.cl-grow.cl-clip", {}, name),
        h("b", {}, value),
      );
    }),
    origin &&
      createLine(
        "from",
        createSwatch(origin.colour),
        h(
          "button.cl-clip",
          { type: "button", title: "Go there", onclick: () => goToOrigin(origin) },
          `${origin.name} [${origin.cursor.channel}]`,
        ),
      ),
    measure && createLine(...measure),
    field && createLine(`(${field.element.join(", ")}) sees`, h("span.cl-clip", {}, field.extent)),
    h("h4", {}, "all values"),
    h(
      "svg.cl-histogram",
      { viewBox: `0 0 ${heights.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" },
      h("path", { d: bars }),
    ),
    createRangeLabels(viewState.histogram.ends),
    h(
      "div.cl-statistics",
      {},
      viewState.summary.map(([name, value]) => h("span", {}, h("span.cl-faint", {}, `${name} `), value)),
    ),
    viewState.hint && h("p.cl-hint", {}, viewState.hint),
  ];
}
