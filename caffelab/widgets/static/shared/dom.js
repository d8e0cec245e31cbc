// Creating and updating DOM elements.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Creates an element: h("div.a.b", {title, onclick}, ...children). String children become text, never markup. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = ["svg", "path", "rect", "polygon", "g"].includes(tag);
  const element = isSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Replaces the children of `element`, and restores focus to the control with the same key or label. */
export function setChildren(element, ...children) {
  const controls = () => [...element.querySelectorAll("button, input, select, [tabindex]")];
  const keyOf = (control) => control.dataset.key ?? control.ariaLabel ?? control.textContent;
  const focused = document.activeElement;
  const hadFocus = focused !== element && element.contains(focused);
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  if (hadFocus)
    (controls().find((control) => keyOf(control) === keyOf(focused)) ?? element.closest("[tabindex]"))?.focus({
      preventScroll: true,
    });
}

/** Sets the key by which `setChildren` moves focus to the element's replacement. */
export function setFocusKey(key, element) {
  element.dataset.key = key;
  return element;
}

/** Sets the text only if it differs, because every assignment triggers a layout. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Calls `draw` only if `data` differs from that of the last call for `element`, to avoid a layout. */
export function renderIfChanged(element, data, draw) {
  const text = JSON.stringify(data);
  if (element.renderedJson !== text) draw();
  element.renderedJson = text;
}

/** Resizes `canvas` for the device pixel ratio, and returns a context whose units are CSS pixels. */
export function prepareCanvas(canvas, width, height) {
  const ratio = window.devicePixelRatio || 1;
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.imageSmoothingEnabled = false;
  return context;
}
