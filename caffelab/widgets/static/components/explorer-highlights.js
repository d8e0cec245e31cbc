// The explorer's highlights: what Python computed for each element and each window position.

import { sleep } from "../shared/util.js";

/** The palette levels and the texts of each grid that is a partial sum in `highlight`, by name. */
export function decodePartialSums(highlight) {
  const decode = ([hex, texts]) => ({
    levels: Uint8Array.from(hex.match(/../g), (digits) => parseInt(digits, 16)),
    texts: texts.split(" "),
  });
  return Object.fromEntries(Object.entries(highlight?.partial_sums ?? {}).map(([name, sums]) => [name, decode(sums)]));
}

/** A key names an element, "grid:map:row:column", or a window position, "play:position". */
export class HighlightStore {
  constructor(pane) {
    this.pane = pane;
  }

  /** Replaces the highlights with those of `viewState`, and prefetches the rest. */
  async reset({ version, highlights, next }) {
    Object.assign(this, { version, highlights });
    if (!next) return;
    this.highlights = { ...highlights };
    await sleep(120); // Requests of a slider that is being dragged take priority.
    while (next && version === this.version && !this.pane.closed) {
      const batch = await this.pane.sendRequest("highlights", { version, start: next });
      if (version === this.version) Object.assign(this.highlights, batch.highlights);
      next = batch.next;
    }
  }

  /** The highlight for `key`, if it is here already. */
  get(key) {
    return this.highlights[key];
  }

  /**
   * Calls `callback` with the highlight for `key`: immediately if it was prefetched, otherwise on the kernel's reply.
   * While a request of `queue` is pending, a later call replaces an earlier one.
   */
  request(key, callback, queue = "highlight") {
    if (!key || this.highlights[key]) return callback(this.highlights[key]);
    const { version } = this;
    const onReply = (highlight) => highlight.rectangles && version === this.version && callback(highlight);
    return this.pane.sendLatestRequest("highlight", { version, key }, onReply, queue);
  }
}
