// Saving a view's export as a file.

import { h } from "./dom.js";

/** Requests an export from the kernel, and downloads it as `name`. */
export async function downloadExport(pane, name, details) {
  const { content } = await pane.sendRequest("export", details);
  if (!content) return;
  const href = URL.createObjectURL(new Blob([content]));
  const link = pane.root.appendChild(h("a", { href, download: `${name}.${details.file_format}` })); // VS Code intercepts only attached links.
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
