// EditView: the Params tab.

import { h, renderIfChanged, setChildren, setFocusKey } from "../shared/dom.js";
import { createButton, createIcon, createRepeatableButton, createToggleGroup } from "../shared/inputs.js";
import { Pane } from "../shared/pane.js";
import { ChangePanel } from "../components/change-panel.js";
import { Form, getEditError, showEditError } from "../components/form.js";
import { PrototxtEditor } from "../components/prototxt-editor.js";
import { ValueEditor } from "../components/value-editor.js";
import "./edit.css";

function render({ model, el }) {
  const pane = new Pane(model, el, "edit", "Editing");
  const [form, values, prototxt, changePanel] = [Form, ValueEditor, PrototxtEditor, ChangePanel].map(
    (Component) => new Component(pane),
  );
  const [pages, title, wiring, keepSizeRow] = [h("span"), h("div.cl-row"), h("div.cl-row.cl-wrap"), h("div.cl-row")];
  const errorMessage = h("p.cl-edit-error", { role: "alert" });
  function undoOrRedo(back, event) {
    pane.flushLatestRequests();
    pane.sendKeyRequest(event, "history", { back });
  }
  const [undo, redo] = [
    createRepeatableButton("Undo the edit", () => undoOrRedo(true), createIcon("undo")),
    createRepeatableButton("Redo the edit", () => undoOrRedo(false), createIcon("redo")),
  ];
  const drawer = h("div.cl-drawer", { hidden: true });
  const head = h("div.cl-layer-head", {}, title, wiring, errorMessage, keepSizeRow);
  pane.root.append(
    h(
      "div.cl-row.cl-edit-bar",
      {},
      pages,
      h("span.cl-grow"),
      undo,
      redo,
      createButton("Copy as Python", copyPythonCode, h("span.cl-wide", {}, "Copy as"), "Python"),
      createButton("Save the prototxt and the caffemodel", showSaveForm, "Save…"),
    ),
    drawer,
    pane.alert,
    h(
      "div.cl-edit-body",
      {},
      h("div.cl-page", {}, head, form.element, values.element, prototxt.element),
      changePanel.element,
    ),
  );

  function openDrawer(...content) {
    setChildren(
      drawer,
      content,
      h("button.cl-close", { type: "button", "aria-label": "Close", onclick: () => (drawer.hidden = true) }, "✕"),
    );
    drawer.hidden = false;
  }

  async function copyPythonCode() {
    const { text } = await pane.sendRequest("python_code");
    openDrawer(h("pre.cl-grow", {}, text)); // Also displayed, because the page may lack clipboard permission.
    navigator.clipboard?.writeText(text).catch(() => {});
  }

  function showSaveForm() {
    const name = h("input.cl-grow", {
      type: "text",
      value: model.get("view_state").file,
      "aria-label": "File name",
      onkeydown: ({ key }) => key === "Enter" && save(false),
    });
    async function save(overwrite) {
      const { saved, conflict } = await pane.sendRequest("save", { name: name.value, overwrite });
      if (saved) openDrawer(h("span.cl-grow", { role: "status" }, saved));
      if (conflict)
        openDrawer(
          h("span.cl-grow", { role: "alert" }, conflict),
          createButton("Overwrite", () => save(true), "Overwrite"),
          createButton("Choose another name", showSaveForm, "Rename"),
        );
    }
    openDrawer(
      name,
      createButton("Save both files", () => save(false), "Save"),
    );
    name.focus();
  }

  function showLayer(viewState) {
    const rewire = (operation, layerType) => pane.sendRequest("rewire", { operation, layer_type: layerType });
    const createMenu = (label, names, selected, operation) =>
      h(
        "select",
        { "aria-label": label, "data-key": label, onchange: ({ target }) => rewire(operation, target.value) },
        !selected && h("option", { hidden: true }, `${label}…`),
        names.map((name) => h("option", { selected: name === selected }, name)),
      );
    const isSettings = viewState.page === "Settings";
    setChildren(
      title,
      h("strong.cl-grow.cl-clip", { title: viewState.layer }, viewState.layer),
      isSettings &&
        (viewState.bypassed
          ? h("span.cl-faint", {}, `${viewState.type}, bypassed`)
          : createMenu("Type", viewState.types, viewState.type, "retype")),
    );
    const [bypass, remove] = ["Bypass", "Remove"].map((name) =>
      setFocusKey(
        name,
        createButton(`${name} the layer`, () => rewire(name.toLowerCase()), name),
      ),
    );
    bypass.ariaPressed = viewState.bypassed;
    setChildren(
      wiring,
      isSettings && [
        viewState.insertable.length > 0 && createMenu("Insert after", viewState.insertable, null, "insert"),
        viewState.can_bypass && bypass,
        remove,
      ],
    );
    const keepSizeInput = h("input", {
      type: "checkbox",
      checked: viewState.keep_size,
      "data-key": "lock",
      onchange: () => pane.sendRequest("show", { keep_size: keepSizeInput.checked }),
    });
    setChildren(
      keepSizeRow,
      viewState.keep_size != null &&
        h(
          "label.cl-row",
          { title: "Move the pad with the kernel and the dilation" },
          keepSizeInput,
          "keep output size",
        ),
    );
    showEditError(errorMessage, getEditError(viewState, "layer"));
  }

  pane.watchTraits("view_state text", (viewState, text) => {
    if (!viewState.page) return;
    renderIfChanged(pages, viewState.page, () =>
      setChildren(
        pages,
        createToggleGroup(
          viewState.pages.map((page) => [page, page]),
          viewState.page,
          (page) => pane.sendRequest("show", { page }),
        ),
      ),
    );
    for (const [element, code] of [
      [undo, viewState.undo],
      [redo, viewState.redo],
    ]) {
      element.ariaDisabled = !code;
      element.title = `${element.ariaLabel}${code && `\n${code}`}`;
    }
    head.hidden = !["Settings", "Values"].includes(viewState.page);
    [form.element.hidden, values.element.hidden, prototxt.element.hidden] = [
      !viewState.fields,
      viewState.page !== "Values",
      viewState.page !== "Prototxt",
    ];
    const { page, key, layer, type, types, insertable, can_bypass, bypassed } = viewState;
    // After an error, the random number forces the menus back to the net's values.
    renderIfChanged(
      head,
      [
        page,
        key,
        layer,
        type,
        types,
        insertable,
        can_bypass,
        bypassed,
        viewState.keep_size,
        getEditError(viewState, "layer") && Math.random(),
      ],
      () => showLayer(viewState),
    );
    if (viewState.fields) form.show(viewState);
    if (viewState.page === "Values") values.show(viewState);
    if (viewState.page === "Prototxt") prototxt.show(viewState, text);
    else prototxt.key = null;
    pages.classList.toggle("cl-has-draft", viewState.has_draft);
  });
  pane.watchTraits("view_state pending_changes", ({ changes }, pendingChanges) => {
    if (!changes) return;
    changePanel.show({ ...changes, ...pendingChanges });
    changePanel.element.classList.toggle("cl-pending", Object.keys(pendingChanges).length > 0);
  });
  // Ctrl+Z undoes an edit from anywhere in the lab, except in a field whose typing the browser can undo.
  let typedField = null;
  pane.root.addEventListener("input", ({ target }) => (typedField = target.type === "text" ? target : null));
  pane.root.addEventListener("focusout", () => (typedField = null));
  pane.addListener(document, "caffelab-key", ({ detail: event }) => {
    const { target } = event;
    const isUndoKey = event.key.toLowerCase() === "z" && (event.ctrlKey || event.metaKey);
    if (!isUndoKey || !pane.root.offsetParent || !pane.container.contains(target)) return;
    const isOtherField = target.matches("[type=text], [type=search]") && !target.closest(".cl-edit-body");
    if (target === typedField || target.matches("textarea") || isOtherField) return;
    event.preventDefault();
    undoOrRedo(!event.shiftKey, event);
  });
  return () => pane.close();
}

export default { render };
