// Buttons, menus and other input controls.

import { markRepeatable } from "./activation.js";
import { h } from "./dom.js";

const ICONS = {
  reset: "M4 3v10M13 3 6 8l7 5z",
  undo: "M6 3 3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H6",
  redo: "M10 3l3 3-3 3M13 6H6.5a3.5 3.5 0 0 0 0 7H10",
  down: "M8 2.5v11M4 9.5l4 4 4-4",
  up: "M8 13.5v-11M4 6.5l4-4 4 4",
  left: "M10 3 5 8l5 5",
  right: "M6 3l5 5-5 5",
  play: "M5 3l8 5-8 5z",
  run: "M3 3l7 5-7 5zM13 3v10",
  pause: "M5.5 3v10M10.5 3v10",
  plus: "M3.5 8h9M8 3.5v9",
  minus: "M3.5 8h9",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
  sidebar: "M2.5 3.5h11v9h-11zM6.5 3.5v9",
  fold: "M4.5 2.5 8 6l3.5-3.5M4.5 13.5 8 10l3.5 3.5",
};

export const createIcon = (name) => h("svg.cl-icon", { viewBox: "0 0 16 16" }, h("path", { d: ICONS[name] }));

export const createButton = (title, onclick, ...content) =>
  h("button.cl-button", { type: "button", title, "aria-label": title, onclick }, ...content);

/** Creates a button of which every click counts, also the second of a double click. */
export const createRepeatableButton = (...buttonArguments) => markRepeatable(createButton(...buttonArguments));

/** Creates a row of buttons of which one is pressed. `options` is a list of [value, label]. */
export function createToggleGroup(options, selected, onSelect) {
  const option = ([value, label]) =>
    h(
      "button",
      { type: "button", "data-key": label, "aria-pressed": String(value === selected), onclick: () => onSelect(value) },
      label,
    );
  return h("span.cl-choice", {}, options.map(option));
}

/** Creates a drop-down list. `options` is a list of [value, label]. */
export function createSelect(label, options, selected, onSelect) {
  const onchange = ({ target }) => onSelect(options[target.selectedIndex][0]);
  return h(
    "select",
    { "aria-label": label, "data-key": label, onchange },
    options.map(([value, text]) => h("option", { selected: value === selected }, text)),
  );
}

export function createIndexInput(label, value, maxIndex, onchange) {
  const input = h("input", {
    type: "number",
    min: 0,
    max: maxIndex,
    value,
    "data-key": label,
    "aria-label": label,
    onchange: () => onchange(Math.floor(Number(input.value))),
  });
  return h("label.cl-row.cl-counter", {}, h("span.cl-faint", {}, label), input);
}

/** Creates a button that opens `panel`, which closes when the pointer or the focus leaves it. */
export function createPopup(name, summary, panel) {
  const close = () => (element.open = false);
  const onfocusout = ({ relatedTarget }) =>
    relatedTarget && !element.contains(relatedTarget) && !relatedTarget.contains(element) && close();
  const element = h(`details.cl-popup.${name}`, { onmouseleave: close, onfocusout }, summary, panel);
  return element;
}
