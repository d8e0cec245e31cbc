// The sandbox's settings.

import { h, renderIfChanged, setChildren } from "../shared/dom.js";
import { createToggleGroup } from "../shared/inputs.js";
import "./sandbox-controls.css";

export class SandboxControls {
  constructor(pane) {
    this.pane = pane;
    this.choices = h("div.cl-row.cl-choices");
    this.sliders = h("div.cl-sliders");
    this.element = h("div.cl-sandbox", {}, this.choices, this.sliders);
  }

  show(sandbox) {
    this.element.hidden = !sandbox;
    if (!sandbox) return;
    const { sliders, ...choices } = sandbox;
    renderIfChanged(this.choices, choices, () => this.drawChoices(choices));
    this.updateSliders(sliders);
  }

  drawChoices(sandbox) {
    const set = (settings) => this.pane.sendRequest("set", settings);
    const kind = h(
      "select",
      { "aria-label": "Layer type", "data-key": "kind", onchange: () => set({ kind: kind.value }) },
      sandbox.kinds.map((name) => h("option", { selected: name === sandbox.kind }, name)),
    );
    const createPresetButton = (name) =>
      h("button.cl-preset", { type: "button", "data-key": name, onclick: () => set({ preset: name }) }, name);
    const rectangular = h("input", {
      type: "checkbox",
      checked: sandbox.rectangular,
      "data-key": "rectangular",
      onchange: () => this.pane.sendRequest("rectangular", { on: rectangular.checked }),
    });
    setChildren(
      this.choices,
      kind,
      sandbox.round_mode &&
        createToggleGroup(
          [
            ["CEIL", "CEIL"],
            ["FLOOR", "FLOOR"],
          ],
          sandbox.round_mode,
          (round_mode) => set({ round_mode }),
        ),
      sandbox.kind === "convolution" && sandbox.presets.map(createPresetButton),
      h("span.cl-grow"),
      h(
        "button.cl-preset",
        {
          type: "button",
          "data-key": "undo",
          title: "Take back the last change",
          onclick: () => this.pane.sendRequest("undo"),
        },
        "Undo",
      ),
      h("label.cl-row", { title: "Separate sliders for height and width" }, rectangular, "rectangular"),
    );
  }

  /** Sliders are updated in place, since replacing one would end a drag. */
  updateSliders(sliders) {
    const names = sliders.map(({ name }) => name).join();
    if (this.names !== names)
      this.sliders.replaceChildren(...sliders.map(({ name }) => h("div", {}, h("span.cl-faint", {}, name), h("b"))));
    this.names = names;
    sliders.forEach(({ name, text, range, tracks }, index) => {
      const container = this.sliders.children[index];
      container.querySelector("b").textContent = text;
      const inputs = [...container.querySelectorAll("input")];
      inputs.slice(tracks.length).forEach((input) => input.remove());
      tracks.forEach((track, part) => {
        const input =
          inputs[part] ??
          container.appendChild(
            h("input", {
              type: "range",
              title: "The dark part has the values that suit the other settings",
              oninput: () => this.slide(name, input),
            }),
          );
        const [low, high] = [range[0], Math.max(range[1], track.value)];
        const toPercent = (value) => `${(100 * (value - low)) / (high - low)}%`;
        Object.assign(input, {
          min: low,
          max: high,
          track,
          ariaLabel: tracks.length > 1 ? `${name} ${["height", "width"][part]}` : name,
        });
        input.style.cssText = `--from: ${toPercent(track.allowed[0])}; --to: ${toPercent(track.allowed.at(-1))}`;
        if (!this.pane.isRequestPending("slide") || input !== this.activeSlider)
          input.value = input.lastValue = track.value;
      });
    });
  }

  async slide(name, input) {
    const { allowed, axes } = input.track;
    const requested = Number(input.value);
    // Skip to the next valid value in the direction of movement, so that the arrow keys can cross a gap.
    const nextAllowed =
      requested > input.lastValue
        ? allowed.find((value) => value >= requested)
        : allowed.findLast((value) => value <= requested);
    const value = nextAllowed ?? (requested > input.lastValue ? allowed.at(-1) : allowed[0]);
    input.value = value;
    if (value === input.lastValue) return;
    [input.lastValue, this.activeSlider] = [value, input];
    await this.pane.sendLatestRequest("slide", { name, axes, value });
    if (!this.pane.isRequestPending("slide")) input.value = input.lastValue = input.track.value;
  }
}
