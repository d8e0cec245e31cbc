// A form of fields that the kernel describes. Rows are updated in place: replacing a slider would end its drag.

import { h, renderIfChanged } from "../shared/dom.js";

/** Gives each drag or run of key presses an ID, `element.gesture`, by which the kernel merges its edits into one. */
export function trackGestures(element) {
  const startGesture = () => (element.gesture = Math.random());
  element.addEventListener("pointerdown", startGesture);
  element.addEventListener("focus", startGesture);
  startGesture();
  return element;
}

export const getEditError = (viewState, source) =>
  viewState.edit_error.source === source ? viewState.edit_error.text : "";

/** Puts `text` in an edit's error box, which shows the end of a long traceback and the start of any other message. */
export function showEditError(element, text) {
  element.textContent = text;
  element.classList.toggle("cl-traceback", /^ +File "/m.test(text));
}

/** A slider over a list of stops, with a number input for other values. `send` resolves on the kernel's reply. */
export class Slider {
  constructor(label, send, step = "any") {
    const handler = async (source, value) => {
      this.pendingCount = (this.pendingCount ?? 0) + 1;
      await send(value, source.gesture);
      this.pendingCount--;
      this.syncInputs();
    };
    this.range = trackGestures(h("input", { type: "range", min: 0, "aria-label": label }));
    this.box = trackGestures(h("input", { type: "number", step, "aria-label": `${label} value` }));
    this.range.oninput = () => {
      this.isInteracting = true;
      handler(this.range, (this.box.value = this.stops[this.range.value]));
    };
    // Arrow keys must be able to step past a rejected value, so the thumb resets only on pointer release or blur.
    this.range.onpointerup = this.range.onblur = () => {
      this.isInteracting = false;
      this.syncInputs();
    };
    this.box.oninput = () => (this.isInteracting = true);
    this.box.onblur = this.range.onblur;
    this.box.onchange = () => {
      this.isInteracting = false;
      handler(this.box, this.box.value === "" ? null : Number(this.box.value));
    };
  }

  show(value, stops) {
    if (!this.pendingCount && value !== this.value) this.isInteracting = false; // For example, an undo while it has focus.
    [this.value, this.newStops] = [value, stops];
    this.syncInputs();
  }

  syncInputs() {
    if (this.pendingCount || (this.isInteracting && this.stops)) return;
    this.stops = this.newStops;
    this.range.max = this.stops.length - 1;
    this.range.value = this.stops.findLastIndex((stop) => stop <= this.value);
    this.range.ariaValueText = this.box.value = this.value;
  }
}

export class Form {
  constructor(pane) {
    this.pane = pane;
    [this.common, this.others] = [h("div"), h("div")];
    this.more = h("details.cl-more", {}, h("summary", {}, "More settings"), this.others);
    this.element = h("div.cl-fields", {}, this.common, this.more);
  }

  show(viewState) {
    const layout = JSON.stringify([
      viewState.page,
      viewState.key,
      viewState.type,
      viewState.fields.map(({ path, kind }) => [path, kind]).sort(),
    ]);
    if (layout !== this.layout) {
      this.rows = new Map(
        viewState.fields.map((field) => [
          field.path.join("."),
          this.createRow(field, viewState.page === "Net" ? null : viewState.key),
        ]),
      );
      const elements = (common) =>
        viewState.fields
          .filter((field) => field.common === common)
          .map((field) => this.rows.get(field.path.join(".")).element);
      this.common.replaceChildren(...elements(true));
      this.others.replaceChildren(...elements(false));
      this.more.hidden = !this.others.children.length;
      this.layout = layout;
    }
    for (const field of viewState.fields) {
      const [row, errorText] = [this.rows.get(field.path.join(".")), getEditError(viewState, field.path.join("."))];
      renderIfChanged(row.element, [field, errorText && Math.random()], () => row.show(field, errorText));
    }
  }

  createRow({ path, kind, help, options }, key) {
    const name = path.join(".");
    const send = (value, gesture = Math.random(), options = {}) =>
      this.pane.sendLatestRequest("set", { path, value, gesture, key, ...options }, null, `set ${key} ${name}`);
    let controls, showValue;
    if (kind === "int" || kind === "float") {
      const slider = new Slider(name, send, kind === "int" ? 1 : "any");
      [controls, showValue] = [[slider.range, slider.box], (field) => slider.show(field.value, field.options)];
    } else {
      const property = kind === "bool" ? "checked" : "value";
      const input =
        kind === "choice"
          ? h(
              "select",
              {},
              options.map((option) => h("option", {}, option)),
            )
          : h("input", { type: kind === "bool" ? "checkbox" : "text" });
      Object.assign(input, { ariaLabel: name, onchange: () => send(input[property]) });
      [controls, showValue] = [[input], (field) => (input[property] = field.value)];
    }
    let inFile = null;
    const restore = () => send(inFile, Math.random(), { restore_weights: true });
    const mark = h("button.cl-differs", { type: "button", onclick: restore });
    const errorMessage = h("p.cl-edit-error", { role: "alert" });
    const element = h(
      "div.cl-field",
      { "data-name": name },
      h("div.cl-row", {}, mark, h("span.cl-label.cl-clip", { title: name }, name), controls),
      help && h("p.cl-field-help", { title: help }, help),
      errorMessage,
    );
    const show = (field, errorText) => {
      inFile = field.in_file;
      mark.disabled = inFile === null;
      mark.title = mark.ariaLabel = mark.disabled
        ? ""
        : `The file has ${inFile === "" ? "none" : inFile}. Click to go back to that, and to its weights`;
      showEditError(errorMessage, errorText);
      showValue(field);
    };
    return { element, show };
  }
}
