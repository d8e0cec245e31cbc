// BlobView: the gallery of a tensor's maps, and the selected map in detail.

import { h, prepareCanvas, renderIfChanged, setChildren } from "../shared/dom.js";
import { formatNumber } from "../shared/format.js";
import { createButton } from "../shared/inputs.js";
import { bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp, toTypedArray } from "../shared/util.js";
import { createDetailFooter, createDetailHeader } from "../components/blob-details.js";
import { drawHeading, drawMenus } from "../components/blob-toolbar.js";
import { FeatureMaps } from "../components/feature-maps.js";
import { createFooter, createSwatch } from "../components/features.js";
import { drawBoxes, fitBoxes } from "../components/tensor-boxes.js";
import "./blob.css";

function render({ model, el }) {
  const pane = new Pane(model, el, "blob", "Maps");
  const heading = h("div.cl-row.cl-heading");
  const boxes = h("div.cl-boxes");
  const canvas = h("canvas", { role: "img", "aria-label": "Feature maps" });
  const [tools, origins] = [h("div.cl-row.cl-sorting"), h("div")];
  const spacer = h("div.cl-spacer", {}, canvas, origins);
  // The kernel sends maps beyond the viewport only after a viewport report, so that stepping stays fast.
  const scroller = h(
    "div.cl-gallery",
    {
      onscroll: () => (scrollTop = scroller.scrollTop) !== knownScrollTop && reportViewport(),
      onpointerenter: reportViewport,
    },
    spacer,
  );
  const missing = h("div.cl-missing");
  const zoomed = h("canvas");
  const [underlay, tint] = [h("img.cl-underlay", { alt: "" }), h("img.cl-pixelated", { alt: "The receptive field" })];
  const [selectionMarker, marker] = [h("div.cl-marker.cl-selected"), h("div.cl-marker", { hidden: true })];
  const frame = h("div.cl-zoomed", {}, underlay, zoomed, tint, selectionMarker, marker);
  const [above, below] = [h("div"), h("div")];
  const side = h("div.cl-aside", {}, above, frame, below);
  const readout = h("span.cl-readout", { "aria-live": "polite" });
  const figures = [
    ["Gallery", {}],
    ["Chosen map", { chosen: true }],
  ];
  pane.root.append(
    heading,
    boxes,
    pane.alert,
    h("div.cl-body", {}, h("div.cl-left", {}, tools, scroller), side, missing),
    createFooter(pane, "maps", figures, readout),
  );

  let [gallery, detail, knownScrollTop, zoomedBox] = [null, null, 0, null];
  let [sideWidth, scrollTop, textColour] = [200, 0, "#000"]; // Cached: reading them forces a layout.
  const select = (cursor) => pane.sendRequest("select", cursor);
  const setOptions = (options) => pane.sendRequest("set", options);
  const goToOrigin = ({ cursor }) => select({ ...cursor, role: "top" });

  function reportViewport() {
    knownScrollTop = scroller.scrollTop; // Firefox repeats a scroll event when the tab is shown again.
    pane.sendLatestRequest("viewport", {
      width: scroller.clientWidth,
      height: scroller.clientHeight,
      scroll: Math.round(scroller.scrollTop),
    });
  }

  let renderedToolsKey = ""; // Menus are slow to create, and rarely differ between layers.
  function drawTools(viewState) {
    const {
      options: { order, scale },
      is_sortable,
      detail: { pixels },
    } = viewState;
    if (renderedToolsKey === (renderedToolsKey = String([order, scale, is_sortable, !pixels]))) return;
    drawMenus(tools, viewState, setOptions, () => model.get("view_state").max_magnitude);
  }

  function drawGallery(viewState) {
    const { pitch, gap, names, positions, channels } = gallery;
    const [top, bottom] = [positions[0]?.[1] ?? 0, (positions.at(-1)?.[1] ?? 0) + pitch[1]];
    spacer.style.height = `${gallery.total}px`;
    canvas.style.top = `${top}px`;
    const context = prepareCanvas(canvas, Math.max(0, ...positions.map(([x]) => x)) + pitch[0], bottom - top);
    Object.assign(context, { font: "9px system-ui, sans-serif", textAlign: "left", textBaseline: "top" });
    positions.forEach(([x, y], map) => {
      const area = [x + gap / 2, y - top + gap / 2, pitch[0] - gap, pitch[1] - gap];
      gallery.paint(context, map, ...area);
      if (!names[map]) return;
      context.fillStyle = gallery.origins[map]?.colour ?? "#0009";
      context.fillRect(area[0], area[1], context.measureText(names[map]).width + 4, 11);
      context.fillStyle = "#fff";
      context.fillText(names[map], area[0] + 2, area[1] + 1.5);
      if (channels[map] !== viewState.channel) return;
      Object.assign(context, { strokeStyle: textColour, lineWidth: 2 });
      context.strokeRect(area[0] - 1, area[1] - 1, area[2] + 2, area[3] + 2);
    });
    const createGroup = (group) =>
      h(
        "div.cl-group",
        { style: `top: ${group.top}px; height: ${group.height}px` },
        h(
          "button.cl-origin",
          { type: "button", title: "Go to the layer that made these", onclick: () => goToOrigin(group) },
          createSwatch(group.colour),
          h("b.cl-clip", {}, group.name),
          h("span.cl-faint", {}, group.count),
        ),
      );
    // Replacing a heading would drop a click in progress.
    renderIfChanged(origins, gallery.headings, () => setChildren(origins, gallery.headings.map(createGroup)));
    if (pane.isRequestPending("viewport") || Math.round(scrollTop) === gallery.scroll) return;
    scroller.scrollTop = gallery.scroll;
    scrollTop = knownScrollTop = scroller.scrollTop;
  }

  function positionMarker(markerElement, row, column) {
    const [left, top, width, height] = zoomedBox;
    const [elementHeight, elementWidth] = [height / detail.sampled_shape[0], width / detail.sampled_shape[1]];
    Object.assign(markerElement.style, {
      left: `${left + column * elementWidth}px`,
      top: `${top + row * elementHeight}px`,
      width: `${elementWidth}px`,
      height: `${elementHeight}px`,
    });
  }

  /** Draws the selected map, alone or over the input image, with the selected element and its receptive field. */
  function drawZoomed(viewState) {
    const { on_image: placement, field } = detail;
    const isOverlaid = Boolean(placement && viewState.options.overlay);
    const size = isOverlaid ? placement.size : (detail.full_shape ?? detail.sampled_shape);
    const aspect = Math.min(Math.max(size[0] / size[1], 1 / 8), 8);
    const width = Math.min(sideWidth, 250) / Math.max(aspect, 1);
    zoomedBox = (isOverlaid ? placement.bounds : [0, 0, 100, 100]).map(
      (percent, index) => (percent / 100) * width * (index % 2 ? aspect : 1),
    );
    Object.assign(zoomed.style, { left: `${zoomedBox[0]}px`, top: `${zoomedBox[1]}px` });
    detail.paint(prepareCanvas(zoomed, ...zoomedBox.slice(2)), 0, 0, 0, ...zoomedBox.slice(2), !isOverlaid);
    Object.assign(frame.style, { width: `${width}px`, height: `${width * aspect}px` });
    frame.dataset.over = isOverlaid;
    [underlay.hidden, tint.hidden, selectionMarker.hidden] = [!isOverlaid, !(isOverlaid && field), !field];
    if (!field) return;
    tint.src = field.tint;
    positionMarker(selectionMarker, ...field.element.map((index, axis) => index / detail.steps[axis]));
  }

  function drawSide(viewState) {
    const { title, on_image } = detail;
    const showsMap = title !== "colour scale" && !(viewState.predictions && !on_image);
    frame.hidden = !showsMap;
    if (showsMap) drawZoomed(viewState);
    const setTarget = (index) => pane.sendRequest("target", { index });
    setChildren(above, ...createDetailHeader(viewState, showsMap ? title : "colour scale", setOptions, setTarget));
    setChildren(below, ...createDetailFooter(viewState, detail, goToOrigin));
    zoomed.title = viewState.click_target === "element" && on_image ? "Click a cell for its receptive field" : "";
  }

  function showReadout(element, isZoomed) {
    const counterpart = isZoomed && element && detail.counterpart;
    const other = counterpart && toTypedArray(Float32Array, counterpart.values)[element.position];
    const origin = element && !isZoomed && gallery.origins[element.map];
    readout.replaceChildren(
      ...(element?.indices
        ? [h("code", {}, `[${element.indices.join(", ")}]`), " = ", h("strong", {}, formatNumber(element.value))]
        : []),
      counterpart ? h("span.cl-faint", {}, `  (${counterpart.stage}: ${formatNumber(other)})`) : "",
      origin ? h("span.cl-faint", {}, `  from ${origin.name}`) : "",
    );
    marker.hidden = !(element && isZoomed);
    if (!marker.hidden) positionMarker(marker, element.row, element.column);
  }

  function getGalleryElement({ offsetX, offsetY }) {
    const { pitch, gap, positions } = gallery;
    const y = offsetY + positions[0][1];
    const map = positions.findIndex(
      ([left, top]) => offsetX >= left && offsetX < left + pitch[0] && y >= top && y < top + pitch[1],
    );
    const toFraction = (offset, step) => (offset - gap / 2) / (step - gap);
    return map < 0
      ? null
      : gallery.getElementAt(
          map,
          toFraction(y - positions[map][1], pitch[1]),
          toFraction(offsetX - positions[map][0], pitch[0]),
        );
  }

  const getZoomedElement = ({ offsetX, offsetY }) =>
    detail.getElementAt(0, offsetY / zoomedBox[3], offsetX / zoomedBox[2]);

  // Each draw calls this again, so that the readout follows a step while the pointer rests.
  let updateReadout = null;
  const setReadoutSource = (update) => {
    updateReadout = update;
    return update ? update() : showReadout(null);
  };
  function showPointedElement({ clientX, clientY }, target) {
    const { left, top } = target.getBoundingClientRect();
    const point = { offsetX: clientX - left, offsetY: clientY - top };
    if (target === canvas) showReadout(getGalleryElement(point), false);
    else showReadout(frame.hidden ? null : getZoomedElement(point), true);
  }
  for (const target of [canvas, zoomed]) {
    target.onpointermove = (event) => setReadoutSource(() => showPointedElement(event, target));
    target.onpointerleave = () => setReadoutSource(null);
  }
  for (const target of [scroller, zoomed]) target.onblur = () => target.matches(":hover") || setReadoutSource(null);
  canvas.onclick = (event) => selectChannel(getGalleryElement(event));
  zoomed.onclick = (event) => selectElement(getZoomedElement(event));

  function selectChannel(element) {
    if (element)
      pane.sendRequest("pick_channel", {
        channel: model.get("view_state").click_target === "unit" ? element.position : gallery.channels[element.map],
      });
  }

  function selectElement(element) {
    if (!element || model.get("view_state").click_target !== "element") return;
    const [row, column] = [element.row * detail.steps[0], element.column * detail.steps[1]];
    select({
      cell: String(detail.field?.element) === String([row, column]) ? -1 : row * detail.full_shape[1] + column,
    });
  }

  // A vector has no enlarged map, so its keyboard cursor moves in the gallery.
  let keyboardCursor = [0, 0];
  const getCursorElement = (maps) =>
    maps.getElementAt(
      0,
      ...maps.sampled_shape.map((size, axis) => (Math.min(keyboardCursor[axis], size - 1) + 0.5) / size),
    );
  function moveKeyboardCursor(maps, steps, { shiftKey }) {
    keyboardCursor = keyboardCursor.map((index, axis) =>
      clamp(index + steps[axis] * (shiftKey ? 8 : 1), 0, maps.sampled_shape[axis] - 1),
    );
    const isZoomed = maps === detail;
    setReadoutSource(() => showReadout(getCursorElement(isZoomed ? detail : gallery), isZoomed));
  }
  const countMapsPerRow = () => gallery.positions.filter(([, y]) => y === gallery.positions.at(0)[1]).length;
  bindKeys(scroller, "The maps. The arrow keys choose one.", {
    arrow: (down, across, event) =>
      !frame.hidden
        ? pane.sendKeyRequest(event, "move", { offset: across + down * countMapsPerRow() })
        : moveKeyboardCursor(gallery, [down, across], event),
    Enter: () => frame.hidden && selectChannel(getCursorElement(gallery)),
  });
  bindKeys(zoomed, "The chosen map. The arrow keys read its cells, and Enter chooses one.", {
    arrow: (down, across, event) => moveKeyboardCursor(detail, [down, across], event),
    Enter: () => selectElement(getCursorElement(detail)),
  });

  let renderedViewState = null;
  function draw(viewState, maps) {
    const isNew = viewState !== renderedViewState;
    renderedViewState = viewState;
    missing.hidden = !viewState.missing;
    if (isNew) {
      drawHeading(heading, viewState, select);
      drawBoxes(boxes, viewState, select);
      showReadout(null);
      pane.root.dataset.part = viewState.diff ? "diff" : "data";
    }
    if (viewState.missing) {
      const { text, button: label } = viewState.missing;
      setChildren(missing, h("p", {}, text), label && createButton(label, () => pane.sendRequest("run_here"), label));
    } else {
      [gallery, detail] = [new FeatureMaps(maps, viewState), new FeatureMaps(viewState.detail, viewState)];
      if (isNew) drawTools(viewState);
      if (isNew) drawSide(viewState);
      drawGallery(viewState);
      updateReadout?.();
    }
    if (isNew) fitBoxes(boxes);
  }

  pane.watchTraits("input_image", (source) => source && (underlay.src = source));
  pane.watchTraits("view_state gallery", draw);
  function redraw() {
    [sideWidth, textColour, renderedViewState] = [
      side.clientWidth || sideWidth,
      getComputedStyle(pane.root).color,
      null,
    ];
    scrollTop = scroller.scrollTop;
    draw(model.get("view_state"), model.get("gallery"));
  }
  let viewportSize = "";
  pane.onResize(scroller, () => {
    redraw();
    // When the tab is shown again, its scroll position would override that of a view state that is still in transit.
    if (viewportSize !== (viewportSize = String([scroller.clientWidth, scroller.clientHeight]))) reportViewport();
  });
  pane.onTheme(redraw);
  return () => pane.close();
}

export default { render };
