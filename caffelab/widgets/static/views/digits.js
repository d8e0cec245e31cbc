// DigitPad: the drawing pad, the scores and the activations.

import { h, prepareCanvas } from "../shared/dom.js";
import { createButton } from "../shared/inputs.js";
import { bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp } from "../shared/util.js";
import { Thumbnails } from "../components/thumbnails.js";
import "./digits.css";

const [PAD_SIZE, PEN_STEP] = [200, 12]; // CSS pixels

function render({ model, el }) {
  const pane = new Pane(model, el, "digits", "Drawing a digit");
  let strokes = [];
  let isDrawing = false;
  let penPosition = [PAD_SIZE / 2, PAD_SIZE / 2]; // for drawing with the keyboard
  const canvas = h("canvas", {
    role: "img",
    "aria-label": "Drawing pad",
    onpointerdown: beginStroke,
    onpointermove: extendStroke,
    onlostpointercapture: () => (isDrawing = false),
  });
  const pen = h("i.cl-pen", { style: "left: 50%; top: 50%" });
  const prompt = h("span.cl-prompt", {}, "Draw a digit here");
  const clear = createButton("Clear the pad", () => sendStrokes((strokes = [])), "Clear");
  const prediction = h("strong.cl-prediction", { role: "status" });
  const bars = h("div.cl-scores");
  const thumbnail_grids = Array.from({ length: 6 }, () => new Thumbnails(pane));
  const pad = bindKeys(
    h("div.cl-pad", { onblur: () => setPen(false) }, canvas, prompt, pen),
    "The arrow keys move the pen, and Space puts it down or lifts it.",
    {
      arrow: (down, across) => {
        penPosition = [penPosition[0] + across * PEN_STEP, penPosition[1] + down * PEN_STEP].map((coordinate) =>
          clamp(coordinate, 0, PAD_SIZE),
        );
        pen.style.cssText = `left: ${penPosition[0]}px; top: ${penPosition[1]}px`;
        extendStroke({ offsetX: penPosition[0], offsetY: penPosition[1] });
      },
      " ": () => setPen(!isDrawing),
    },
  );
  pane.root.append(
    h(
      "div.cl-top",
      {},
      pad,
      h("div.cl-classifier", {}, h("div.cl-row", {}, clear, h("span.cl-grow"), prediction), bars),
    ),
    pane.alert,
    h(
      "div.cl-activations",
      {},
      thumbnail_grids.map((grid) => grid.element),
    ),
  );

  function setPen(isDown) {
    if (!isDown && !pen.matches(".cl-down")) return;
    isDrawing = pen.classList.toggle("cl-down", isDown);
    if (isDown) strokes.push([]);
    extendStroke({ offsetX: penPosition[0], offsetY: penPosition[1] });
  }

  function beginStroke(event) {
    canvas.setPointerCapture(event.pointerId);
    isDrawing = true;
    strokes.push([]);
    extendStroke(event);
  }

  function extendStroke({ offsetX, offsetY }) {
    if (!isDrawing) return;
    strokes.at(-1).push([offsetX, offsetY].map((coordinate) => Math.min(Math.max(coordinate / PAD_SIZE, 0), 1)));
    sendStrokes();
  }

  function sendStrokes() {
    paintStrokes();
    pane.sendLatestRequest("draw", { strokes });
  }

  function paintStrokes() {
    const context = prepareCanvas(canvas, PAD_SIZE, PAD_SIZE);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 16, lineCap: "round", lineJoin: "round" });
    for (const stroke of strokes.filter((points) => points.length)) {
      context.beginPath();
      for (const [x, y] of [stroke[0], ...stroke]) context.lineTo(x * PAD_SIZE, y * PAD_SIZE);
      context.stroke();
    }
    prompt.hidden = strokes.length > 0;
  }

  pane.watchTraits("strokes", (kernelStrokes) => {
    if (isDrawing || pane.isRequestPending("draw")) return; // The local strokes are newer than the kernel's.
    strokes = structuredClone(kernelStrokes);
    paintStrokes();
  });
  pane.watchTraits("view_state", (viewState) => {
    const best = viewState.classes.reduce((a, b) => (b.fraction > a.fraction ? b : a), viewState.classes[0]);
    const createBar = (entry) =>
      h(
        "div",
        { title: entry.value, "aria-current": String(entry === best) },
        h("i", { style: `--fraction: ${100 * entry.fraction}%` }),
        h("span.cl-clip", {}, entry.name),
      );
    bars.replaceChildren(...viewState.classes.map(createBar));
    bars.classList.toggle("cl-blank", !viewState.thumbnail_grids.length);
    prediction.replaceChildren(...(best ? [h("span", {}, best.name), h("small.cl-faint", {}, best.value)] : []));
    thumbnail_grids.forEach((grid, i) => grid.show(viewState.thumbnail_grids[i]));
  });
  return () => pane.close();
}

export default { render };
