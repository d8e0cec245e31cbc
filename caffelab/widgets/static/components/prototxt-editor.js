// The prototxt editor, with line numbers and a marker on the line of an error.

import { h } from "../shared/dom.js";
import { createButton } from "../shared/inputs.js";
import { getEditError, showEditError, trackGestures } from "./form.js";

const LINE_HEIGHT = 16;
const DEBOUNCE_MS = 450;

export class PrototxtEditor {
  constructor(pane) {
    this.pane = pane;
    this.textarea = trackGestures(
      h("textarea", {
        spellcheck: "false",
        wrap: "off",
        "aria-label": "Prototxt",
        oninput: () => this.handleInput(),
        onscroll: () => this.updateGutter(),
      }),
    );
    [this.numbers, this.mark, this.errorMessage] = [
      h("div.cl-numbers", { "aria-hidden": "true" }),
      h("div.cl-line-mark"),
      h("p.cl-edit-error", { role: "alert", onclick: () => this.scrollTo(this.line - 4) }),
    ];
    this.draftNote = h("span.cl-grow.cl-faint");
    this.draftRow = h(
      "div.cl-row.cl-draft",
      {},
      this.draftNote,
      createButton("Discard this text, and show the net's", () => this.discardDraft(), "Discard"),
    );
    this.element = h(
      "div.cl-prototxt",
      {},
      h("div.cl-text-editor", {}, this.mark, this.numbers, this.textarea),
      this.errorMessage,
      this.draftRow,
    );
    // Keep typed characters from triggering the lab's shortcuts.
    this.textarea.addEventListener("keydown", (event) =>
      event.key.length === 1 || /^(Arrow|Home)/.test(event.key) ? event.stopPropagation() : null,
    );
    pane.disposers.push(() => clearTimeout(this.timer));
    pane.onResize(this.textarea, () => this.updateGutter());
  }

  handleInput() {
    clearTimeout(this.timer);
    const gesture = this.textarea.gesture;
    this.timer = setTimeout(() => {
      this.timer = null;
      this.pane.sendLatestRequest("text", { text: (this.sentText = this.textarea.value), gesture });
    }, DEBOUNCE_MS);
    this.updateGutter();
  }

  discardDraft() {
    clearTimeout(this.timer);
    this.timer = this.sentText = null;
    this.pane.sendRequest("discard_draft");
  }

  show(viewState, text) {
    this.draftRow.hidden = !viewState.has_draft;
    this.draftNote.textContent = viewState.is_draft_outdated
      ? "Not applied. Correcting it also reverts the later edits."
      : "Not applied.";
    const isLocalEdit = text === this.sentText || this.timer;
    if (!isLocalEdit && text !== this.textarea.value) {
      const top = this.textarea.scrollTop;
      [this.textarea.value, this.sentText] = [text, null];
      this.textarea.scrollTop = top;
    }
    if (viewState.key !== this.key && document.activeElement !== this.textarea) this.scrollTo(viewState.line - 1);
    this.key = viewState.key;
    showEditError(this.errorMessage, getEditError(viewState, "text"));
    this.line = this.errorMessage.textContent ? viewState.edit_error.line : 0;
    this.updateGutter();
  }

  scrollTo(line) {
    this.textarea.scrollTop = line * LINE_HEIGHT;
  }

  /** Renders only the line numbers in the viewport. */
  updateGutter() {
    const { scrollTop, clientHeight, scrollHeight } = this.textarea;
    const first = Math.floor(scrollTop / LINE_HEIGHT);
    const count = Math.min(Math.ceil(clientHeight / LINE_HEIGHT) + 1, Math.round(scrollHeight / LINE_HEIGHT) - first);
    this.numbers.textContent = Array.from({ length: count }, (_, i) => first + i + 1).join("\n");
    this.numbers.style.top = `${first * LINE_HEIGHT - scrollTop}px`;
    this.mark.hidden = !this.line;
    this.mark.dataset.line = this.line;
    this.mark.style.top = `${(this.line - 1) * LINE_HEIGHT - scrollTop}px`;
  }
}
