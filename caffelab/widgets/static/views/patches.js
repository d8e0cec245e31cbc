// PatchView: the image patches with a channel's highest activations.

import { h, setChildren } from "../shared/dom.js";
import { createButton } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { createAnnotatedImage, createChannelInput, createFooter, createJobBar } from "../components/features.js";

function render({ model, el }) {
  const pane = new Pane(model, el, "patches", "Top patches");
  const startScan = () => pane.sendRequest("scan", { directory: directory.value });
  const directory = h("input.cl-grow", {
    type: "text",
    placeholder: "A folder of pictures",
    "aria-label": "Folder",
    onkeydown: ({ key }) => key === "Enter" && startScan(),
  });
  const start = createButton("Scan", startScan);
  const channel = createChannelInput(pane, 0);
  const [layer, summary, content] = [h("strong.cl-clip"), h("span.cl-faint.cl-grow.cl-clip"), h("div.cl-content")];
  const heading = h("div.cl-row.cl-strip", {}, layer, h("label.cl-row", {}, "channel", channel), summary);
  const [count, reasons] = [h("summary"), h("div")];
  const unreadable = h("details.cl-unreadable", {}, count, reasons);
  pane.root.classList.add("cl-feature");
  pane.root.append(
    h("div.cl-row.cl-strip", {}, directory, start, createJobBar(pane)),
    heading,
    pane.alert,
    content,
    unreadable,
    createFooter(pane, "patches"),
  );

  pane.watchTraits("view_state", (viewState) => {
    directory.value ||= viewState.directory;
    start.textContent = `Scan for ${viewState.layer}`;
    heading.hidden = !viewState.scanned;
    unreadable.hidden = !viewState.unreadable?.length;
    if (!viewState.scanned)
      return setChildren(
        content,
        h(
          "p.cl-empty",
          {},
          viewState.is_stale
            ? "There is no scan for the current layers, weights and preprocessing. Scan again."
            : "One scan finds, for every channel of the selected layer, the patches that excite it most.",
        ),
      );
    layer.textContent = viewState.scanned;
    summary.textContent = viewState.summary + (viewState.is_stale ? " · another layer is selected now" : "");
    Object.assign(
      channel,
      { max: viewState.channels - 1 },
      document.activeElement !== channel && { value: viewState.channel },
    );
    count.textContent = viewState.unreadable_count;
    setChildren(
      reasons,
      viewState.unreadable.map((reason) => h("div", {}, reason)),
    );
    const createPatch = (patch) =>
      h(
        "div",
        { title: patch.path },
        createAnnotatedImage(patch, 124),
        h("div.cl-row", {}, h("b", {}, patch.value), h("span.cl-faint.cl-clip", {}, patch.name)),
      );
    setChildren(content, h("div.cl-patch-grid", {}, viewState.patches.map(createPatch)));
  });
  return () => pane.close();
}

export default { render };
