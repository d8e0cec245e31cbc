// PictureView: the input image, its preprocessing and its predictions.

import { h, setChildren } from "../shared/dom.js";
import { createButton, createSelect, createToggleGroup } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { IMAGE_FILE_TYPES } from "../shared/transfers.js";
import {
  createAnnotatedImage,
  createClassBar,
  createColourBar,
  createFooter,
  createLegend,
  createScoresNote,
} from "../components/features.js";

function render({ model, el }) {
  const pane = new Pane(model, el, "images", "Input and answer");
  const uploadImage = async (file, other) => file && pane.sendRequest("upload", { name: file.name, other }, [file]);
  function createFileButton(label, title, other) {
    const onchange = () => uploadImage(input.files[0], other).then(() => (input.value = ""));
    const input = h("input", { type: "file", accept: IMAGE_FILE_TYPES, hidden: true, "aria-label": title, onchange });
    return h(
      "span",
      {},
      input,
      createButton(label, () => input.click(), label),
    );
  }
  const [upload, compare] = [
    createFileButton("Upload…", "The picture", false),
    createFileButton("Compare…", "The other picture", true),
  ];
  const onkeydown = ({ key }) => key === "Enter" && pane.sendRequest("path", { path: path.value });
  const path = h("input.cl-grow", {
    type: "text",
    placeholder: "or a path, then Enter",
    "aria-label": "Path of a picture",
    onkeydown,
  });
  const stopComparing = createButton("Stop comparing", () => pane.sendRequest("stop_comparing"), "Stop comparing");
  const toggle = createButton("Preprocessing", () => showForm(form.hidden), "Preprocessing");
  const [form, content] = [h("div.cl-form", { hidden: true }), h("div.cl-content")];
  pane.root.classList.add("cl-feature");
  pane.root.append(
    h("div.cl-row.cl-strip", {}, upload, path, compare, stopComparing, toggle),
    form,
    pane.alert,
    content,
    createFooter(pane, "picture"),
  );
  // Jupyter would otherwise open a dropped file in a tab.
  content.ondragover = content.ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation();
    if (event.type === "drop") uploadImage(event.dataTransfer.files[0], false);
  };

  function showForm(open) {
    form.hidden = !open;
    toggle.setAttribute("aria-pressed", open);
  }

  let renderedFormJson = "";
  function drawForm(settings) {
    if (renderedFormJson === (renderedFormJson = JSON.stringify(settings))) return; // Replacing it would interrupt typing.
    const apply = (changes) =>
      pane.sendRequest("prepare", {
        mean: mean.value,
        scale: scale.value,
        bgr: settings.bgr,
        value_range: valueRange.value,
        ...changes,
      });
    const createField = (name, placeholder) =>
      h("input", { type: "text", value: settings[name], placeholder, "data-key": name, onchange: () => apply() });
    const [mean, scale, valueRange] = [
      createField("mean", "0"),
      createField("scale", "1"),
      createField("value_range", "black, white; or empty for the file's own"),
    ];
    const createRangeButton = ([name, value_range]) =>
      h(
        "button.cl-button",
        { type: "button", onclick: () => apply({ value_range }) },
        `${name}: ${value_range.replace(",", " to")}`,
      );
    const presets = [
      ["", settings.hint ? "Choose a preset" : "custom"],
      ...settings.presets.map((name) => [name, name]),
    ];
    setChildren(
      form,
      settings.hint && h("p.cl-hint", {}, settings.hint),
      h(
        "div.cl-row",
        {},
        createSelect(
          "Preset",
          presets,
          settings.preset ?? "",
          (preset) => preset && pane.sendRequest("prepare", { preset, value_range: valueRange.value }),
        ),
        createToggleGroup(
          [
            [false, "RGB"],
            [true, "BGR"],
          ],
          settings.bgr,
          (bgr) => apply({ bgr }),
        ),
        h("span.cl-faint.cl-clip", { title: "Pixels run from 0 to 255" }, "(pixel − mean) × scale"),
      ),
      h("div.cl-pair", {}, h("label.cl-row", {}, "mean", mean), h("label.cl-row", {}, "scale", scale)),
      h(
        "label.cl-row",
        { title: "The image's values that become pixels 0 and 255. Values outside them are clipped." },
        "value_range",
        valueRange,
      ),
      settings.range_candidates && h("div.cl-row.cl-chips", {}, settings.range_candidates.map(createRangeButton)),
    );
    if (settings.hint) showForm(true);
  }

  const thresholdSlider = h("input", {
    type: "range",
    min: 0.01,
    max: 1,
    step: 0.01,
    "aria-label": "Least score",
    oninput: () => pane.sendLatestRequest("threshold", { threshold: Number(thresholdSlider.value) }),
  });
  const [view, summary, threshold] = [h("div"), h("div"), h("div.cl-under", {}, thresholdSlider)];
  const single = h("div.cl-single", {}, view, h("div", {}, summary, threshold));

  function drawSingle({ images: [image], classes: [classes], detector, classes_note, title }) {
    setChildren(view, createAnnotatedImage(image, form.hidden ? 480 : 400));
    setChildren(
      summary,
      h("h4", {}, title),
      classes?.map((row) => createClassBar(row)),
      createScoresNote({ classes_note }),
      createLegend(image.legend),
    );
    threshold.hidden = !detector;
    if (detector && !pane.isRequestPending("threshold")) thresholdSlider.value = detector.threshold;
    if (!single.isConnected) setChildren(content, single);
  }

  function drawPair(viewState) {
    const createSide = (image, index) =>
      h(
        "div",
        {},
        createAnnotatedImage(image, 300),
        createColourBar(image.bar),
        h(
          "div.cl-under.cl-classification",
          {},
          createAnnotatedImage(viewState.inputs[index], 72),
          h(
            "div",
            {},
            viewState.classes[index].map((row) => createClassBar(row)),
          ),
        ),
      );
    const createChannelButton = ([channel, means]) =>
      h(
        "button.cl-button",
        {
          type: "button",
          title: `Its means: ${means}`,
          "aria-pressed": String(channel === viewState.channel),
          onclick: () => pane.sendRequest("select", { channel }),
        },
        String(channel),
      );
    setChildren(
      content,
      h("h4", {}, viewState.title),
      h("div.cl-pair", {}, viewState.images.map(createSide)),
      h(
        "div.cl-row.cl-chips",
        {},
        h("span.cl-faint", {}, "channels that differ most"),
        viewState.most_different.map(createChannelButton),
      ),
    );
  }

  pane.watchTraits("view_state", (viewState) => {
    drawForm(viewState.form);
    upload.hidden = path.hidden = !viewState.can_open;
    [compare.hidden, stopComparing.hidden] = [viewState.is_comparing, !viewState.is_comparing];
    if (viewState.error_text) setChildren(content, h("p.cl-empty", {}, viewState.error_text));
    else (viewState.is_comparing ? drawPair : drawSingle)(viewState);
  });
  return () => pane.close();
}

export default { render };
