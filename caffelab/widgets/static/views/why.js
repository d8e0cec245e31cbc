// WhyView: attribution and its checks, and ablation.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createButton, createSelect, createToggleGroup } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import {
  createAnnotatedImage,
  createChannelInput,
  createClassBar,
  createColourBar,
  createFooter,
  createJobBar,
  createScoresNote,
} from "../components/features.js";
import { createCurveChart } from "../components/curve-chart.js";
import "./why.css";

// The fields of the view state that `drawTargetControls` reads.
const CONTROL_FIELDS = "methods method off of channel has_layer layers at checks check can_smooth smooth".split(" ");

function render({ model, el }) {
  const pane = new Pane(model, el, "why", "Why this answer");
  const [methods, targetRow, content] = [h("div.cl-strip.cl-methods"), h("div.cl-row.cl-grow"), h("div.cl-content")];
  const [checks, status] = [h("div.cl-row"), h("span.cl-incomplete.cl-grow.cl-clip")];
  const subject = h("strong.cl-grow.cl-clip");
  const resume = createButton("Resume", () => pane.sendRequest("resume"), "Resume");
  pane.root.classList.add("cl-feature");
  pane.root.append(
    methods,
    h("div.cl-row.cl-strip", {}, targetRow),
    h("div.cl-row.cl-strip", {}, checks, status, resume, createJobBar(pane)),
    pane.alert,
    content,
    createFooter(pane, "why"),
  );

  async function setOptions(options) {
    content.setAttribute("aria-busy", "true");
    await pane.sendRequest("set", options);
    content.removeAttribute("aria-busy");
  }

  function drawTargetControls(viewState) {
    const toOptions = (names) => names.map((name) => [name, name]);
    const layers = [
      [null, "at the last maps"],
      ["selected", "at the selected layer"],
      ...viewState.layers.map(([index, name]) => [index, `at ${name}`]),
    ];
    const methodChoice = [viewState.methods, viewState.method, (method) => setOptions({ method })];
    methods.style.setProperty("--half-count", Math.ceil(viewState.methods.length / 2));
    setChildren(methods, createToggleGroup(...methodChoice), createSelect("Method", ...methodChoice));
    setChildren(
      targetRow,
      viewState.method === "switch_off"
        ? createToggleGroup(toOptions(["channel", "layer"]), viewState.off, (off) => setOptions({ off }))
        : viewState.method !== "attention_rollout" &&
            createToggleGroup(toOptions(["class", "channel", "cell"]), viewState.of, (of) => setOptions({ of })),
      subject,
      viewState.channel != null && createChannelInput(pane, viewState.channel),
      viewState.has_layer && createSelect("The maps' layer", layers, viewState.at, (at) => setOptions({ at })),
    );
    const smooth = createButton("Interpolate the map", () => setOptions({ smooth: !viewState.smooth }), "smooth");
    smooth.ariaPressed = String(viewState.smooth);
    setChildren(
      checks,
      viewState.checks.length > 0 &&
        createToggleGroup(viewState.checks, viewState.check, (check) => setOptions({ check })),
      viewState.can_smooth && smooth,
    );
  }

  function selectElementAt({ clientX, clientY, currentTarget }) {
    const box = currentTarget.getBoundingClientRect();
    pane.sendRequest("point", { down: (clientY - box.top) / box.height, across: (clientX - box.left) / box.width });
  }

  pane.watchTraits("view_state", (viewState) => {
    // A running job must not replace a button during a click, and a menu of all layers takes 40 ms to lay out.
    const controlState = CONTROL_FIELDS.map((name) => viewState[name]);
    renderIfChanged(targetRow, controlState, () => drawTargetControls(viewState));
    subject.textContent = subject.title = viewState.subject ?? "";
    status.textContent = status.title = viewState.status ?? "";
    resume.hidden = !viewState.stopped;
    if (viewState.error_text) return setChildren(content, h("p.cl-empty", {}, viewState.error_text));
    const note = h("p.cl-note", {}, viewState.note);
    if (viewState.method === "switch_off") {
      const rows = viewState.score_changes.flatMap((pair) => pair.map((row) => createClassBar(row)));
      return setChildren(
        content,
        h("div.cl-pair.cl-moved", {}, h("h4", {}, "before"), h("h4", {}, "after"), rows),
        note,
      );
    }
    if (viewState.title) {
      const createStage = ({ title, image }) =>
        h("div", {}, h("h4", { title }, title), createAnnotatedImage(image, 150), ...createColourBar(image.bar));
      return setChildren(
        content,
        h("div.cl-curve-charts", {}, viewState.charts.map(createCurveChart)),
        h("div.cl-stages", {}, viewState.panels.map(createStage)),
        note,
      );
    }
    const { panels } = viewState;
    const [input, result] = panels.map(({ image }) => createAnnotatedImage(image, 255));
    Object.assign(input, { onclick: selectElementAt, title: "Click to explain the selected layer's cell here" });
    input.classList.add("cl-clickable");
    const classes = panels[0].classes.map((row) =>
      createClassBar(row, (index) => pane.sendRequest("target", { index }), viewState.selected_class),
    );
    const createSide = (title, ...content) => h("div", {}, h("h4.cl-clip", { title }, title), ...content);
    setChildren(
      content,
      h(
        "div.cl-pair.cl-explained",
        {},
        createSide(panels[0].title, input, h("div.cl-under", {}, classes)),
        createSide(panels[1].title, result, createColourBar(panels[1].image.bar), note, createScoresNote(viewState)),
      ),
    );
  });
  return () => pane.close();
}

export default { render };
