// DatasetView: a net's accuracy on a dataset, its confusion matrix and its mistakes.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createButton, createIcon, createSelect } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { createFooter, createJobBar } from "../components/features.js";
import "./dataset.css";

const HINT =
  "Scan a directory with a subdirectory for each class, or a CSV file of paths and labels, to see where the net fails.";

function createMatrix(pane, { table, selection }) {
  const createFilter = (selector, label, column, properties, text) => {
    const isSelected = selection.label === label && selection.column === column;
    const onclick = () => pane.sendRequest("filter", isSelected ? {} : { label, column });
    const state = { "data-key": `${label} ${column}`, "aria-pressed": String(isSelected) };
    return h(selector, { type: "button", ...state, ...properties, onclick }, text);
  };
  const createEntry = (label, entry, index) => {
    if (!entry) return h("span.cl-confusion-entry");
    const { title, opacity, correctness, text } = entry;
    const properties = { title, "aria-label": title, style: `--opacity: ${opacity}`, "data-correctness": correctness };
    return createFilter("button.cl-confusion-entry", label, table.columns[index][0], properties, text);
  };
  return [
    h("h4.cl-clip", {}, table.heading),
    h(
      table.is_rotated ? "div.cl-confusion.cl-rotated" : "div.cl-confusion",
      { style: `--column-count: ${table.columns.length}` },
      h("span"),
      table.columns.map(([, name]) => h("span.cl-column-name.cl-clip", { title: name }, name)),
      table.rows.flatMap(({ label, name, entries }) => [
        createFilter("button.cl-row-name.cl-clip", label, null, { title: name }, name),
        ...entries.map((entry, index) => createEntry(label, entry, index)),
      ]),
    ),
    table.caption ? h("p.cl-note", {}, table.caption) : null,
  ];
}

function createGallery(pane, { title, images, page, opened }) {
  const createPageButton = (name, icon, index) => {
    const isEnabled = index >= 0 && index < page.count;
    const button = createButton(name, () => isEnabled && pane.sendRequest("page", { index }), createIcon(icon));
    button.ariaDisabled = String(!isEnabled);
    return button;
  };
  const createImage = ({ path, name, pixels, label, predicted, confidence, is_mistake: isMistake }) =>
    h(
      "button.cl-sample",
      {
        type: "button",
        title: `${path}\n${label} → ${predicted} ${confidence}\nClick to put it in the lab.`,
        "data-key": path,
        "aria-pressed": String(path === opened),
        onclick: () => pane.sendRequest("open", { path }),
      },
      h("img", { src: pixels, alt: name }),
      confidence ? h("span.cl-confidence", {}, confidence) : null,
      h("span.cl-clip", {}, label),
      h(isMistake ? "b.cl-clip.cl-misclassified" : "b.cl-clip", {}, `→ ${predicted}`),
    );
  const pager = [
    createPageButton("Previous images", "left", page.index - 1),
    h("span.cl-faint", {}, page.text),
    createPageButton("Next images", "right", page.index + 1),
  ];
  return [
    h("h4.cl-clip", { title }, title),
    images.length ? h("div.cl-samples", {}, images.map(createImage)) : h("p.cl-note", {}, "There are none."),
    page.count > 1 && h("div.cl-row.cl-sample-pager", {}, pager),
  ];
}

function render({ model, el }) {
  const pane = new Pane(model, el, "dataset", "Dataset");
  const startScan = () => pane.sendRequest("scan", { source: source.value });
  const source = h("input.cl-grow", {
    type: "text",
    "aria-label": "Directory or CSV file",
    onkeydown: ({ key }) => key === "Enter" && startScan(),
  });
  const [metrics, notes, matrix, classes, gallery] = [
    h("div.cl-metrics"),
    h("div.cl-dataset-notes", { role: "status" }),
    h("div"),
    h("div.cl-under"),
    h("div"),
  ];
  const results = h("div.cl-dataset-columns", {}, h("div", {}, matrix, classes), gallery);
  const hint = h("p.cl-empty", {}, HINT);
  const [count, reasons] = [h("summary"), h("div")];
  const unreadable = h("details.cl-unreadable", {}, count, reasons);
  pane.root.classList.add("cl-feature");
  pane.root.append(
    h("div.cl-row.cl-strip", {}, source, createButton("Scan", startScan, "Scan"), createJobBar(pane)),
    pane.alert,
    h("div.cl-content", {}, hint, metrics, notes, results),
    unreadable,
    createFooter(pane, "dataset"),
  );

  pane.watchTraits("view_state", (viewState) => {
    const { table, selection } = viewState;
    renderIfChanged(source, viewState.source, () => (source.value = viewState.source));
    source.placeholder = viewState.placeholder || "A directory of images, or a CSV file";
    hint.hidden = Boolean(table);
    metrics.hidden = notes.hidden = results.hidden = !table;
    unreadable.hidden = !viewState.unreadable?.length;
    count.textContent = viewState.unreadable_count ?? "";
    setChildren(
      reasons,
      (viewState.unreadable ?? []).map((reason) => h("div", {}, reason)),
    );
    if (!table) return;
    pane.root.classList.toggle("cl-stale-scan", viewState.is_stale);
    setChildren(
      metrics,
      viewState.metrics.map(([value, name]) => h("span", {}, h("strong", {}, value), " ", name)),
      h("span.cl-faint", {}, viewState.counts),
    );
    setChildren(
      notes,
      viewState.notes.map((note) => h("p.cl-hint", {}, note)),
    );
    setChildren(matrix, createMatrix(pane, viewState));
    setChildren(gallery, createGallery(pane, viewState));
    const options = [[null, "All classes"], ...viewState.classes];
    const selectClass = (label) => pane.sendRequest("filter", { label });
    renderIfChanged(classes, [options, selection.label], () =>
      setChildren(classes, options.length > 1 && createSelect("Class", options, selection.label, selectClass)),
    );
  });
  return () => pane.close();
}

export default { render };
