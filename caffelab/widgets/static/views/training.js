// TrainingPanel: the curves and controls of a solver.

import { h } from "../shared/dom.js";
import { createButton, createIcon } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { Thumbnails } from "../components/thumbnails.js";
import "./training.css";

const HEARTBEAT_INTERVAL_MS = 4000;
const STAGE_HINTS = {
  forward: "Step Forward through this batch, down to its loss.",
  backward: "Step Backward to pass the gradient up the net.",
  update: "The gradients are ready.",
  done: "Each parameter's diff now holds its update.",
};

function createChart({ title, lines, across, down }) {
  const getClasses = ({ is_test, is_dashed }) =>
    `${is_test ? ".cl-test" : ".cl-train"}${is_dashed ? ".cl-dashed" : ""}`;
  const createLegendEntry = (line) =>
    h(`span.cl-key.cl-clip${getClasses(line)}`, {}, h("i"), `${line.label} `, h("b", {}, line.value));
  const grid = h("path.cl-grid", { d: down.map(([y]) => `M0 ${y}H100`).join("") });
  const paths = lines.map((line) => h(`path${getClasses(line)}`, { d: line.path }));
  return h(
    "div.cl-chart",
    { "data-chart": title },
    h("div.cl-row", {}, h("strong", {}, title), h("span.cl-grow"), lines.map(createLegendEntry)),
    h(
      "div.cl-plot",
      {},
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} by iteration` },
        grid,
        paths,
      ),
      down.map(([y, label]) => h("span.cl-level", { style: `top: ${y}%` }, label)),
      across.map(([x, label]) => h("span.cl-tick", { style: `left: ${x}%` }, label)),
    ),
  );
}

function render({ model, el }) {
  const pane = new Pane(model, el, "training", "Training");
  let lastHeartbeat = -Infinity;
  const setRunning = (running) => pane.setTraits({ running });
  const pauseAndRequest = (action) => () => {
    setRunning(false);
    pane.sendRequest(action);
  };

  const [name, summary, count] = [h("strong.cl-clip"), h("span.cl-faint"), h("span.cl-count")];
  const progress = h("progress", { "aria-label": "Share of max_iter done" });
  const start = createButton("Start or pause", () => setRunning(!model.get("running")));
  start.classList.add("cl-start");
  const stepButton = createButton("Run one iteration", pauseAndRequest("step"), createIcon("run"), "One iteration");
  const walk = createButton(
    "Walk through the next batch, layer by layer",
    pauseAndRequest("walk"),
    createIcon("down"),
    "Walk through a batch",
  );
  const rate = h("input", {
    type: "text",
    inputmode: "decimal",
    spellcheck: "false",
    oninput: () => (rate.isEdited = true),
    onchange: setRate,
  });
  const rateLabel = h("label.cl-row.cl-rate", {}, h("span.cl-faint", {}, "learning rate"), rate);
  const stages = ["forward", "backward", "update"].map((stage) => h("span", { "data-stage": stage }, stage));
  const hint = h("span.cl-faint.cl-clip.cl-grow");
  const update = createButton(
    "Finish both passes and update the weights",
    pauseAndRequest("step"),
    "Update the weights",
  );
  const next = createButton("Walk through the batch after this one", pauseAndRequest("walk"), "Next batch");
  const back = createButton("Back to the curves", () => pane.sendRequest("curves"), "Curves");
  const guide = h("div.cl-row.cl-guide", {}, h("span.cl-stages", {}, stages), hint, update, next, back);
  const rollbackText = h("span.cl-grow", { role: "status" });
  const rollbackButton = createButton("Roll back and continue", () => pane.sendRequest("roll_back"), "");
  const rollback = h("div.cl-row.cl-rollback", {}, rollbackText, rollbackButton);
  const charts = h("div.cl-charts");
  const rows = h("div.cl-layer-rows");
  const heading = h(
    "div.cl-layer.cl-faint",
    {},
    h("span", {}, "Layer"),
    h("span", { title: "The L2 norm of the layer's gradient, on a logarithmic scale" }, "Gradient"),
    h(
      "span",
      { title: "The L2 norm of the last update over that of the weights. Near 0.001 is usual." },
      "Update ÷ weights",
    ),
  );
  const thumbnail_grids = [7, 3, 3].map((gap) => new Thumbnails(pane, gap));
  const images = h(
    "div.cl-images",
    {},
    thumbnail_grids.map((grid) => grid.element),
  );
  const dashboard = h("div.cl-dashboard", {}, charts, h("div.cl-layers", {}, heading, rows), images);

  pane.root.append(
    h(
      "div.cl-bar",
      {},
      h("div.cl-row", {}, name, summary, progress, count),
      h("div.cl-row", {}, start, stepButton, walk, h("span.cl-grow"), rateLabel),
      guide,
    ),
    pane.alert,
    rollback,
    dashboard,
  );

  async function setRate() {
    await pane.sendRequest("rate", { text: rate.value });
    rate.isEdited = false;
    rate.value = model.get("view_state").rate;
  }

  /**
   * The kernel trains only while it receives heartbeats. Each view state update also calls this, because a hidden tab's
   * timers are throttled.
   */
  function sendHeartbeat() {
    if (
      !model.get("running") ||
      pane.isRequestPending("heartbeat") ||
      performance.now() - lastHeartbeat < HEARTBEAT_INTERVAL_MS
    )
      return;
    lastHeartbeat = performance.now();
    pane.sendLatestRequest("heartbeat", {});
  }

  /** Updates the rows in place: replacing one between press and release would drop the click. */
  function showLayers(layers, selected) {
    const createRow = (_, rowIndex) =>
      h(
        "button.cl-layer",
        {
          type: "button",
          onclick: () => pane.sendRequest("select", { index: model.get("view_state").layers[rowIndex].index }),
        },
        h("span.cl-clip"),
        h("span.cl-size"),
        h("span.cl-size"),
      );
    if (rows.children.length !== layers.length) rows.replaceChildren(...layers.map(createRow));
    layers.forEach(({ index, name, bars }, rowIndex) => {
      const [label, ...sizeBars] = rows.children[rowIndex].children;
      rows.children[rowIndex].setAttribute("aria-pressed", index === selected);
      label.textContent = label.title = name;
      bars.forEach(([text, fraction], i) => {
        sizeBars[i].textContent = text;
        sizeBars[i].style.setProperty("--fraction", `${fraction}%`);
      });
    });
  }

  pane.watchTraits("view_state", (viewState) => {
    name.textContent = viewState.name;
    summary.textContent = viewState.summary;
    [progress.max, progress.value] = [viewState.end || 1, viewState.iteration];
    count.replaceChildren("iteration ", h("strong", {}, viewState.iteration_text), viewState.end_text);
    if (!rate.isEdited && (document.activeElement !== rate || !model.get("running"))) rate.value = viewState.rate;
    rateLabel.title = `Type a number and press Enter. The policy "${viewState.policy}" goes on from it.`;
    rollback.hidden = !viewState.rollback;
    rollbackText.textContent = viewState.rollback?.text ?? "";
    rollbackButton.textContent = rollbackButton.ariaLabel = viewState.rollback?.label ?? "";
    charts.replaceChildren(...viewState.charts.map(createChart));
    showLayers(viewState.layers, viewState.selected);
    thumbnail_grids.forEach((grid, i) => grid.show(viewState.thumbnail_grids[i]));
    sendHeartbeat();
  });
  pane.watchTraits("stage", (stage) => {
    guide.hidden = !stage;
    dashboard.hidden = walk.hidden = stepButton.hidden = !!stage;
    [update.hidden, next.hidden] = [stage === "done", stage !== "done"];
    update.setAttribute("aria-pressed", stage === "update");
    hint.textContent = hint.title = STAGE_HINTS[stage] ?? "";
    for (const element of stages)
      element.setAttribute("aria-current", element.dataset.stage === (stage === "done" ? "update" : stage));
  });
  pane.watchTraits("running", (running) => {
    start.replaceChildren(createIcon(running ? "pause" : "play"), running ? "Pause" : "Start");
    lastHeartbeat = -Infinity;
    sendHeartbeat();
  });
  const timer = setInterval(sendHeartbeat, 1000);
  return () => {
    clearInterval(timer);
    pane.close();
    if (!model.shared.views.size && model.get("running")) setRunning(false);
  };
}

export default { render };
