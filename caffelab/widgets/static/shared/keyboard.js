// Keyboard handling.

export const ARROW_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * Whether a key press saves or runs a notebook cell. All other keys go to the view, including D D, which would delete
 * the cell.
 */
export const isNotebookKey = ({ key, ctrlKey, metaKey, shiftKey, altKey }) =>
  key === "Enter" ? ctrlKey || metaKey || shiftKey || altKey : key === "s" && (ctrlKey || metaKey);

/**
 * Makes `element` focusable. `keyHandlers` maps key names to handlers; `arrow(down, across, event)` handles any arrow
 * key.
 */
export function bindKeys(element, label, keyHandlers = {}) {
  Object.assign(element, { tabIndex: 0, role: "application", ariaLabel: label });
  element.addEventListener("keydown", (event) => {
    const handler =
      keyHandlers[event.key] ??
      (ARROW_OFFSETS[event.key] && keyHandlers.arrow?.bind(null, ...ARROW_OFFSETS[event.key]));
    if (!handler || event.target !== element || event.ctrlKey || event.metaKey || event.altKey || isNotebookKey(event))
      return;
    event.preventDefault();
    handler(event);
  });
  return element;
}
