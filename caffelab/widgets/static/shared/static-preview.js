// Asks the kernel to update the notebook's static previews once all views are idle, so that no step waits for one.

const IDLE_DELAY_MS = 1000;

/** Restarts the page's timer. It is global, because each view's bundle has its own copy of this module. */
export function schedulePreviewUpdate(pane) {
  clearTimeout(globalThis.caffelabPreviewTimer);
  const timer = (globalThis.caffelabPreviewTimer = setTimeout(async () => {
    const isCurrent = () => timer === globalThis.caffelabPreviewTimer && !pane.closed && !pane.isDisconnected;
    const isBusy = () => document.querySelector(".caffelab:is([data-pending], [data-looping])");
    while (isCurrent()) {
      if (isBusy()) return schedulePreviewUpdate(pane);
      if (!(await pane.sendMessage({ action: "update_preview" })).reply.has_updated) return;
    }
  }, IDLE_DELAY_MS));
}
