// The rule for every button and menu of every view: one deliberate activation performs one action.

const REPEATABLE = "[data-repeatable]";

/** Exempts a control that only navigates, such as a step button, so that each rapid click or key press counts. */
export function markRepeatable(element) {
  element.toggleAttribute("data-repeatable", true);
  return element;
}

function cancelEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** Ignores the later clicks of a double click, even on a button that has replaced the first, and a held Enter key. */
function guardButtons(listen) {
  const isGuarded = ({ target }) => target.closest("button") && !target.closest(REPEATABLE);
  listen("click", (event) => event.detail > 1 && isGuarded(event) && cancelEvent(event));
  listen("keydown", (event) => event.repeat && event.key === "Enter" && isGuarded(event) && cancelEvent(event));
}

/** A closed select fires a change event at each arrow or letter key. This defers it until Enter; leaving cancels it. */
function guardMenus(listen) {
  let keyTarget = null; // the select that is processing a key press, and its index before that
  let browsed = null; // the select that shows an unconfirmed option, and its confirmed index

  function endBrowsing(isConfirmed) {
    const { select, index } = browsed;
    browsed = keyTarget = null;
    select.classList.remove("cl-unconfirmed");
    if (!isConfirmed) select.selectedIndex = index;
    else if (select.selectedIndex !== index) select.dispatchEvent(new Event("change", { bubbles: true }));
  }

  function handleKey(event) {
    const { target, key } = event;
    if (!target.matches("select") || target.matches(REPEATABLE)) return;
    if (browsed?.select === target && (key === "Enter" || key === "Escape")) {
      cancelEvent(event);
      endBrowsing(key === "Enter");
    } else if (key !== "Enter" && key !== " ") {
      const current = (keyTarget = { select: target, index: target.selectedIndex });
      setTimeout(() => keyTarget === current && (keyTarget = null));
    }
  }

  function handleChange(event) {
    if (keyTarget?.select === event.target) {
      cancelEvent(event);
      if (browsed?.select !== event.target) browsed = keyTarget;
      event.target.classList.add("cl-unconfirmed");
    } else if (browsed?.select === event.target) {
      event.target.classList.remove("cl-unconfirmed"); // An option was chosen from the open list.
      browsed = null;
    }
  }

  for (const type of ["keydown", "keypress"]) listen(type, handleKey);
  for (const type of ["input", "change"]) listen(type, handleChange);
  for (const type of ["focusout", "pointerdown"])
    listen(type, () => (browsed ? endBrowsing(false) : (keyTarget = null)));
}

/** `listen(type, handler)` adds a capturing listener to a view. Those added later see only the activations that count. */
export function guardActivations(listen) {
  guardButtons(listen);
  guardMenus(listen);
}
