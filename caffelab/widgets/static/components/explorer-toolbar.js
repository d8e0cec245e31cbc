// The right side of the explorer's toolbar: the display toggles, Copy as Python, and Export.

import { h } from "../shared/dom.js";
import { downloadExport } from "../shared/download.js";
import { createButton } from "../shared/inputs.js";

/** Creates the buttons. Copy as Python displays its text in the element `copied`. */
export function createExplorerTools(pane, copied) {
  const createToggle = (name, label, title) => {
    const element = createButton(title, () => pane.setTraits({ [name]: !pane.model.get(name) }), label);
    pane.watchTraits(name, (on) => element.setAttribute("aria-pressed", on));
    return element;
  };
  const exporter = h(
    "select",
    {
      "aria-label": "Export",
      onchange: () => (downloadExport(pane, "im2col", { file_format: exporter.value }), (exporter.value = "")),
    },
    h("option", { value: "", hidden: true }, "Export"),
    ["png", "svg", "pdf", "gif", "html"].map((format) => h("option", { value: format }, format.toUpperCase())),
  );

  async function copyPythonCode() {
    const { text } = await pane.sendRequest("python_code");
    // Also displayed, because the page may lack clipboard permission.
    Object.assign(copied, { hidden: false, textContent: text });
    navigator.clipboard?.writeText(text).catch(() => {});
  }

  const im2col = createToggle("im2col", "im2col", "Show the matrices behind the result");
  const copy = createButton("Copy as Python", copyPythonCode, "Copy as Python");
  pane.watchTraits("view_state", (viewState) => {
    copy.hidden = exporter.hidden = Boolean(viewState.is_offline);
    im2col.hidden = viewState.can_toggle_im2col === false;
  });
  return h(
    "span.cl-row",
    {},
    im2col,
    createToggle("code", "Code", "Show the layer's own code"),
    createToggle("quiz", "Quiz", "Hide results, and ask for them"),
    copy,
    exporter,
  );
}
