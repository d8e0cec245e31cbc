// A deletion or insertion chart, whose paths and labels come from Python.

import { h } from "../shared/dom.js";
import { createRangeLabels } from "./features.js";

export function createCurveChart({ title, x_label, y_label, curves, ends }) {
  const getClass = ({ is_random }) => (is_random ? ".cl-random" : "");
  return h(
    "div.cl-curve-chart",
    {},
    h("h4.cl-clip", {}, title),
    h(
      "div.cl-curve-plot",
      {},
      createRangeLabels([ends[0], y_label, ends[1]]),
      h(
        "svg",
        { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": title },
        curves.map((curve) => h(`path${getClass(curve)}`, { d: curve.path })),
      ),
      createRangeLabels(["0%", x_label, "100%"]),
    ),
    curves.map((curve) => h("div.cl-row", {}, h(`i.cl-curve-key${getClass(curve)}`), curve.label)),
  );
}
