// The maps and scores before and after an edit, and their difference.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createIndexInput, createToggleGroup } from "../shared/inputs.js";
import { toTypedArray } from "../shared/util.js";

function drawTile(tile, { size, pixels, note }) {
  const [canvas, label] = tile.children;
  [canvas.hidden, label.hidden, tile.dataset.empty, label.textContent] = [!size, !note, !size, note ?? ""];
  if (!size) return;
  if (canvas.height !== size[0] || canvas.width !== size[1]) [canvas.height, canvas.width] = size;
  // willReadFrequently keeps the canvas in main memory, without a compositor layer of its own.
  canvas
    .getContext("2d", { willReadFrequently: true })
    .putImageData(new ImageData(toTypedArray(Uint8ClampedArray, pixels), size[1], size[0]), 0, 0);
}

export class ChangePanel {
  constructor(pane) {
    this.pane = pane;
    this.layerSelect = h("select.cl-grow", {
      "aria-label": "Layer to watch",
      onchange: () =>
        pane.sendRequest("show", {
          watched_layer: this.layerSelect.selectedIndex ? this.layerSelect.selectedIndex - 1 : null,
        }),
    });
    [this.scopeRow, this.channel, this.body] = [h("div.cl-row"), h("span"), h("div.cl-compared")];
    [this.titles, this.tiles, this.table, this.weightTransfer] = [
      h("div.cl-tiles"),
      h("div.cl-tiles"),
      h("table"),
      h("div.cl-weight-transfer"),
    ];
    this.body.append(this.titles, this.tiles, this.table, this.weightTransfer);
    this.element = h(
      "div.cl-changes",
      {},
      this.scopeRow,
      h("div.cl-row", {}, this.layerSelect, this.channel),
      (this.note = h("p.cl-faint")),
      this.body,
    );
    pane.watchTraits("layer_names", (names) =>
      this.layerSelect.replaceChildren(h("option", {}, "This layer"), ...names.map((name) => h("option", {}, name))),
    );
  }

  show({
    edit_count,
    all_edits,
    watched,
    channel,
    channels,
    shapes,
    maps,
    classes,
    totals,
    weights,
    more_weights,
    note,
  }) {
    const show = (choices) => this.pane.sendRequest("show", choices);
    renderIfChanged(this.note, note, () => {
      [this.note.textContent, this.note.hidden, this.body.hidden] = [note, !note, Boolean(note)];
    });
    const scopes = [
      [false, "last edit"],
      [true, `all ${edit_count}`],
    ];
    const heading = h("strong.cl-grow.cl-clip", {}, edit_count ? "What changed" : "No edits yet");
    renderIfChanged(this.scopeRow, [edit_count, all_edits], () =>
      setChildren(
        this.scopeRow,
        heading,
        edit_count > 1 && createToggleGroup(scopes, all_edits, (all_edits) => show({ all_edits })),
      ),
    );
    if (this.layerSelect.selectedIndex !== (watched ?? -1) + 1) this.layerSelect.selectedIndex = (watched ?? -1) + 1;
    renderIfChanged(this.channel, [channel, channels > 1], () =>
      setChildren(
        this.channel,
        channels > 1 && createIndexInput("channel", channel, channels - 1, (channel) => show({ channel })),
      ),
    );
    // A new input would make Chromium's autofill scan the page's controls.
    this.channel.querySelector("input")?.setAttribute("max", channels - 1);
    const createTitle = (title, i) =>
      h(
        "div.cl-title",
        {},
        h("span.cl-faint", {}, title),
        h(i === 1 && shapes[0] !== shapes[1] ? "b.cl-clip" : "span.cl-clip", { title: shapes[i] }, shapes[i] ?? ""),
      );
    const createTableCell = (text, fraction) =>
      h("td", { style: fraction === undefined ? null : `--fraction: ${100 * fraction}%` }, text);
    const createRow = (name, ...tableCells) => h("tr", {}, h("th", { title: name }, name), tableCells);
    renderIfChanged(this.titles, shapes, () =>
      setChildren(this.titles, ["before", "after", "difference"].map(createTitle)),
    );
    const tiles = maps.flatMap((map) => map.tiles);
    renderIfChanged(this.tiles, tiles.length, () =>
      setChildren(
        this.tiles,
        tiles.map(() => h("div.cl-tile", {}, h("canvas"), h("span"))),
      ),
    );
    tiles.forEach((tile, index) => drawTile(this.tiles.children[index], tile));
    renderIfChanged(this.table, [classes, totals], () =>
      setChildren(
        this.table,
        h(
          "tr.cl-faint",
          {},
          h("th"),
          ["before", "after", "change"].map((title) => createTableCell(title)),
        ),
        classes.map(({ name, scores, fractions, change }) =>
          createRow(
            name,
            createTableCell(scores[0], fractions[0]),
            createTableCell(scores[1], fractions[1]),
            createTableCell(change),
          ),
        ),
        totals.map(([name, ...texts]) => createRow(name, ...texts.map((text) => createTableCell(text)))),
      ),
    );
    const lines = weights.map(([name, counts]) => h("p", {}, h("span.cl-faint", {}, `${name}: `), counts));
    renderIfChanged(this.weightTransfer, [weights, more_weights], () =>
      setChildren(this.weightTransfer, lines, more_weights > 0 && h("p.cl-faint", {}, `and ${more_weights} more`)),
    );
  }
}
