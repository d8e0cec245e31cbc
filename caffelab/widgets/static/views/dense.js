// DenseView: the connections of a dense block.

import { h, setChildren } from "../shared/dom.js";
import { createSelect, createToggleGroup } from "../shared/inputs.js";
import { bindKeys } from "../shared/keyboard.js";
import { Pane } from "../shared/pane.js";
import { clamp } from "../shared/util.js";
import { createFooter } from "../components/features.js";

function render({ model, el }) {
  const pane = new Pane(model, el, "dense", "Dense connectivity");
  const [bar, content, description] = [
    h("div.cl-row.cl-strip"),
    h("div.cl-content.cl-block"),
    h("div.cl-clip.cl-description", { "aria-live": "polite" }),
  ];
  pane.root.classList.add("cl-feature");
  pane.root.append(
    bar,
    pane.alert,
    content,
    description,
    createFooter(pane, "reuse", [
      ["This block", {}],
      ["Weights of all blocks", { all_blocks: true }],
    ]),
  );

  /** Highlights the elements that belong to all the columns of the element under the pointer. */
  function highlight({ columns: columnList, description: text } = {}) {
    const columns = columnList?.split(" ") ?? [];
    content.classList.toggle("cl-highlighting", columns.length > 0);
    for (const element of content.querySelectorAll("[data-columns]")) {
      const elementColumns = element.dataset.columns.split(" ");
      element.toggleAttribute(
        "data-highlighted",
        columns.length > 0 && columns.every((column) => elementColumns.includes(column)),
      );
    }
    description.textContent = text ?? "Point at a column or a cell; click to select its layer.";
  }

  let cursorIndex = -1;
  const getTargets = () => [...content.querySelectorAll("[data-description][data-layer]")];
  bindKeys(content, "The block. The arrow keys go through its columns and cells, and Enter selects a layer.", {
    arrow: (down, across) =>
      highlight(getTargets()[(cursorIndex = clamp(cursorIndex + down + across, 0, getTargets().length - 1))].dataset),
    Enter: () => getTargets()[cursorIndex] && content.onclick({ target: getTargets()[cursorIndex] }),
  });
  content.onpointerover = ({ target }) => highlight(target.dataset);
  content.onpointerleave = content.onblur = () => highlight();
  content.onclick = ({ target }) =>
    target.dataset.layer && pane.sendRequest("select", { layer: Number(target.dataset.layer) });

  let renderedSvg = null;
  pane.watchTraits("view_state", (viewState) => {
    const blocks = Array.from({ length: viewState.count }, (_, index) => [index, `block ${index + 1}`]);
    const showBlock = (block) => pane.sendRequest("show", { block });
    setChildren(
      bar,
      viewState.count > 5
        ? createSelect("Block", blocks, viewState.block, showBlock)
        : createToggleGroup(blocks, viewState.block, showBlock),
      h("span.cl-faint.cl-clip", {}, viewState.summary),
    );
    if (renderedSvg !== viewState.svg) {
      content.innerHTML = renderedSvg = viewState.svg; // Python has escaped all text in it.
      highlight();
    }
    for (const element of content.querySelectorAll(".cl-column, text[data-layer]"))
      element.toggleAttribute("data-selected", Number(element.dataset.layer) === viewState.layer);
  });
  pane.onResize(content, () =>
    pane.sendLatestRequest("resize", { width: content.clientWidth - 20, height: content.clientHeight - 8 }),
  );
  return () => pane.close();
}

export default { render };
