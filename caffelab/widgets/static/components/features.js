// Components of the feature views: annotated images, class bars, the export menu and job progress.

import { h } from "../shared/dom.js";
import { downloadExport } from "../shared/download.js";
import { createButton } from "../shared/inputs.js";
import { sleep } from "../shared/util.js";
import "./features.css";

export const toPositionStyle = ([left, top, width, height]) =>
  `left: ${left}%; top: ${top}%; width: ${width}%; height: ${height}%`;

/**
 * Creates an image with overlays and boxes, as wide as its parent but no taller than `maxHeight` pixels or CSS's --max-
 * height.
 */
export function createAnnotatedImage({ image, size: [height, width], layers, boxes }, maxHeight) {
  return h(
    "div.cl-annotated-image",
    {
      style: `aspect-ratio: ${width} / ${height}; max-width: calc(var(--max-height, ${maxHeight}px) * ${width / height})`,
    },
    h(width < 100 ? "img.cl-pixelated" : "img", { src: image, alt: "" }),
    layers.map(({ source, bounds }) => h("img.cl-pixelated", { src: source, alt: "", style: toPositionStyle(bounds) })),
    boxes.map(({ text, colour, bounds }) =>
      h(
        "div.cl-bounding-box",
        { style: `${toPositionStyle(bounds)}; --colour: ${colour}` },
        text && h("span", {}, text),
      ),
    ),
  );
}

export const createRangeLabels = (texts) =>
  h(
    "div.cl-range-labels",
    {},
    texts.map((text) => h("span", {}, text)),
  );
export const createColourBar = (bar) =>
  bar
    ? [h("div.cl-colours", { style: `background: linear-gradient(90deg, ${bar.stops})` }), createRangeLabels(bar.ends)]
    : [];
export const createSwatch = (colour) => h("i.cl-swatch", { style: `background: ${colour}` });
export const createLegend = (entries) =>
  entries.map(([text, colour]) => h("div.cl-row", {}, createSwatch(colour), h("span.cl-clip", {}, text)));

/** Creates the score bar of one class. With `onSelect`, it is a button. */
export function createClassBar({ index, name, value, fraction }, onSelect, selected) {
  const buttonProperties = onSelect && {
    type: "button",
    title: "Choose this class",
    "data-key": `class ${index}`,
    "aria-pressed": String(index === selected),
    onclick: () => onSelect(index),
  };
  return h(
    onSelect ? "button.cl-class" : "div.cl-class",
    { style: `--fraction: ${100 * fraction}%`, ...buttonProperties },
    h("span.cl-grow.cl-clip", {}, name),
    value,
  );
}

/** Creates the note on how the class scores were derived, if there is one. */
export const createScoresNote = ({ classes_note: note }) => (note ? h("p.cl-note.cl-scores-note", {}, note) : null);

export const createChannelInput = (pane, value) =>
  h("input", {
    type: "number",
    min: 0,
    value,
    title: "Channel",
    "aria-label": "Channel",
    "data-key": "channel",
    onchange: ({ target }) => pane.sendRequest("channel", { channel: Math.floor(Number(target.value)) }),
  });

/**
 * Creates a row of the view's Python expression, `middle` and the Export menu. `figures` is a list of [label, options].
 */
export function createFooter(pane, name, figures = [["Figure", {}]], ...middle) {
  const code = h("code.cl-clip", { title: "Python for what is shown" });
  const exportOptions = [
    ...figures.flatMap(([label, options]) =>
      ["png", "pdf", "svg"].map((format) => [`${label}, ${format.toUpperCase()}`, { file_format: format, ...options }]),
    ),
    ["Arrays, NPZ", { file_format: "npz" }],
  ];
  const exporter = h(
    "select.cl-export",
    { "aria-label": "Export", onchange },
    h("option", { hidden: true }, "Export"),
    exportOptions.map(([label]) => h("option", {}, label)),
  );
  function onchange() {
    downloadExport(pane, name, exportOptions[exporter.selectedIndex - 1][1]);
    exporter.selectedIndex = 0;
  }
  pane.watchTraits("view_state", (viewState) => (code.textContent = viewState.code ?? ""));
  return h("div.cl-row.cl-footer", {}, code, middle, h("span.cl-grow"), exporter);
}

/**
 * Creates a progress bar with Stop. It requests each time slice of the view's job, and pauses while the view is hidden.
 */
export function createJobBar(pane) {
  const { model } = pane;
  const bar = h("progress.cl-grow", { "aria-label": "Progress" });
  const row = h(
    "span.cl-row.cl-job",
    {},
    bar,
    createButton("Stop", () => pane.sendRequest("stop"), "Stop"),
  );
  pane.watchTraits("progress", (progress) => {
    row.hidden = progress === null;
    bar.value = progress ?? 0;
    const isVisible = () => [...model.shared.views].some(({ root }) => root.offsetParent);
    pane.runLoop(
      () => model.get("progress") !== null,
      () => (isVisible() ? sleep(0).then(() => pane.sendRequest("advance")) : sleep(200)),
    );
  });
  return row;
}
