// GraphView: panning, zooming and searching the SVG of a net.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createButton, createIcon, createRepeatableButton } from "../shared/inputs.js";
import { ARROW_OFFSETS, bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp } from "../shared/util.js";
import "./graph.css";

const MIN_LEGIBLE_SCALE = 0.6;
const TEXT_ELEMENTS = /<(text|title)\b.*?<\/\1>/gs;

function render({ model, el }) {
  const pane = new Pane(model, el, "graph", "The net's graph");
  const drawing = h("div.cl-drawing");
  const viewportMarker = h("div.cl-window");
  const overview = h("div.cl-overview");
  const minimap = h("div.cl-minimap", { title: "The whole graph" }, overview, viewportMarker);
  const viewport = bindKeys(
    h("div.cl-stage", {}, drawing),
    "Up and down go through the boxes. Enter opens a block or runs to a layer, and Backspace folds.",
    {
      ArrowUp: () => pane.sendLatestRequest("move", { offset: -1 }),
      ArrowDown: () => pane.sendLatestRequest("move", { offset: 1 }),
      Enter: () => pane.sendRequest("enter"),
      Backspace: () => pane.sendRequest("fold_around"),
      "+": () => zoom(1.25),
      "-": () => zoom(0.8),
    },
  );
  const results = h("div.cl-matches", { role: "listbox", "aria-label": "Layers found" });
  const resultSummary = h("div.cl-faint.cl-match-count", { "aria-live": "polite" });
  const search = h("input.cl-grow", {
    type: "search",
    placeholder: "Find a layer",
    "aria-label": "Find a layer",
    oninput: () => pane.sendLatestRequest("search", { text: search.value }, showMatches),
    onkeydown: (event) => event.key === "Enter" && search.value && findLayer({ text: search.value }),
  });
  const colour = h("select", {
    title: "Colour by",
    "aria-label": "Colour by",
    onchange: () => pane.sendRequest("colour_by", { measure: colour.value }),
  });
  const tools = h(
    "div.cl-tools",
    {},
    createRepeatableButton("Zoom in (Ctrl and the wheel)", () => zoom(1.25), createIcon("plus")),
    createRepeatableButton("Zoom out", () => zoom(0.8), createIcon("minus")),
    createButton("Fit the whole graph, folded if it is too long to read", () => fitWholeGraph(), createIcon("fit")),
    createButton("Fold all blocks", () => pane.sendRequest("fold_all").then(fitAroundSelected), createIcon("fold")),
  );
  const popup = h("div.cl-results", { hidden: true }, resultSummary, results);
  pane.root.append(
    h("div.cl-row.cl-bar", {}, h("div.cl-search.cl-grow", { onkeydown: moveInResults }, search, popup), colour),
    pane.alert,
    h("div.cl-area", {}, viewport, minimap, tools),
  );

  const view = { x: 0, y: 0, scale: 1, width: 1, height: 1, isUserZoomed: false };
  let anchor = null; // a block whose screen position is preserved across a layout change
  let revealedId = null;
  let reportedWidth = 0;

  function findLayer(details) {
    search.value = "";
    popup.hidden = true;
    revealedId = null;
    pane.focus();
    pane.sendRequest("find", details);
  }

  function moveInResults(event) {
    const [focusables, down] = [[search, ...results.children], ARROW_OFFSETS[event.key]?.[0]];
    if (!down) return;
    event.preventDefault();
    focusables[focusables.indexOf(event.target) + down]?.focus();
  }

  function applyTransform() {
    const [width, height] = [view.width * view.scale, view.height * view.scale];
    const [freeWidth, freeHeight] = [viewport.clientWidth - width, viewport.clientHeight - height];
    view.x = freeWidth >= 0 ? freeWidth / 2 : clamp(view.x, freeWidth - 20, 20);
    view.y = freeHeight >= 0 ? Math.min(freeHeight / 2, 16) : clamp(view.y, freeHeight, 0);
    drawing.style.transform = `translate(${Math.round(view.x)}px, ${Math.round(view.y)}px)`;
    Object.assign(drawing.firstElementChild.style, { width: `${width}px`, height: `${height}px` });
    minimap.classList.toggle("cl-unused", freeWidth >= -1 && freeHeight >= -1);
    const toPercent = (value) => `${clamp(value, 0, 1) * 100}%`;
    viewportMarker.style.inset = [
      -view.y / height,
      (view.x - freeWidth) / width,
      (view.y - freeHeight) / height,
      -view.x / width,
    ]
      .map(toPercent)
      .join(" ");
  }

  /** Fits the whole graph if its scale would be at least `minScale`, and otherwise fits its width. */
  function fit(minScale = 0.8) {
    const [across, down] = [viewport.clientWidth / view.width, viewport.clientHeight / view.height];
    view.scale = clamp(down >= minScale ? Math.min(across, down) : Math.min(across, 1), minScale, 1);
    view.x = (viewport.clientWidth - view.width * view.scale) / 2;
    view.isUserZoomed = false;
    applyTransform();
  }

  async function fitWholeGraph() {
    if (viewport.clientHeight / view.height < MIN_LEGIBLE_SCALE) await pane.sendRequest("fold_all");
    await new Promise(requestAnimationFrame);
    fit(MIN_LEGIBLE_SCALE);
  }

  function zoom(factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
    factor = clamp(view.scale * factor, 0.02, 3) / view.scale;
    Object.assign(view, {
      scale: view.scale * factor,
      x: x + (view.x - x) * factor,
      y: y + (view.y - y) * factor,
      isUserZoomed: true,
    });
    applyTransform();
  }

  function pan(dx, dy) {
    view.x += dx;
    view.y += dy;
    applyTransform();
  }

  const findById = (id) => drawing.querySelector(`[data-id="${id}"]`);

  const getSelectedBox = () => drawing.querySelector(".box[data-marks~=selected]");

  function bringIntoView(element) {
    const [box, area] = [element.getBoundingClientRect(), viewport.getBoundingClientRect()];
    const dy = box.top < area.top + 30 || box.bottom > area.bottom - 30 ? area.top + area.height / 2 - box.top : 0;
    const dx =
      box.left < area.left + 4 || box.right > area.right - 4 ? (area.left + area.right - box.left - box.right) / 2 : 0;
    pan(dx, dy);
  }

  /** Keeps the clicked block at its screen position, or moves it up as far as needed to show its contents. */
  function restoreAnchor(element) {
    const [box, area] = [element.getBoundingClientRect(), viewport.getBoundingClientRect()];
    const top = Math.min(anchor.top, Math.max(area.bottom - box.height - 4, area.top + 30));
    pan(0, top - box.top);
  }

  function fitAroundSelected() {
    fit();
    const box = getSelectedBox() ?? drawing.querySelector(".box"); // A prototxt alone has none selected.
    bringIntoView(box);
  }

  function bindDrag(element, onMove, onClick = () => {}) {
    element.addEventListener("pointerdown", (down) => {
      if (down.button) return;
      let [last, moved] = [down, false];
      element.setPointerCapture(down.pointerId);
      element.onpointermove = (event) => {
        moved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
        if (!moved) return;
        onMove(event, last);
        last = event;
      };
      element.onlostpointercapture = () => {
        element.onpointermove = null;
        if (!moved) onClick(down);
      };
    });
  }

  function panToMinimapPoint(event) {
    const area = minimap.getBoundingClientRect();
    view.x = viewport.clientWidth / 2 - ((event.clientX - area.left) / area.width) * view.width * view.scale;
    view.y = viewport.clientHeight / 2 - ((event.clientY - area.top) / area.height) * view.height * view.scale;
    applyTransform();
  }

  let lastClick = { time: -Infinity };
  function handleClick({ target, timeStamp }) {
    const toggle = target.closest(".toggle");
    const element = toggle ? toggle.closest("[data-id]") : target.closest(".box");
    // The first click of two may have opened a block, and put another box under the pointer.
    const isSecond = timeStamp - lastClick.time < 350;
    if (!element || (isSecond && lastClick.opened)) return;
    const block = element.dataset.id;
    anchor = { block, top: element.getBoundingClientRect().top };
    const action = toggle ? "toggle" : isSecond && lastClick.block === block ? "run_to" : "click";
    lastClick = { block, time: timeStamp, opened: action === "click" && !!element.querySelector(".toggle") };
    pane.sendRequest(action, { block }).then(() => (anchor = null));
  }

  bindDrag(viewport, (event, last) => pan(event.clientX - last.clientX, event.clientY - last.clientY), handleClick);
  bindDrag(minimap, panToMinimapPoint, panToMinimapPoint);
  viewport.addEventListener(
    "wheel",
    (event) => {
      const [area, before] = [viewport.getBoundingClientRect(), [view.x, view.y].join()];
      if (event.ctrlKey || event.metaKey)
        zoom(Math.exp(-clamp(event.deltaY, -60, 60) / 250), event.clientX - area.left, event.clientY - area.top);
      else pan(-event.deltaX, -event.deltaY);
      // At the limit of panning, the wheel scrolls the notebook.
      if (event.ctrlKey || event.metaKey || before !== [view.x, view.y].join()) event.preventDefault();
    },
    { passive: false },
  );

  let renderedSvg = null;
  let [textMarkup, shapeMarkup] = [[], null]; // the SVG's text and title elements, and the rest, as the kernel sent them

  /**
   * Updates only the labels if nothing else differs, as after most edits, and returns whether it did. A full layout
   * takes 20 ms.
   */
  function updateTextInPlace(svg) {
    const [before, texts] = [textMarkup, (textMarkup = svg.match(TEXT_ELEMENTS) ?? [])];
    const hasSameShapes = shapeMarkup === (shapeMarkup = svg.replace(TEXT_ELEMENTS, ""));
    if (!hasSameShapes || before.length !== texts.length) return false;
    drawing
      .querySelectorAll("text, title")
      .forEach((element, index) => texts[index] !== before[index] && (element.outerHTML = texts[index]));
    return true;
  }

  function draw(svg, viewState) {
    const isNew = svg !== renderedSvg && !updateTextInPlace(svg);
    renderedSvg = svg;
    if (isNew) {
      [drawing.innerHTML, overview.innerHTML] = [svg, shapeMarkup]; // Python has escaped all text in it.
      overview.querySelectorAll(".arrow, .toggle").forEach((element) => element.remove());
      overview.firstElementChild.setAttribute("preserveAspectRatio", "none");
      ({ width: view.width, height: view.height } = drawing.firstElementChild.viewBox.baseVal);
      minimap.style.maxHeight = `${view.height * 0.6}px`;
      if (view.isUserZoomed) applyTransform();
      else fit();
      if (anchor && findById(anchor.block)) restoreAnchor(findById(anchor.block));
    }
    for (const element of pane.root.querySelectorAll("[data-id]")) {
      const marks = viewState.marks[element.dataset.id] ?? "";
      if (element.dataset.marks !== marks) element.dataset.marks = marks;
    }
    for (const [id, text] of Object.entries(viewState.tooltips)) findById(id).querySelector("title").textContent = text;
    const selected = getSelectedBox();
    if (selected && !anchor && (isNew || selected.dataset.id !== revealedId)) bringIntoView(selected);
    revealedId = selected?.dataset.id;
    const createOption = (name) => h("option", { value: name, selected: name === viewState.colour_by }, `by ${name}`);
    renderIfChanged(colour, [viewState.colourings, viewState.colour_by], () =>
      colour.replaceChildren(...viewState.colourings.map(createOption)),
    );
    colour.value = viewState.colour_by;
  }

  // A new SVG is slow to lay out. If another view has caused it, that view is painted first.
  pane.watchTraits("svg view_state", draw, () => model.get("svg") !== renderedSvg && !pane.activeRequestCount);

  function showMatches({ text, rows = [], summary } = {}) {
    const createRow = ([name, type], position) =>
      h(
        "button.cl-row",
        { type: "button", role: "option", title: name, onclick: () => findLayer({ text, position }) },
        h("span.cl-grow", {}, name),
        h("span.cl-faint", {}, type),
      );
    setChildren(results, rows.map(createRow));
    results.scrollTop = 0;
    resultSummary.textContent = summary;
    popup.hidden = !search.value.trim();
  }

  // The first render precedes layout, so this also scrolls a wide net's selected box into view initially.
  pane.onResize(viewport, () => {
    if (reportedWidth !== viewport.clientWidth) pane.sendLatestRequest("resize", { width: viewport.clientWidth });
    reportedWidth = viewport.clientWidth;
    if (view.isUserZoomed) applyTransform();
    else fitAroundSelected();
  });
  return () => pane.close();
}

export default { render };
