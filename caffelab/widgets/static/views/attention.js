// AttentionView: what one query attends to, for each head, and the selected head's matrix.

import { h, renderIfChanged, setChildren, setText } from "../shared/dom.js";
import { formatNumber } from "../shared/format.js";
import { createButton, createIcon, createRepeatableButton, createSelect } from "../shared/inputs.js";
import { bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp, toTypedArray } from "../shared/util.js";
import { getCssGradient } from "../components/feature-maps.js";
import { createClassBar, createFooter, createRangeLabels } from "../components/features.js";
import { BarPanel, getPointerFractions, PatchPanel, Tokens } from "../components/token-grid.js";
import "./attention.css";

const MAX_LISTED_KEYS = 3; // of the extra tokens

function render({ model, el }) {
  const pane = new Pane(model, el, "attention", "Attention");
  const [toolbar, content] = [h("div.cl-row.cl-strip"), h("div.cl-content")];
  const readout = h("span.cl-attention-readout.cl-clip", { "aria-live": "polite" });
  pane.root.classList.add("cl-feature");
  pane.root.append(toolbar, pane.alert, content, createFooter(pane, "attention"));

  // A row indexes windows × queries, and a column the keys of that row's window. Head `headCount` is the mean.
  let [viewState, data, parts, fetched] = [null, null, null, null];
  let [selectedRow, hoveredRow, hoveredColumn] = [0, null, null];
  const getHead = () => viewState.head ?? data.headCount;
  const getWindow = (row) => Math.floor(row / data.queryCount);
  const getKeyIds = (row) => data.keys.ids.subarray(getWindow(row) * data.keyCount).subarray(0, data.keyCount);

  /** Returns the weights of `row` for all heads, or null while they are requested from the kernel. */
  function readRow(row) {
    const size = (data.headCount + 1) * data.keyCount;
    if (data.weights) return data.weights.subarray(row * size, (row + 1) * size);
    if (row === viewState.row) return toTypedArray(Float32Array, viewState.row_weights);
    if (fetched?.row === row && fetched.data === data) return fetched.weights;
    const requestedData = data;
    pane.sendLatestRequest("row", { row }, ({ weights }) => {
      if (!weights) return;
      fetched = { row, data: requestedData, weights: toTypedArray(Float32Array, weights) };
      if (row === (hoveredRow ?? selectedRow)) drawQuery();
    });
    return null;
  }

  function hover(row, column = null) {
    if (row === hoveredRow && column === hoveredColumn) return;
    [hoveredRow, hoveredColumn] = [row, column];
    drawQuery();
  }

  function selectRow(row) {
    [selectedRow, hoveredRow] = [row, null];
    drawQuery();
    pane.sendLatestRequest("set", { query: row }, null, "query");
  }

  const selectHead = (head) => pane.sendLatestRequest("set", { head: head === data.headCount ? null : head });

  function moveLayer(offset) {
    const { layers, layer } = viewState;
    const position = clamp(layers.findIndex(([index]) => index === layer) + offset, 0, layers.length - 1);
    pane.sendLatestRequest("select", { layer: layers[position][0] });
  }

  function moveQuery(down, across) {
    const { queries } = data;
    if (!queries.size) return selectRow(clamp(selectedRow + down + across, 0, queries.ids.length - 1));
    const id = queries.ids[selectedRow];
    const [row, column] = queries.isPatch(id)
      ? queries.getElement(id).map((index, axis) => clamp(index + [down, across][axis], 0, queries.size[axis] - 1))
      : queries.size.map((size) => size >> 1);
    selectRow(queries.ids.indexOf(row * queries.size[1] + column));
  }

  function createQueryPanel(source) {
    const { queries } = data;
    const createChip = (name, index) => {
      const row = queries.ids.indexOf(queries.patch_count + index);
      const chip = createButton(name, () => selectRow(row), queries.size ? name : String(index));
      Object.assign(chip, { onpointerenter: () => hover(row), onpointerleave: () => hover(null) }).dataset.row = row;
      return chip;
    };
    const chips = h("div.cl-row.cl-chips", {}, queries.names.map(createChip));
    const panel = queries.size && new PatchPanel(queries, source, data.image_size);
    if (panel) {
      const getRow = (event) => queries.ids.indexOf(panel.getPatchAt(event));
      panel.area.onpointermove = (event) => hover(getRow(event));
      panel.area.onpointerleave = () => hover(null);
      panel.area.onclick = (event) => selectRow(getRow(event));
    }
    const element = panel ? panel.element : h("div.cl-token-list", {}, chips);
    bindKeys(element, "The queries. The arrow keys choose one, and Page Up and Page Down another layer.", {
      arrow: moveQuery,
      PageUp: () => moveLayer(-1),
      PageDown: () => moveLayer(1),
    });
    return { panel, chips, elements: panel ? [element, chips] : [element] };
  }

  function createMatrix() {
    const [image, rowLine] = [h("img.cl-pixelated", { alt: "The matrix" }), h("div.cl-matrix-row")];
    const element = h("div.cl-matrix", {}, image, rowLine);
    const getIndices = (event) => {
      const [down, across] = getPointerFractions(event);
      return [Math.floor((getWindow(viewState.row) + down) * data.queryCount), Math.floor(across * data.keyCount)];
    };
    element.onpointermove = (event) => hover(...getIndices(event));
    element.onpointerleave = () => hover(null);
    element.onclick = (event) => selectRow(getIndices(event)[0]);
    return { element, image, rowLine, labels: h("div") };
  }

  function createHead(head, source) {
    const panel = data.keys.size && new PatchPanel(data.keys, source, data.image_size);
    const name = head === data.headCount ? "mean" : `head ${head}`;
    const button = h(
      "button.cl-head",
      { type: "button", "aria-label": name, tabindex: -1, onclick: () => selectHead(head) },
      panel ? panel.element : h("img.cl-pixelated", { src: data.thumbnails[head], alt: "" }),
      h("span", {}, name),
    );
    return { head, panel, button };
  }

  function buildContent(source) {
    const [query, matrix] = [createQueryPanel(source), createMatrix()];
    const keys = data.keys.size ? new PatchPanel(data.keys, source, data.image_size) : new BarPanel(data.keyCount);
    keys.area.onpointermove = (event) => hover(null, getKeyIds(selectedRow).indexOf(keys.getPatchAt(event)));
    keys.area.onpointerleave = () => hover(null);
    const order = [data.headCount, ...Array(data.headCount).keys()].slice(data.headCount > 1 ? 0 : 1);
    const heads = order.map((head) => createHead(head, source));
    const headGrid = h(
      "div.cl-heads",
      { style: `--columns: ${clamp(Math.ceil(heads.length / 2), 7, 9)}` },
      heads.map(({ button }) => button),
    );
    bindKeys(headGrid, "The heads. The arrow keys choose one.", {
      arrow: (down, across) => selectHead(order[clamp(order.indexOf(getHead()) + down + across, 0, order.length - 1)]),
    });
    const [titles, keyLabels, extraKeys] = [[0, 1, 2].map(() => h("h4.cl-clip")), h("div"), h("div.cl-extra-keys")];
    const createColours = () => h("div.cl-colours", { style: `background: ${getCssGradient(data.palette)}` });
    parts = { query, matrix, keys, heads, titles, keyLabels, extraKeys };
    const focusedLabel = content.contains(document.activeElement) && document.activeElement.ariaLabel;
    content.replaceChildren(
      h(
        "div.cl-attention-panels",
        {},
        h("div.cl-query", {}, titles[0], query.elements),
        h("div.cl-keys", {}, titles[1], keys.element, data.keys.size && createColours(), keyLabels, extraKeys),
        h("div", {}, titles[2], matrix.element, createColours(), matrix.labels),
      ),
      h("div.cl-row.cl-heads-title", {}, h("h4.cl-grow", {}, "heads"), readout),
      headGrid,
    );
    [...content.querySelectorAll("[role=application]")].find(({ ariaLabel }) => ariaLabel === focusedLabel)?.focus();
  }

  /** Draws everything that depends on the query under the pointer, or else on the selected one. */
  function drawQuery() {
    const row = hoveredRow ?? selectedRow;
    const { query, matrix, keys, heads, titles } = parts;
    const [id, keyIds, rows] = [data.queries.ids[row], getKeyIds(row), readRow(row)];
    query.panel?.setMarker("cl-selected", data.queries.ids[selectedRow]);
    query.panel?.setMarker("cl-hovered", hoveredRow === null ? -1 : id);
    for (const chip of query.chips.children) chip.ariaPressed = String(Number(chip.dataset.row) === selectedRow);
    if (!rows) return;
    const getWeights = (head) => rows.subarray(head * data.keyCount, (head + 1) * data.keyCount);
    const weights = getWeights(getHead());
    setText(titles[0], `query: ${data.queries.getName(id)}`);
    const limit = formatNumber(keys.paint(keyIds, weights, data.palette), 2);
    const labels = data.keys.size ? ["0", limit] : ["key 0", `largest: ${limit}`, `${data.keyCount - 1}`];
    setChildren(parts.keyLabels, createRangeLabels(labels));
    keys.setMarker("cl-selected", String(data.keys.size) === String(data.queries.size) ? id : -1);
    keys.setMarker("cl-key", keyIds[hoveredColumn] ?? -1);
    for (const { head, panel } of heads) panel?.paint(keyIds, getWeights(head), data.palette);
    const extraKeys = (data.keys.size ? data.keys.names : [])
      .map((name, index) => ({ name, fraction: weights[keyIds.indexOf(data.keys.patch_count + index)] ?? 0 }))
      .sort((first, second) => second.fraction - first.fraction)
      .slice(0, MAX_LISTED_KEYS);
    setChildren(
      parts.extraKeys,
      extraKeys.map((key) => createClassBar({ ...key, value: formatNumber(key.fraction, 2) })),
    );
    matrix.rowLine.hidden = getWindow(row) !== getWindow(viewState.row);
    matrix.rowLine.style.cssText = `top: ${(100 * (row % data.queryCount)) / data.queryCount}%; height: ${100 / data.queryCount}%`;
    const keyId = keyIds[hoveredColumn];
    readout.replaceChildren(
      ...(keyId === undefined
        ? [h("span.cl-faint", {}, "Point at a query to see what it attends to. Click to keep it.")]
        : [
            `${data.queries.getName(id)} → ${data.keys.getName(keyId)}  `,
            h("code", {}, `[${row % data.queryCount}, ${hoveredColumn}]`),
            " = ",
            h("strong", {}, formatNumber(weights[hoveredColumn], 4)),
          ]),
    );
  }

  function drawToolbar() {
    const { layers, layer, summary } = viewState;
    renderIfChanged(toolbar, [layers, layer, summary], () =>
      setChildren(
        toolbar,
        createRepeatableButton("Previous attention", () => moveLayer(-1), createIcon("left")),
        createSelect("Attention layer", layers, layer, (layer) => pane.sendRequest("select", { layer })),
        createRepeatableButton("Next attention", () => moveLayer(1), createIcon("right")),
        h("span.cl-grow.cl-clip.cl-faint", {}, summary),
      ),
    );
  }

  let [renderedAttention, renderedSource] = [null, null];
  pane.watchTraits("view_state attention input_image", (newState, attention, source) => {
    if (!newState.layers || !attention.shape) return;
    const isNew = attention !== renderedAttention || source !== renderedSource;
    [viewState, renderedAttention, renderedSource] = [newState, attention, source];
    if (isNew || !pane.isRequestPending("query")) selectedRow = viewState.row;
    if (isNew) {
      const [, headCount, queryCount, keyCount] = attention.shape;
      const [queries, keys] = [new Tokens(attention.queries), new Tokens(attention.keys)];
      const weights = attention.weights && toTypedArray(Float32Array, attention.weights);
      const palette = toTypedArray(Uint32Array, attention.palette);
      data = { ...attention, headCount, queryCount, keyCount, queries, keys, weights, palette };
      [hoveredRow, hoveredColumn] = [null, null];
      buildContent(source);
    }
    drawToolbar();
    const { matrix, heads, titles } = parts;
    matrix.image.src = viewState.matrix.source;
    setChildren(matrix.labels, createRangeLabels(viewState.matrix.ends));
    setText(titles[1], `attends to (${viewState.head === null ? "mean" : `head ${viewState.head}`})`);
    setText(titles[2], data.shape[0] > 1 ? `matrix of window ${getWindow(viewState.row)}` : "matrix, queries × keys");
    for (const { head, button } of heads) button.ariaPressed = String(head === getHead() || heads.length === 1);
    drawQuery();
  });
  return () => pane.close();
}

export default { render };
