// Tabs: the lab's tab bar.

import { h, setChildren } from "../shared/dom.js";
import { createButton, createIcon } from "../shared/inputs.js";
import { ARROW_OFFSETS } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import "./tabs.css";

const REMOVAL_DELAY_MS = 500; // Moving a notebook cell removes its views and recreates them.

function render({ model, el }) {
  const pane = new Pane(model, el, "tabs", "Views");
  const selectTab = (name) => (uncoverPages(), pane.sendRequest("select_tab", { name }));
  const list = h("div.cl-row.cl-grow", { role: "tablist", "aria-label": "Views of the layer", onkeydown });
  const isGraphVisible = () => pane.container.querySelector(".cl-graph").clientWidth > 0;
  const toggle = createButton(
    "Hide or show the graph (G)",
    () => pane.setTraits({ shows_graph: !isGraphVisible() }),
    createIcon("sidebar"),
    h("span", {}, "Graph"),
  );
  toggle.classList.add("cl-graph-switch");
  pane.root.append(h("div.cl-row.cl-tab-bar", {}, toggle, list), pane.alert);

  /** In a narrow lab, the graph takes the place of the pages until a tab is selected. */
  function uncoverPages() {
    const pages = pane.container.querySelector(".cl-pages");
    if (pages && getComputedStyle(pages).visibility === "hidden") pane.setTraits({ shows_graph: null });
  }

  function onkeydown(event) {
    const [tabs, offset] = [[...list.children], ARROW_OFFSETS[event.key]?.[1]];
    if (!offset) return;
    event.preventDefault();
    const next = tabs.at((tabs.indexOf(event.target) + offset) % tabs.length);
    next.focus();
    uncoverPages();
    pane.sendLatestRequest("select_tab", { name: next.textContent });
  }

  pane.watchTraits("view_state shows_graph", ({ names, active, is_wide }, showsGraph) => {
    const createTab = (name) =>
      h(
        "button",
        {
          type: "button",
          role: "tab",
          tabindex: name === active ? 0 : -1,
          "aria-selected": String(name === active),
          onclick: () => selectTab(name),
        },
        name,
      );
    setChildren(list, names.map(createTab));
    el.dataset.graph = showsGraph === null ? (is_wide ? "wide-tab" : "auto") : showsGraph ? "on" : "off";
  });
  pane.watchTraits("on_page", (isOnPage) => isOnPage || pane.setTraits({ on_page: true })); // Another page may have set it to false.
  return () => {
    pane.close();
    setTimeout(() => model.shared.views.size || pane.setTraits({ on_page: false }), REMOVAL_DELAY_MS);
  };
}

export default { render };
