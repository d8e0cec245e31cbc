// The anywidget module of every view. anywidget imports a new module for each widget, and a page never frees one,
// so this one is minimal: it imports the view's bundle, from the `_script` trait, once per page.
const modules = (globalThis.caffelabModules ??= new Map());
const shared = { views: new Set() }; // state shared by the views of this widget

async function render({ model, el }) {
  // Saved widget state, with no kernel behind it.
  if (el.matches(".jupyter-widgets-disconnected"))
    return void (el.innerHTML = '<span class="cl-unloaded">Run the cell for this view.</span>');
  const source = model.get("_script");
  if (!modules.has(source))
    modules.set(source, import(URL.createObjectURL(new Blob([source], { type: "text/javascript" }))));
  let close = (await modules.get(source)).default.render({ model: Object.assign(model, { shared }), el });
  // JupyterLab retains a closed widget's model, its last view and this function until the kernel exits.
  return () => {
    close?.();
    close = null;
    el.replaceChildren();
  };
}

/**
 * Clears a closed model's large traits, which JupyterLab would retain. The model also caches their previous values.
 */
function initialize({ model }) {
  const names = ["_script", "_css", "view_state", "svg", "input_image", "gallery", "classes", "text", "error"];
  model.on("comm:close", () => setTimeout(() => names.forEach((name) => model.set(name, null)), 100));
}

export default { initialize, render };
