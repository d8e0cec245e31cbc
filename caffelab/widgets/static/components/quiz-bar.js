// The explorer's quiz: an input for the value of the pinned element, and the verdict on it.

import { h, setText } from "../shared/dom.js";
import { createButton, createRepeatableButton } from "../shared/inputs.js";
import { isNotebookKey } from "../shared/keyboard.js";
import { judgeAnswer } from "./quiz-answer.js";
import "./quiz-bar.css";

const FEEDBACK = {
  right: "✓ Right.",
  close: "Close. Give more digits, or a fraction.",
  wrong: "✗ Try again.",
  invalid: "Type a number, such as 3, −0.5 or 1/9.",
};

export class QuizBar {
  /** `onReveal(keys)` unmasks elements, and `onNext()` pins the next masked one. */
  constructor(highlights, { onReveal, onNext }) {
    Object.assign(this, { highlights, onReveal, onNext, key: "" });
    this.subject = h("b");
    // It has no inputmode, since a phone's numeric keyboard has no minus sign or slash.
    this.input = h("input", {
      "aria-label": "Your answer",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      onkeydown: (event) => this.handleKey(event),
      oninput: () => this.showFeedback(""),
      onblur: () => this.check(),
    });
    this.feedback = h("span.cl-feedback", { role: "status" });
    this.maskedControls = [
      createRepeatableButton("Check", () => (this.check(), this.focus()), "Check"),
      createButton("Show answer", () => this.reveal(), "Show answer"),
    ];
    this.question = h("span.cl-question", {}, this.subject, this.input, this.maskedControls);
    this.prompt = h("span.cl-faint");
    this.next = createRepeatableButton("Next question", onNext, "Next");
    this.element = h("div.cl-quiz", {}, this.prompt, this.question, this.next, this.feedback);
  }

  /** Asks for the element `key`, or for none if it is "". `isMasked` is false once it has been revealed. */
  show(key, isMasked, hasQuestions) {
    if (key !== this.key || (isMasked && !this.isMasked)) {
      this.input.value = "";
      this.showFeedback("");
    }
    Object.assign(this, { key, isMasked });
    [this.question.hidden, this.prompt.hidden, this.next.hidden] = [!key, Boolean(key), !hasQuestions];
    this.input.readOnly = !isMasked;
    for (const control of this.maskedControls) control.disabled = !isMasked;
    setText(this.prompt, hasQuestions ? "Choose a ? and type its value." : "Every result is shown.");
    this.withHighlight(({ derivation: [subject, , result] }) => {
      setText(this.subject, `${subject} =`);
      if (!this.isMasked && this.feedback.dataset.verdict !== "right") this.input.value = result;
    }, "question");
  }

  /** Focuses the input, with its text selected, or replaced by `text`. */
  focus(text) {
    this.input.focus();
    if (text === undefined) return this.input.select();
    this.input.value = text;
    this.showFeedback("");
  }

  withHighlight(callback, queue) {
    const { key } = this;
    if (key) this.highlights.request(key, (highlight) => callback(highlight, key), queue);
  }

  handleKey(event) {
    if (event.key !== "Enter" || event.repeat || event.isComposing || isNotebookKey(event)) return;
    event.preventDefault();
    if (!this.isMasked) return this.onNext();
    if (this.input.value.trim()) this.check();
    else this.reveal();
    this.input.select();
  }

  check() {
    const text = this.input.value;
    if (!this.isMasked || !text.trim()) return;
    this.withHighlight(({ derivation: [, , result], answer, twins = [] }, key) => {
      const verdict = judgeAnswer(text, result, answer);
      if (key === this.key) this.showFeedback(verdict);
      if (verdict === "right") this.onReveal([key, ...twins]);
    }, "answer");
  }

  reveal() {
    if (!this.isMasked) return; // The blur that preceded this click found the answer right.
    this.showFeedback("");
    this.withHighlight(({ twins = [] }, key) => this.onReveal([key, ...twins]), "answer");
  }

  showFeedback(verdict) {
    this.feedback.dataset.verdict = verdict;
    setText(this.feedback, FEEDBACK[verdict] ?? "");
  }
}
