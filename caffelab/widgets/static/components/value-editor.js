// The Values page: typing and painting weights, and scaling a channel.

import { h, setChildren, setFocusKey } from "../shared/dom.js";
import { createButton, createIndexInput, createToggleGroup } from "../shared/inputs.js";
import { Slider, getEditError, showEditError } from "./form.js";

export class ValueEditor {
  constructor(pane) {
    this.pane = pane;
    [this.heading, this.axes, this.tools, this.channel] = Array.from({ length: 4 }, () => h("div.cl-row.cl-wrap"));
    this.grid = h("div.cl-weights", {
      onpointerdown: (event) => this.paint(event),
      onpointermove: (event) => event.buttons && this.stroke && this.paint(event),
    });
    this.brush = h("input", { type: "number", step: "any", value: 0, "aria-label": "Value to paint with" });
    this.factor = new Slider("factor", (factor, gesture) =>
      pane.sendLatestRequest("scale", { factor: factor ?? 1, gesture }),
    );
    this.pinning = h("div.cl-row");
    this.errorMessages = {
      weights: h("p.cl-edit-error", { role: "alert" }),
      channel: h("p.cl-edit-error", { role: "alert" }),
    };
    this.weights = h("section", {}, this.heading, this.axes, this.grid, this.tools, this.errorMessages.weights);
    this.channels = h(
      "section",
      {},
      this.channel,
      h("div.cl-field", {}, h("div.cl-row", {}, h("span.cl-faint", {}, "times"), this.factor.range, this.factor.box)),
      this.pinning,
      this.errorMessages.channel,
    );
    this.element = h("div.cl-values", {}, this.weights, this.channels);
  }

  show(viewState) {
    [this.weights.hidden, this.channels.hidden] = [!viewState.weights, !viewState.channel];
    for (const [source, errorMessage] of Object.entries(this.errorMessages))
      showEditError(errorMessage, getEditError(viewState, source));
    if (viewState.weights) this.showWeights(viewState.weights);
    if (viewState.channel) this.showChannel(viewState.channel);
  }

  showWeights(weights) {
    const { params, param, axes, columns, texts, exact, colours } = weights;
    const show = (choices) => this.pane.sendRequest("show", choices);
    const menu = h(
      "select.cl-grow",
      {
        "aria-label": "Parameter",
        "data-key": "param",
        onchange: () => show({ param: menu.selectedIndex, corner: [] }),
      },
      params.map((name, i) => h("option", { selected: i === param }, name)),
    );
    setChildren(this.heading, menu);
    const move = (axis) => (index) => show({ corner: axes.map((other, i) => (i === axis ? index : other.index)) });
    setChildren(
      this.axes,
      axes.map(
        ({ name, index, max_index: maxIndex }, axis) =>
          maxIndex > 0 && createIndexInput(name, index, maxIndex, move(axis)),
      ),
    );
    const setMode = (isPainting) => {
      this.isPainting = isPainting;
      this.showWeights(weights);
    };
    setChildren(
      this.tools,
      createToggleGroup(
        [
          [false, "Type"],
          [true, "Paint"],
        ],
        !!this.isPainting,
        setMode,
      ),
      this.isPainting && [h("span.cl-faint", {}, "with"), this.brush],
    );
    this.grid.style.setProperty("--columns", columns);
    this.grid.classList.toggle("cl-painting", !!this.isPainting);
    if (this.grid.children.length !== texts.length)
      this.grid.replaceChildren(...texts.map((_, elementIndex) => this.createInput(elementIndex)));
    [...this.grid.children].forEach((input, i) => {
      const [red, green, blue] = colours[i];
      Object.assign(input, { short: texts[i], title: exact[i], readOnly: !!this.isPainting });
      input.value = document.activeElement === input && !this.isPainting ? exact[i] : texts[i];
      input.style.cssText = `background: rgb(${colours[i]}); color: ${0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#000" : "#fff"}`;
    });
  }

  createInput(elementIndex) {
    const input = h("input", {
      type: "text",
      inputmode: "decimal",
      "data-element": elementIndex,
      "aria-label": `Weight ${elementIndex}`,
    });
    input.onfocus = () => this.isPainting || ((input.value = input.title), input.select());
    input.onblur = () => (input.value = input.short);
    input.onchange = () => {
      const value = input.value.trim() ? Number(input.value.replace("−", "-")) : NaN;
      this.pane.sendRequest("paint", {
        elements: [elementIndex],
        value: Number.isFinite(value) ? value : input.value,
        gesture: Math.random(),
      });
    };
    return input;
  }

  paint({ type, clientX, clientY }) {
    const elementIndex = document.elementFromPoint(clientX, clientY)?.dataset.element;
    if (type === "pointerdown") this.stroke = this.isPainting && { elements: new Set(), gesture: Math.random() };
    if (!this.stroke || elementIndex === undefined || this.stroke.elements.has(Number(elementIndex))) return;
    this.stroke.elements.add(Number(elementIndex));
    this.pane.sendLatestRequest("paint", {
      elements: [...this.stroke.elements],
      value: Number(this.brush.value),
      gesture: this.stroke.gesture,
    });
  }

  showChannel({ index, max_index: maxIndex, factor, pins, patch_count, is_input }) {
    const scale = (factor) => () => this.pane.sendRequest("scale", { factor, gesture: Math.random() });
    const label = factor ? "Switch off" : "Switch on";
    setChildren(
      this.channel,
      createIndexInput("output channel", index, maxIndex, (channel) => this.pane.sendRequest("show", { channel })),
      h("span.cl-grow"),
      setFocusKey("switch", createButton(label, scale(factor ? 0 : 1), label)),
    );
    this.factor.show(
      factor,
      Array.from({ length: 61 }, (_, i) => i / 20),
    );
    const pin = h("input", {
      type: "checkbox",
      checked: pins,
      "data-key": "pin",
      onchange: () => this.pane.sendRequest("show", { pins: pin.checked }),
    });
    const clear =
      patch_count > 0 &&
      setFocusKey(
        "clear",
        createButton(
          "End the changes to this layer's top",
          () => this.pane.sendRequest("unpin"),
          patch_count > 1 ? `Clear all ${patch_count}` : "Clear",
        ),
      );
    this.pinning.hidden = is_input; // An input keeps every change.
    setChildren(
      this.pinning,
      h("label.cl-row.cl-grow", { title: "Later passes keep the change" }, pin, "pin for later passes"),
      clear,
    );
  }
}
