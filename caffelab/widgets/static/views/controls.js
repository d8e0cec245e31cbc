// Controls: the lab's header, and its keyboard shortcuts.

import { markRepeatable } from "../shared/activation.js";
import { h, renderIfChanged, setChildren, setText } from "../shared/dom.js";
import { createButton, createIcon, createPopup } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { IMAGE_FILE_TYPES } from "../shared/transfers.js";
import { sleep } from "../shared/util.js";
import "../components/status-notes.css";
import "./controls.css";

const KEY_HELP = [
  [["→", "F"], "step forward"],
  [["B"], "step backward"],
  [["←", "Z"], "undo a step"],
  [["Space"], "play or pause"],
  [["R"], "run to a breakpoint"],
  [["Home"], "back to the start"],
  [["↑", "↓"], "look at another layer"],
  [["[", "]"], "look at another channel"],
  [["D"], "data or diff"],
  [["/"], "find a layer"],
  [["G"], "hide or show the graph"],
  [["Esc"], "back to the notebook"],
];

const SINGLE_PRESS_KEYS = [" ", "r", "d", "g"]; // Holding one does not repeat it.

// Selectors of the controls that consume a key themselves.
const TEXT_INPUT_SELECTOR = "textarea, input:not([type=range], [type=checkbox])";
const KEY_CONSUMER_SELECTORS = { " ": "textarea, input:not([type=range]), select, summary, button:focus-visible" };

