// The strip of a layer's bottoms, parameters and tops.

import { h, setChildren } from "../shared/dom.js";
import { createIcon } from "../shared/inputs.js";

const STRIP_PADDING = 10; // pixels, as in blob.css

function drawBox({ size: [width, height], depth }) {
  const [dx, dy] = [depth, depth * 0.55];
  const createFace = (name, points) => h(`polygon.${name}`, { points: points.join(" ") });
  return h(
    "svg",
    { width: width + dx + 2, height: height + dy + 2, viewBox: `-1 ${-dy - 1} ${width + dx + 2} ${height + dy + 2}` },
    createFace("cl-top-face", [0, 0, dx, -dy, width + dx, -dy, width, 0]),
    createFace("cl-side", [width, 0, width + dx, -dy, width + dx, height - dy, width, height]),
    createFace("cl-front", [0, 0, width, 0, width, height, 0, height]),
  );
}

export function drawBoxes(boxes, viewState, select) {
  const createBox = (item) =>
    h(
      "button.cl-box",
      {
        type: "button",
        "data-key": `${item.role}${item.item}`,
        "data-role": item.role,
        "data-ready": String(item.is_computed),
        "aria-pressed": String(item.selected),
        onclick: () => select({ role: item.role, item: item.item }),
      },
      drawBox(item),
      h(
        "span",
        {},
        h("small", {}, item.role === "param" ? "parameter" : item.role, item.stage && `, ${item.stage}`),
        h("b", {}, item.name),
        h("small", {}, item.shape),
      ),
    );
  const createGroup = (role) => viewState.boxes.filter((item) => item.role === role).map(createBox);
  const arrow =
    createGroup("bottom").length > 0 && h("span.cl-flow", {}, createIcon(viewState.diff ? "left" : "right"));
  setChildren(boxes, createGroup("bottom"), createGroup("param"), arrow, createGroup("top"));
  boxes.classList.remove("cl-compact");
}

/** Compacts the strip if it overflows, and scrolls to the selected box. It forces a layout, so call it after drawing. */
export function fitBoxes(boxes) {
  boxes.classList.toggle("cl-compact", boxes.scrollWidth > boxes.clientWidth);
  const [selected, strip] = [boxes.querySelector("[aria-pressed=true]"), boxes].map((element) =>
    element.getBoundingClientRect(),
  );
  boxes.scrollLeft +=
    Math.max(selected.right + STRIP_PADDING - strip.right, 0) + Math.min(selected.left - STRIP_PADDING - strip.left, 0);
}
