// ReportView: the Check, Health and Profile tabs.

import { h, setChildren } from "../shared/dom.js";
import { createButton } from "../shared/inputs.js";
import { isNotebookKey } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import "./report.css";

function render({ model, el }) {
  const pane = new Pane(model, el, "reports", "Report");
  const [bar, body, code] = [h("div.cl-row.cl-report-bar"), h("div.cl-report-body"), h("code.cl-clip.cl-report-code")];
  pane.root.append(bar, pane.alert, body, code);

  async function sendSlowRequest(action, details) {
    body.setAttribute("aria-busy", "true");
    await pane.sendRequest(action, details);
    body.removeAttribute("aria-busy");
  }

  const select = ({ target }) =>
    target.dataset.layer && pane.sendRequest("select", { layer: Number(target.dataset.layer) });
  body.addEventListener("click", select);
  body.addEventListener("keydown", (event) => event.key === "Enter" && !isNotebookKey(event) && select(event));

  let renderedHtml = null;
  pane.watchTraits("view_state", (viewState) => {
    const createMenu = (label, action, selected) => {
      const options = viewState.implementations.map((implementation) =>
        h(
          "option",
          { value: implementation, selected: implementation === selected },
          selected ? `${label} ${implementation}` : implementation,
        ),
      );
      const onchange = ({ target }) => sendSlowRequest(action, { implementation: target.value });
      return h(
        "select",
        { "aria-label": label, "data-key": label, onchange },
        !selected && h("option", { hidden: true }, `${label}…`),
        options,
      );
    };
    const menus = viewState.implementations?.length > 0 && [
      createMenu("Run as", "use", viewState.implementation),
      createMenu("Compare with", "compare"),
    ];
    setChildren(
      bar,
      h("strong.cl-grow.cl-clip", {}, viewState.title),
      menus,
      createButton(viewState.button, () => sendSlowRequest("run_report"), viewState.button),
    );
    if (renderedHtml !== viewState.html) body.innerHTML = renderedHtml = viewState.html ?? ""; // Python has escaped all text in it.
    body.classList.toggle("cl-outdated", viewState.is_stale);
    code.textContent = viewState.code;
  });
  return () => pane.close();
}

export default { render };
