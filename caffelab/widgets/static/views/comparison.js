// ComparisonView: error against depth, and one layer's maps in two models.

import { h, renderIfChanged, setChildren, setText } from "../shared/dom.js";
import { downloadExport } from "../shared/download.js";
import { createButton, createIndexInput, createSelect, createToggleGroup } from "../shared/inputs.js";
import { bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp } from "../shared/util.js";
import "./comparison.css";

const QUANTITIES = [
  [false, "values"],
  [true, "gradients"],
];

function render({ model, el }) {
  const pane = new Pane(model, el, "comparison", "Comparison of two models");
  const [summary, chart] = [h("div.cl-comparison-summary"), h("div.cl-report.cl-comparison-chart")];
  const [bar, description] = [h("div.cl-row.cl-comparison-bar"), h("div.cl-faint", { "aria-live": "polite" })];
  const [maps, code] = [h("div.cl-comparison-maps"), h("code.cl-grow.cl-clip")];
  const exportButtons = ["png", "pdf", "svg"].map((format) =>
    createButton(
      `Export as ${format.toUpperCase()}`,
      () => downloadExport(pane, "comparison", { file_format: format }),
      format.toUpperCase(),
    ),
  );
  pane.root.append(summary, chart, bar, pane.alert, description, maps, h("div.cl-row", {}, code, exportButtons));

  let selectedIndex = 0;
  const selectLayer = (layer) => pane.sendLatestRequest("select", { layer: (selectedIndex = layer) });
  const selectTarget = ({ target }) => target.dataset.index && selectLayer(Number(target.dataset.index));
  chart.onclick = summary.onclick = selectTarget;
  summary.onkeydown = (event) => event.key === "Enter" && selectTarget(event);
  bindKeys(chart, "Error against depth. The arrow keys select a layer.", {
    arrow: (down, across) =>
      selectLayer(clamp(selectedIndex + down + across, 0, model.get("view_state").layers.length - 1)),
  });

  pane.watchTraits("view_state", (viewState) => {
    const show = (name) => (value) => pane.sendRequest("show", { [name]: value });
    if (!pane.isRequestPending("select")) selectedIndex = viewState.layer;
    // Python has escaped all text in both.
    renderIfChanged(summary, viewState.summary, () => (summary.innerHTML = viewState.summary));
    renderIfChanged(chart, viewState.chart, () => (chart.innerHTML = viewState.chart));
    chart.querySelector("[data-selected]")?.removeAttribute("data-selected");
    chart.querySelector(`[data-index="${viewState.layer}"]`).setAttribute("data-selected", "");
    setChildren(
      bar,
      createSelect("Layer", [...viewState.layers.entries()], viewState.layer, selectLayer),
      viewState.channel_count > 1 &&
        createIndexInput("map", viewState.channel, viewState.channel_count - 1, show("channel")),
      viewState.sample_count > 1 &&
        createIndexInput("sample", viewState.sample, viewState.sample_count - 1, show("sample")),
      viewState.has_gradient && createToggleGroup(QUANTITIES, viewState.diff, show("diff")),
    );
    setText(description, viewState.description);
    setChildren(
      maps,
      viewState.panels.map(({ title, url, note }) =>
        h("figure", {}, h("strong", {}, title), h("img", { src: url, alt: title }), h("span.cl-faint", {}, note)),
      ),
    );
    setText(code, viewState.code);
  });
  return () => pane.close();
}

export default { render };