function render({ model, el }) {
  const pane = new Pane(model, el, "controls", "Stepping");
  const setPlaying = (playing) => playing !== model.get("playing") && pane.setTraits({ playing });
  const step = (move, event) => {
    setPlaying(false);
    return pane.sendKeyRequest(event, "step", { move });
  };
  const createStepButton = (move, title, ...content) => {
    const element = createButton(title, () => step(move), ...content);
    element.classList.add(`cl-${move}`);
    return ["forward", "backward", "undo"].includes(move) ? markRepeatable(element) : element;
  };

  const name = h("strong.cl-clip");
  const summary = h("span.cl-faint");
  const device = h(
    "select.cl-device",
    {
      title: "Where the net runs: net.device",
      "aria-label": "Device",
      onchange: () => pane.sendRequest("device", { name: device.value }),
    },
    ["cpu", "gpu"].map((value) => h("option", { value }, value.toUpperCase())),
  );
  const thumbnail = h("img", { alt: "" });
  const enlarged = h("img.cl-enlarged", { alt: "The net's input" });
  const file = h("input", { type: "file", accept: IMAGE_FILE_TYPES, hidden: true, onchange: uploadImage });
  const imageButton = h(
    "button.cl-input-image",
    { type: "button", title: "Choose another picture", "aria-label": "Picture…", onclick: () => file.click() },
    thumbnail,
    h("span", {}, "Picture…"),
    enlarged,
  );
  const prediction = h("span.cl-answer");
  const weightStatus = h("span.cl-weight-status");
  const seedNote = h("div.cl-status-note", { role: "status" });
  const replacementNotice = h("div.cl-status-note", { role: "alert" });
  const rerun = createStepButton(
    "rerun",
    "An input, blob or parameter was written after its layers ran",
    "Changed: run again",
  );
  const classes = h("datalist", { id: `cl-classes-${Math.random().toString(36).slice(2)}` });
  const target = h("input", {
    type: "text",
    list: classes.id,
    placeholder: "top class",
    onchange: () => pane.sendRequest("target", { text: target.value }),
    onkeydown: (event) => event.key === "Enter" && pane.focus(),
  });
  const picker = h("label.cl-row.cl-target", {}, h("span.cl-faint", {}, "backward from"), target, classes);

  const [reset, undo] = [
    createStepButton("reset", "Back to the start (Home)", createIcon("reset")),
    createStepButton("undo", "Undo a step (←)", createIcon("undo")),
  ];
  const backward = createStepButton(
    "backward",
    "Step backward: pass the gradient through one layer (B)",
    createIcon("up"),
    h("span", {}, "Backward"),
  );
  const forward = createStepButton(
    "forward",
    "Step forward: run one layer (→)",
    createIcon("down"),
    h("span", {}, "Forward"),
  );
  const play = createButton("Play or pause (Space)", () => setPlaying(!model.get("playing")));
  const run = createStepButton("run", "Run to a breakpoint, or to the end (R)", createIcon("run"));
  const [breakCount, breakMenu] = [
    h("summary.cl-button", { title: "Breakpoints", "aria-label": "Breakpoints" }),
    h("div.cl-menu"),
  ];
  const breaks = createPopup("cl-breaks", breakCount, breakMenu);
  const keyRows = KEY_HELP.flatMap(([names, description]) => [
    h(
      "span",
      {},
      names.map((name) => h("kbd", {}, name)),
    ),
    h("span", {}, description),
  ]);
  const help = createPopup(
    "cl-help",
    h("summary", { title: "Keys", "aria-label": "Keys" }, "?"),
    h("div.cl-menu", {}, keyRows),
  );
  const stopped = h("div.cl-stopped", { role: "status" });
  const sliders = ["forward", "backward"].map((direction, index) =>
    h(`input.cl-${direction}`, {
      type: "range",
      min: 0,
      "aria-label": `Layers run ${direction}`,
      title: `Drag through the ${direction} pass`,
      oninput: ({ target }) => scrub(index * model.get("view_state").layer_count + Number(target.value)),
      onpointerup: () => setTimeout(() => pane.focus()), // Otherwise the slider would keep the arrow keys.
    }),
  );
  const layer = h("strong.cl-clip");
  const count = h("span.cl-faint");
  const failure = pane.createMessage(() => pane.sendRequest("dismiss_failure"));

  pane.root.append(
    h(
      "div.cl-row",
      {},
      name,
      summary,
      device,
      imageButton,
      file,
      prediction,
      weightStatus,
      rerun,
      h("span.cl-grow"),
      picker,
      help,
    ),
    h(
      "div.cl-row",
      {},
      reset,
      undo,
      forward,
      backward,
      play,
      run,
      breaks,
      h("span.cl-timeline", {}, sliders),
      h("span.cl-row.cl-position", { "aria-live": "polite" }, layer, count),
    ),
    replacementNotice,
    seedNote,
    stopped,
    failure,
    pane.alert,
  );

  async function uploadImage() {
    const [imageFile] = file.files;
    if (imageFile) await pane.sendRequest("upload", { name: imageFile.name }, [imageFile]);
    file.value = "";
  }

  async function scrub(position) {
    setPlaying(false);
    showPosition(position);
    await pane.sendLatestRequest("scrub", { position });
    if (!pane.isRequestPending("scrub")) showPosition(model.get("view_state").position);
  }

  function showBreakpoints({ choices, count }) {
    breakCount.replaceChildren(h("span", { "data-on": String(count > 0) }, "●"), count || "");
    const createRow = ([kind, label, checked]) =>
      h(
        "label.cl-row",
        {},
        h("input", {
          type: "checkbox",
          checked,
          "data-key": kind,
          onchange: () => pane.sendRequest("breakpoint", { kind, on: !checked }),
        }),
        label,
      );
    const clear =
      count > 0 &&
      createButton(
        "Clear all breakpoints",
        () => pane.sendRequest("breakpoint", { kind: "none", on: false }),
        "Clear all",
      );
    setChildren(breakMenu, h("b", {}, "Stop"), choices.map(createRow), clear);
  }

  function showPosition(position) {
    const { layer_count } = model.get("view_state");
    sliders.forEach((slider, index) => {
      slider.max = layer_count;
      slider.value = position - index * layer_count;
      slider.classList.toggle("cl-idle", position > layer_count !== index > 0);
      slider.style.setProperty("--done", `${(100 * slider.value) / layer_count}%`);
    });
  }

  pane.watchTraits("view_state", (viewState) => {
    const { position, layer_count } = viewState;
    setText(name, (name.title = viewState.name));
    setText(summary, viewState.summary);
    device.value = viewState.device;
    renderIfChanged(prediction, viewState.prediction, () =>
      setChildren(
        prediction,
        viewState.prediction && [h("strong.cl-clip", {}, viewState.prediction.name), ` ${viewState.prediction.value}`],
      ),
    );
    prediction.classList.toggle("cl-stale", !viewState.prediction?.is_current);
    prediction.title = viewState.prediction?.is_current
      ? (viewState.prediction.note ?? "")
      : "From the last complete pass on this input";
    rerun.hidden = !viewState.outdated;
    picker.hidden = !viewState.picks_class;
    if (document.activeElement !== target) target.value = viewState.target;
    for (const element of [reset, undo]) element.setAttribute("aria-disabled", position === 0);
    backward.setAttribute("aria-disabled", position === 2 * layer_count);
    layer.textContent = layer.title = viewState.layer;
    layer.className = `cl-clip cl-${position > layer_count ? "backward" : "forward"}`;
    count.textContent = `${position > layer_count ? position - layer_count : position}/${layer_count}`;
    setText(failure, viewState.failure);
    if (viewState.failure) failure.scrollTop = failure.scrollHeight;
    setText(stopped, viewState.stopped);
    setText(seedNote, viewState.seed);
    setText(weightStatus, viewState.weights.label);
    weightStatus.title = viewState.weights.explanation;
    renderIfChanged(breakMenu, viewState.breakpoints, () => showBreakpoints(viewState.breakpoints));
    if (!pane.isRequestPending("scrub")) showPosition(position);
  });
  pane.watchTraits("replacement_notice", (text) => setText(replacementNotice, text));
  pane.watchTraits("classes", (labels) => classes.replaceChildren(...labels.map((value) => h("option", { value }))));
  pane.watchTraits("input_image", (source) => {
    imageButton.hidden = !source;
    if (source) thumbnail.src = enlarged.src = source;
  });
  pane.watchTraits("playing", (playing) => {
    play.replaceChildren(createIcon(playing ? "pause" : "play"));
    pane.runLoop(
      () => model.get("playing"),
      () => Promise.all([pane.sendRequest("play"), sleep(model.get("view_state").interval)]),
    );
  });

  const toggleGraph = () => pane.container.querySelector(".cl-graph-switch")?.click();
  function focusSearch() {
    const search = pane.container.querySelector("input[type=search]");
    if (search && !search.offsetParent) toggleGraph();
    queueMicrotask(() => search?.focus()); // The tab bar shows the graph in an earlier microtask.
  }

  const move = (details) => (event) => pane.sendKeyRequest(event, "move_cursor", details);
  const keyHandlers = {
    arrowright: (event) => step("forward", event),
    f: (event) => step("forward", event),
    b: (event) => step("backward", event),
    arrowleft: (event) => step("undo", event),
    z: (event) => step("undo", event),
    r: () => step("run"),
    home: () => step("reset"),
    " ": () => play.click(),
    arrowup: move({ layers: -1 }),
    arrowdown: move({ layers: 1 }),
    "[": move({ channels: -1 }),
    "]": move({ channels: 1 }),
    d: move({ flip: true }),
    "/": focusSearch,
    g: toggleGraph,
  };
  // Each pane forwards the keys that it does not handle.
  pane.addListener(document, "caffelab-key", ({ detail: event }) => {
    const handler = keyHandlers[event.key.toLowerCase()];
    const isTaken = event.target.matches(
      KEY_CONSUMER_SELECTORS[event.key] ?? (event.key.length > 1 ? "textarea, input, select" : TEXT_INPUT_SELECTOR),
    );
    if (!handler || !pane.container.contains(event.target) || isTaken || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    if (!event.repeat || !SINGLE_PRESS_KEYS.includes(event.key.toLowerCase())) handler(event);
  });
  return () => pane.close();
}

export default { render };
