// Restores an input or a select whose new value the kernel did not apply.

const SELECTOR = "select, input:not([type=file], [type=range], [type=search])";

const getValueProperty = (control) =>
  control.type === "checkbox" ? "checked" : control.matches("select") ? "selectedIndex" : "value";
const getValue = (control) => control[getValueProperty(control)];

/** Tracks, for each control under `root`, the value that the view drew and the value that the user entered. */
export class ControlValues {
  constructor(root, listen) {
    Object.assign(this, { root, drawnValues: new WeakMap(), enteredValues: new WeakMap() });
    const recordEntry = (event) => {
      this.enteredValues.set(event.target, getValue(event.target));
      if (event.type === "change") this.changeEvent = event;
    };
    for (const type of ["input", "change"]) listen(type, recordEntry);
  }

  /** Records the value of each control that does not hold the user's entry. Call it after drawing. */
  recordDrawnValues() {
    for (const control of this.root.querySelectorAll(SELECTOR)) {
      if (getValue(control) === this.enteredValues.get(control)) continue;
      this.enteredValues.delete(control);
      this.drawnValues.set(control, getValue(control));
    }
  }

  /**
   * During a control's change event, returns a function that ends the change. Its argument is whether the kernel applied
   * the value; if not, it restores the drawn one.
   */
  beginChange() {
    const control = this.changeEvent?.eventPhase ? this.changeEvent.target : null;
    if (!this.drawnValues.has(control)) return null;
    const sentValue = getValue(control);
    return (isApplied) => {
      if (isApplied && this.enteredValues.has(control)) this.drawnValues.set(control, sentValue);
      if (getValue(control) !== sentValue) return; // The view or the user has changed it since.
      if (!isApplied) control[getValueProperty(control)] = this.drawnValues.get(control);
      this.enteredValues.delete(control);
    };
  }
}
