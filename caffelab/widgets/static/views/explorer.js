// ConvExplorer: the linked grids of im2col and the matrix product.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createButton, createIcon, createRepeatableButton, createToggleGroup } from "../shared/inputs.js";
import { ARROW_OFFSETS } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp, sleep } from "../shared/util.js";
import { ElementEditor, isEditable } from "../components/element-editor.js";
import { ExplorerCaptions } from "../components/explorer-captions.js";
import { ExplorerDiagram } from "../components/explorer-diagram.js";
import { decodePartialSums, HighlightStore } from "../components/explorer-highlights.js";
import { createExplorerTools } from "../components/explorer-toolbar.js";
import { bindGridPointer } from "../components/grid-pointer.js";
import { QuizBar } from "../components/quiz-bar.js";
import { SandboxControls } from "../components/sandbox-controls.js";
import "./explorer.css";

const ZOOM_LEVELS = [
  [0, "Overview"],
  [1, "Numbers"],
];

function render({ model, el }) {
  const pane = new Pane(model, el, "explorer", "The im2col explorer");
  const state = { place: null, quiz: false, revealed: new Set() };
  let [viewState, hovered] = [null, ""];

  const setTraits = (values) => pane.setTraits(values);
  const title = h("strong.cl-clip");
  const modes = h("span.cl-row");
  const zoom = h("span.cl-row");
  const play = createButton("Play or pause (Space)", () => togglePlay());
  const progress = h("input.cl-grow", {
    type: "range",
    min: 0,
    "aria-label": "Place of the window",
    oninput: () => goTo(Number(progress.value)),
  });
  const sliders = new SandboxControls(pane);
  const [diagram, highlights, captions] = [
    new ExplorerDiagram(pane, state),
    new HighlightStore(pane),
    new ExplorerCaptions(),
  ];
  const { viewport } = diagram;
  const editor = new ElementEditor(pane, diagram.element, viewport, onEditorKey);
  const quizBar = new QuizBar(highlights, {
    onReveal: (keys) => setTraits({ revealed: [...new Set([...model.get("revealed"), ...keys])] }),
    onNext: () => ((hovered = ""), ask(diagram.findNextQuestion(model.get("pinned")))),
  });
  const copied = h("code.cl-copied", { hidden: true });
  pane.root.append(
    h(
      "div.cl-toolbar",
      {},
      h("span.cl-row", {}, title, modes),
      h(
        "span.cl-row.cl-transport",
        {},
        createRepeatableButton("Step back (←)", () => step(-1), createIcon("left")),
        play,
        createRepeatableButton("Step on (→)", () => step(1), createIcon("right")),
        progress,
      ),
      createExplorerTools(pane, copied),
    ),
    sliders.element,
    pane.alert,
    copied,
    viewport,
    quizBar.element,
    h("div.cl-below", {}, captions.derivation, zoom),
    captions.code,
    captions.notes,
  );

  const findGrid = (key) => diagram.findGrid(key);
  const getPlayKey = () => (state.place === null ? "" : `play:${state.place}`);
  const getCurrentKey = () => (model.get("playing") ? getPlayKey() : hovered || model.get("pinned") || getPlayKey());

  let [pendingReveal, pendingZoom] = [false, undefined]; // retained until a reply, since new requests replace old ones

  function showHighlight(reveal = false, zoomLevel = pendingZoom) {
    const key = getCurrentKey();
    [pendingReveal, pendingZoom] = [pendingReveal || reveal, zoomLevel];
    return highlights.request(key, (highlight) => {
      if (key && !getCurrentKey()) return;
      const [reveal, level] = [pendingReveal, pendingZoom];
      [pendingReveal, pendingZoom] = [false, undefined];
      const origin = findGrid(key);
      for (const grid of diagram.grids) {
        const rectangles = highlight?.rectangles[grid.name];
        grid.setHighlight({ rectangles, isOrigin: grid === origin, dimsOthers: Boolean(origin) });
        if (reveal && (rectangles || level !== undefined)) grid.reveal(rectangles, level);
      }
      const subjectKey = highlight?.element ?? key;
      if (highlight) captions.showDerivation(highlight, findGrid(subjectKey), subjectKey);
      else captions.showHint(viewState);
      const results = diagram.grids.filter((grid) => (highlight?.element ? grid.fill_axis : grid === origin));
      captions.showCode(
        viewState.code,
        results.map(({ name }) => name),
      );
    });
  }

  /** Call it before writing to the DOM. Afterwards, it would force a layout. */
  function readColours() {
    const colours = getComputedStyle(pane.root);
    Object.assign(state, {
      textColour: colours.color,
      backgroundColour: colours.backgroundColor,
      faintColour: getComputedStyle(captions.notes).color,
      lineColour: "#8888",
    });
  }

  const drawGrids = () => diagram.grids.forEach((grid) => grid.draw());

  function redraw() {
    readColours();
    drawGrids();
  }

  /** Draws the play position and the quiz's masks. Partial sums that were not prefetched follow on the reply. */
  function showState(reveal) {
    const key = getPlayKey();
    const draw = (highlight) => {
      state.partialSums = decodePartialSums(highlight);
      drawGrids();
      showHighlight(reveal);
    };
    progress.value = state.place ?? viewState.position_count;
    if (key && !highlights.get(key) && viewState.has_partial_sums)
      highlights.request(key, (highlight) => key === getPlayKey() && draw(highlight), "partial sums");
    draw(highlights.get(key));
    showQuestion();
  }

  function showQuestion(key = model.get("pinned")) {
    quizBar.element.hidden = !state.quiz;
    if (!state.quiz) return;
    const isResult = findGrid(key)?.is_result && findGrid(key).hasValue(key);
    quizBar.show(isResult ? key : "", diagram.isQuestion(key), Boolean(diagram.findNextQuestion(key)));
  }

  // Playback runs in the browser. The slider's last position shows the complete result.
  const goTo = (place) =>
    setTraits({ playing: false, pinned: "", place: place >= viewState.position_count ? null : Math.max(place, 0) });
  const step = (offset) =>
    goTo(state.place === null ? (offset > 0 ? 0 : viewState.position_count - 1) : state.place + offset);
  const togglePlay = () => setTraits({ playing: !model.get("playing"), pinned: "" });

  function advancePlayback() {
    const place = (state.place ?? -1) + 1;
    // Not synchronised, so that a busy kernel accumulates no backlog.
    if (place < viewState.position_count) model.set("place", place);
    else setTraits({ playing: false, place: null });
    return sleep(clamp(12000 / viewState.position_count, 40, 700));
  }

  /** Pins `key` and focuses the quiz's input, at once, since a phone shows its keyboard only during the tap. */
  function ask(key, text) {
    setTraits({ playing: false, place: null, pinned: key }); // The question is about the complete sum.
    showQuestion(key);
    if (key) quizBar.focus(text);
  }

  /** Opens the quiz's input or the editor on `key`, if it has either. Returns whether it has. */
  function openInput(key, text) {
    const grid = findGrid(key);
    if (diagram.isQuestion(key)) ask(key, text);
    else if (viewState.sandbox?.editable.includes(grid?.name) && isEditable(grid, key))
      editor.open(grid, key, text, highlights.get(key)?.exact);
    else return false;
    return true;
  }

  function onEditorKey(event) {
    if (![" ", "Enter", "Tab", "Escape", "ArrowUp", "ArrowDown"].includes(event.key)) return;
    editor.close(event.key !== "Escape");
    if (event.key === " ") togglePlay();
    if (event.key === "Tab") {
      const isPadding = (key) => !isEditable(findGrid(key), key);
      let hasMoved;
      while ((hasMoved = movePin([0, event.shiftKey ? -1 : 1])) && isPadding(model.get("pinned")));
      if (hasMoved) openInput(model.get("pinned")); // After the last element, Tab leaves the diagram.
    }
    if (event.key.startsWith("Arrow")) movePin([event.key === "ArrowUp" ? -1 : 1, 0]);
    event.preventDefault();
    event.stopPropagation();
  }

  function movePin(offset) {
    const key = diagram.offsetKey(model.get("pinned"), offset);
    hovered = "";
    if (key) setTraits({ pinned: key });
    return Boolean(key);
  }

  pane.root.addEventListener("keydown", (event) => {
    const consumers = event.key === " " ? "input:not([type=range]), select" : "input, select";
    if (event.target.matches(consumers) || event.ctrlKey || event.metaKey || event.altKey) return;
    const [pinned, { grids }] = [model.get("pinned"), diagram];
    const arrow = ARROW_OFFSETS[event.key];
    if (arrow && pinned) movePin(arrow);
    else if (arrow) step(arrow[1] + arrow[0] * viewState.grid_width);
    else if (event.key === " " && !event.target.matches("button:focus-visible")) togglePlay();
    else if (event.key === "Escape" && (pinned || state.place !== null))
      setTraits({ playing: false, pinned: "", place: null });
    else if (/^p$/i.test(event.key))
      setTraits({ pinned: `${grids[(grids.indexOf(findGrid(pinned)) + 1) % grids.length].name}:0:0:0` });
    else if (pinned && /^[-\d.]$/.test(event.key)) openInput(pinned, event.key);
    else if (pinned && event.key === "Enter" && !event.shiftKey && [pane.root, viewport].includes(event.target)) {
      if (diagram.isQuestion(pinned)) quizBar.reveal();
      else openInput(pinned);
    } else return;
    event.preventDefault();
  });

  function setZoom(level) {
    if (level && !getCurrentKey()) setTraits({ pinned: viewState.centre_key });
    drawZoom(level);
    showHighlight(true, level);
  }

  /** A small example whose numbers crowd the view is laid out again by the kernel. Any other is zoomed here. */
  function drawZoom(level = diagram.grids.some((grid) => grid.zoom) ? 1 : 0) {
    const setOverview = (level) => setTraits({ overview: !level });
    const toggle =
      viewState.is_crowded && !viewState.is_offline
        ? createToggleGroup(ZOOM_LEVELS, model.get("overview") ? 0 : 1, setOverview)
        : diagram.grids.some((grid) => grid.canZoom) && createToggleGroup(ZOOM_LEVELS, level, setZoom);
    setChildren(zoom, toggle);
  }

  function bindPointer(grid) {
    const setHovered = (key) => {
      hovered = key;
      showHighlight();
    };
    bindGridPointer(grid, {
      onHover: (key) => key !== hovered && setHovered(key),
      onLeave: () => setHovered(""),
      onClick: (key) => {
        const isToggled = !openInput(key) && key === model.get("pinned");
        setTraits({ playing: false, pinned: isToggled ? "" : key });
      },
      onDoubleClick: (key) => {
        setTraits({ playing: false, pinned: (hovered = key) });
        setZoom(grid.zoom ? 0 : 1);
      },
      onZoom: () => drawZoom(),
    });
  }

  const readState = () => ({
    place: model.get("place"),
    quiz: model.get("quiz"),
    revealed: new Set(model.get("revealed")),
  });

  function showDiagram(clipRanges) {
    const pendingEdit = editor.key && [editor.key, editor.isEdited ? editor.input.value : undefined];
    editor.close(false);
    hovered = "";
    Object.assign(state, readState(), { partialSums: undefined });
    const { isSame, needsZoom } = diagram.show(viewState);
    if (clipRanges) diagram.clipToRanges(clipRanges);
    diagram.grids.forEach(bindPointer);
    showState(false);
    diagram.attachGrids();
    drawZoom();
    if (needsZoom) setZoom(1);
    if (pendingEdit && isSame) openInput(...pendingEdit);
  }

  pane.watchTraits("view_state", (next) => {
    const clipRanges = pane.isRequestPending("slide") && diagram.measureViewport();
    readColours();
    [viewState, copied.hidden] = [next, true];
    highlights.reset(viewState);
    title.textContent = viewState.title;
    title.hidden = !viewState.title;
    const options = viewState.modes.map((mode) => [mode, mode]);
    const requestMode = (mode) => pane.sendRequest("mode", { mode });
    renderIfChanged(modes, [options, viewState.mode], () =>
      setChildren(modes, createToggleGroup(options, viewState.mode, requestMode)),
    );
    sliders.show(viewState.sandbox);
    progress.max = viewState.position_count;
    showDiagram(clipRanges);
  });
  pane.watchTraits("view_state quiz", (_, quiz) => captions.showNotes(viewState, quiz));
  pane.watchTraits("place quiz revealed", () => {
    readColours();
    Object.assign(state, readState());
    showState(true);
  });
  pane.watchTraits("quiz", (quiz) => !quiz && model.get("revealed").length && setTraits({ revealed: [] }));
  pane.watchTraits("pinned", (pinned) => {
    showHighlight(true);
    showQuestion();
    diagram.scrollTo(pinned);
  });
  pane.watchTraits("code", (on) => (captions.code.hidden = !on));
  pane.watchTraits("playing", (playing) => {
    play.replaceChildren(createIcon(playing ? "pause" : "play"));
    pane.runLoop(() => model.get("playing"), advancePlayback);
    if (!playing) setTraits({}); // Synchronise the final position.
  });
  // React only to this view's own size, or two views of one explorer would resize each other indefinitely.
  pane.onResize(viewport, () => {
    readColours();
    if (viewState?.is_offline) return diagram.layout !== diagram.chooseLayout(viewState) && showDiagram();
    // These sizes include the scrollbars, which a new layout may add or remove.
    const size = { width: viewport.offsetWidth, height: el.closest(".cl-lab") && viewport.offsetHeight };
    renderIfChanged(viewport, size, () => {
      drawGrids();
      pane.sendLatestRequest("resize", size);
    });
  });
  pane.onTheme(redraw);
  return () => pane.close();
}

export default { render };
