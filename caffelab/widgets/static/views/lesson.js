// A standalone page: follows the system's theme, and runs the explorer's view on each embedded state.

import { h } from "../shared/dom.js";
import { decodeState, OfflineModel } from "../shared/offline-model.js";
import explorer from "./explorer.js";
import "./lesson.css";

const darkScheme = matchMedia("screen and (prefers-color-scheme: dark)");

/** Sets the attributes by which JupyterLab announces its theme to the views. */
function applyTheme() {
  Object.assign(document.body.dataset, {
    jpThemeLight: !darkScheme.matches,
    jpThemeName: darkScheme.matches ? "dark" : "light",
  });
}

async function mountExplorer(el) {
  try {
    const model = new OfflineModel(await decodeState(el.querySelector("script").textContent));
    el.replaceChildren();
    explorer.render({ model, el });
  } catch (error) {
    el.replaceChildren(h("p", { role: "alert" }, `The explorer failed to load. Try a current browser. (${error})`));
    reportError(error);
  }
}

/** Lets the page around an iframe fit it to the content, which it cannot measure across origins. */
function reportHeight() {
  const height = Math.ceil(document.documentElement.getBoundingClientRect().height);
  window.parent.postMessage({ subject: "lti.frameResize", height }, "*");
}

applyTheme();
darkScheme.addEventListener("change", applyTheme);
if (window.parent !== window) {
  document.body.classList.add("cl-embedded");
  new ResizeObserver(reportHeight).observe(document.documentElement);
}
document.querySelectorAll(".cl-interactive").forEach(mountExplorer);
