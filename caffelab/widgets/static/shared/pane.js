// The base of every view.

import { guardActivations } from "./activation.js";
import { ControlValues } from "./control-values.js";
import { h, setText } from "./dom.js";
import { isNotebookKey } from "./keyboard.js";
import { schedulePreviewUpdate } from "./static-preview.js";
import { downloadField, needsUpload, uploadRequest } from "./transfers.js";
import "./pane.css";

const NOTICE_DELAY_MS = 1500; // until the view reports that it is waiting for the kernel
const DISCONNECTED_MESSAGE = "The kernel has stopped or restarted. Run the cell again.";
const LOST_REQUEST_MESSAGE = "The connection dropped before the kernel replied. Try again.";
const MESSAGE_TRAITS = ["error", "printed", "has_refresh_failed"];

/** A view's root element, its connection to the kernel, and the cleanup to run when it is removed. */
export class Pane {
  constructor(model, element, name, label) {
    Object.assign(this, { model, element, disposers: [], drawCount: 0, activeRequestCount: 0 });
    this.pendingRequests = new Map(); // request ID -> callback for the reply
    this.localErrors = new Map(); // source -> the text of an error that the kernel does not know of
    this.latestRequests = new Map(); // queue name -> the deferred request's arguments, or null
    this.root = h(`div.caffelab.cl-${name}`, { tabindex: -1, role: "group", "aria-label": label ?? name });
    this.alert = this.createMessage(() => {
      this.localErrors.clear();
      this.sendRequest("dismiss_errors");
    });
    this.output = h("pre.cl-error.cl-printed", {
      title: "Printed by a layer. Click or press Escape to dismiss",
      onclick: () => (setText(this.output, ""), this.sendRequest("dismiss_printed")),
    });
    this.notice = h("div.cl-notice", { role: "status" });
    this.progress = h("div.cl-notice.cl-transfer", { role: "status" });
    const listen = (type, handler) => this.addListener(this.root, type, handler, true);
    guardActivations(listen);
    this.controlValues = new ControlValues(this.root, listen);
    // An error that the kernel places beside a control is dismissed in the same way.
    this.addListener(
      this.root,
      "click",
      ({ target }) =>
        target.matches(".cl-edit-error") && getSelection().isCollapsed && this.sendRequest("dismiss_errors"),
    );
    element.classList.add(`cl-${name}-container`);
    element.append(this.root);
    model.shared.views.add(this);
    this.captureKeys();
    this.addModelListener("msg:custom", (message, buffers) => this.receiveMessage(message, buffers));
    this.addModelListener("comm_live_update", () =>
      queueMicrotask(() => this.setDisconnected(element.matches(".jupyter-widgets-disconnected"))),
    );
    this.watchTraits("printed", (text) => {
      this.output.textContent = text;
      if (text) this.alert.before(this.output);
    });
    this.watchTraits("error", () => this.drawErrors());
    this.watchTraits("has_refresh_failed", (hasFailed) => this.root.classList.toggle("cl-refresh-failed", hasFailed));
  }

  /** The enclosing lab, or the view's own root outside a lab. */
  get container() {
    return this.element.closest(".cl-lab") ?? this.root;
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  captureKeys() {
    const { root, element } = this;
    // JupyterLab may listen before any element does, and looks for this attribute.
    this.addListener(
      window,
      "keydown",
      (event) =>
        root.contains(event.target) &&
        event.target.toggleAttribute("data-lm-suppress-shortcuts", !isNotebookKey(event)),
      true,
    );
    // Move focus to the root after a click, so that Space plays instead of pressing the same button again.
    this.addListener(
      root,
      "click",
      ({ detail, target }) => detail && target.closest("button, [role=application]") && this.focus(),
      true,
    );
    this.addListener(root, "pointerdown", () => this.flushLatestRequests(), true);
    // Outside a form, not every browser fires a change event on Enter.
    this.addListener(root, "keydown", ({ key, target }) => {
      if (
        key !== "Enter" ||
        document.activeElement !== target ||
        !target.matches("input:is([type=number], [type=text])")
      )
        return;
      target.blur();
      target.focus();
    });
    const forwardKey = (event) => {
      if (isNotebookKey(event) || !root.contains(event.target)) return;
      if (!event.ctrlKey && !event.metaKey) event.stopPropagation(); // Other front ends listen further up.
      if (event.defaultPrevented) return;
      if (event.key === "Escape") this.handleEscape(event.target);
      else root.dispatchEvent(new CustomEvent("caffelab-key", { bubbles: true, detail: event }));
    };
    this.addListener(element, "keydown", forwardKey);
  }

  /** Closes the innermost of: an open menu, a message, a control's focus, and the view's focus. */
  handleEscape(target) {
    const [menu, message] = [
      target.closest("details.cl-popup[open]"),
      this.container.querySelector(".cl-error[title]:not(:empty)"),
    ];
    if (menu) {
      menu.open = false;
      menu.firstChild.focus();
    } else if (message) (getSelection().removeAllRanges(), message.click());
    else if (target !== this.root) this.focus();
    else this.container.parentElement.closest("[tabindex]")?.focus({ preventScroll: true });
  }

  /** Creates a box for an error. A click empties it and calls `onDismiss`, unless it has selected text to copy. */
  createMessage(onDismiss) {
    const onclick = () => {
      if (!getSelection().isCollapsed && message.contains(getSelection().anchorNode)) return;
      setText(message, "");
      onDismiss();
    };
    const message = h("pre.cl-error", { role: "alert", title: "Click or press Escape to dismiss", onclick });
    return message;
  }

  drawErrors() {
    const text = [this.model.get("error"), ...this.localErrors.values()].filter(Boolean).join("\n");
    setText(this.alert, text);
    if (text) this.alert.scrollTop = 0; // This is the end of a reversed column.
  }

  /** Sets the error of `source`, or removes it if `text` is empty. */
  setLocalError(source, text) {
    if (text ? this.localErrors.set(source, text) : this.localErrors.delete(source)) this.drawErrors();
  }

  addModelListener(event, handler) {
    this.model.on(event, handler);
    this.disposers.push(() => this.model.off(event, handler));
  }

  /** Adds a DOM listener, and removes it on close, since its target may outlive the view. */
  addListener(target, ...listener) {
    target.addEventListener(...listener);
    this.disposers.push(() => target.removeEventListener(...listener));
  }

  /**
   * Calls `draw` with the traits' values now, and once after each update that changes any of them. If `shouldDefer()`,
   * that call follows the next frame, so that it does not delay the other views.
   */
  watchTraits(names, draw, shouldDefer = () => false) {
    let isQueued = false;
    const run = () => {
      isQueued = false;
      const hadFocus = this.root.contains(document.activeElement);
      const isMessage = MESSAGE_TRAITS.includes(names);
      // The view state is empty if the first refresh failed.
      if (!isMessage && this.model.get("has_refresh_failed") && !Object.keys(this.model.get("view_state")).length)
        return;
      try {
        draw(...names.split(" ").map((name) => this.model.get(name)));
        this.setLocalError(draw, "");
      } catch (error) {
        this.setLocalError(draw, `The view failed to draw: ${error}`);
        reportError(error);
      }
      if (!isMessage) {
        this.drawCount++;
        this.controlValues.recordDrawnValues();
      }
      const { activeElement } = document;
      if (hadFocus && (activeElement === document.body || activeElement.closest("[hidden]"))) this.focus();
    };
    const scheduleRun = () =>
      shouldDefer() ? requestAnimationFrame(() => setTimeout(() => this.closed || run())) : run();
    for (const name of names.split(" ")) {
      this.addModelListener(`change:${name}`, () => {
        schedulePreviewUpdate(this);
        if (!isQueued) queueMicrotask(scheduleRun);
        isQueued = true;
      });
    }
    run();
  }

  onResize(element, handler) {
    const observer = new ResizeObserver(() => element.clientWidth && handler());
    observer.observe(element);
    this.disposers.push(() => observer.disconnect());
  }

  /** Calls `handler` on a theme change, so that canvases can repaint. Every theme change alters the text colour. */
  onTheme(handler) {
    this.root.append(h("i.cl-theme-probe", { ontransitionend: handler }));
    // JupyterLab hides the page during the change, so no transition ends. It sets this attribute afterwards.
    const observer = new MutationObserver(() => handler());
    observer.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
    this.disposers.push(() => observer.disconnect());
  }

  setTraits(values) {
    for (const [name, value] of Object.entries(values)) this.model.set(name, value);
    this.trySend(() => this.model.save_changes());
  }

  /**
   * Calls the kernel's `handle_<action>`, and returns its reply. If a control's change event sends the request, and the
   * kernel refuses it or it changes nothing, the control is restored.
   */
  async sendRequest(action, details = {}, buffers = []) {
    const [endChange, drawCount] = [this.controlValues.beginChange(), this.drawCount];
    schedulePreviewUpdate(this);
    this.activeRequestCount++;
    this.root.toggleAttribute("data-pending", !this.isDisconnected); // for browser automation
    let reply = { is_refused: true };
    try {
      const message = await (needsUpload(details, buffers)
        ? uploadRequest(this, action, details, buffers)
        : this.sendMessage({ action, ...details }, buffers));
      for (const [name, download] of Object.entries(message.downloads))
        message.reply[name] = await downloadField(this, action, download);
      reply = message.reply;
      if (!reply.is_refused) for (const source of [action, "connection"]) this.setLocalError(source, "");
    } catch (error) {
      this.setLocalError(action, String(error)); // For example, the chosen file is unreadable.
    }
    this.root.toggleAttribute("data-pending", --this.activeRequestCount > 0);
    if (!this.activeRequestCount) this.progress.remove();
    endChange?.(!reply.is_refused && this.drawCount > drawCount);
    return reply;
  }

  /** Sends one message, and returns the kernel's response. It never resolves if the kernel has stopped. */
  sendMessage(content, buffers = []) {
    return new Promise((resolve) => {
      const requestId = Math.random();
      if (!this.trySend(() => this.model.send({ request_id: requestId, ...content }, undefined, buffers))) return;
      this.pendingRequests.set(requestId, resolve);
      if (this.pendingRequests.size === 1) this.scheduleKernelCheck();
    });
  }

  receiveMessage({ request_id: requestId, reply, binary, downloads }, buffers) {
    if (requestId === this.connectionTest?.requestId) return this.failLostRequests(this.connectionTest.earlierIds);
    const resolve = this.pendingRequests.get(requestId);
    if (!this.pendingRequests.delete(requestId)) return; // Another view of the widget sent it.
    resolve({ reply: { ...reply, ...Object.fromEntries(binary.map((name, i) => [name, buffers[i]])) }, downloads });
    this.scheduleKernelCheck();
  }

  /** Like `sendRequest`, but while a request of `queue` is pending, only the latest new one is retained. */
  async sendLatestRequest(action, details, onReply, queue = action) {
    const isBusy = this.latestRequests.has(queue);
    this.latestRequests.set(queue, [action, details, onReply]);
    if (isBusy) return;
    while (this.latestRequests.get(queue)) await this.sendDeferredRequest(queue);
    this.latestRequests.delete(queue);
  }

  async sendDeferredRequest(queue) {
    const [action, details, onReply] = this.latestRequests.get(queue);
    this.latestRequests.set(queue, null);
    const reply = await this.sendRequest(action, details);
    onReply?.(reply);
  }

  /** Sends the deferred requests now, so that a new gesture neither replaces nor overtakes the end of the last one. */
  flushLatestRequests() {
    for (const [queue, request] of this.latestRequests) if (request) this.sendDeferredRequest(queue);
  }

  /** Sends the request of a key press. Only those of a held key are coalesced, so that they cannot queue up. */
  sendKeyRequest(event, action, details) {
    return event?.repeat ? this.sendLatestRequest(action, details) : this.sendRequest(action, details);
  }

  isRequestPending(action) {
    return this.latestRequests.has(action);
  }

  /** Awaits `runStep` repeatedly while `isActive()`. If a widget has several views, only one runs the loop. */
  async runLoop(isActive, runStep) {
    const { shared } = this.model;
    this.resumeLoop = () => this.runLoop(isActive, runStep);
    if (shared.loopOwner) return;
    shared.loopOwner = this;
    this.root.toggleAttribute("data-looping", true); // for browser automation
    while (isActive() && shared.loopOwner === this && !this.isDisconnected) await runStep();
    this.root.toggleAttribute("data-looping", false);
    if (shared.loopOwner === this) shared.loopOwner = null;
  }

  /** Calls `send`, and returns whether the kernel is connected. An exception is the only sign of a dead kernel. */
  trySend(send) {
    try {
      if (!this.isDisconnected) send();
    } catch {
      this.setDisconnected(true);
    }
    return !this.isDisconnected;
  }

  scheduleKernelCheck(delay = NOTICE_DELAY_MS) {
    clearTimeout(this.timer);
    if (this.isDisconnected) return;
    if (delay === NOTICE_DELAY_MS) this.notice.remove();
    if (!this.pendingRequests.size) return;
    this.timer = setTimeout(() => {
      if (!this.progress.isConnected) this.showNotice("Waiting for the kernel…");
      this.connectionTest = { requestId: Math.random(), earlierIds: [...this.pendingRequests.keys()] };
      if (this.trySend(() => this.model.send({ request_id: this.connectionTest.requestId })))
        this.scheduleKernelCheck(2 * delay);
    }, delay);
  }

  /** The kernel replies in order, so a request that is still pending after a later one's reply was lost. */
  failLostRequests(requestIds) {
    for (const requestId of requestIds.filter((id) => this.pendingRequests.has(id))) {
      this.setLocalError("connection", LOST_REQUEST_MESSAGE);
      this.receiveMessage({ request_id: requestId, reply: { is_refused: true }, binary: [], downloads: {} });
    }
  }

  showProgress(label, byteCount, totalByteCount) {
    const [done, total] = [byteCount, totalByteCount].map((count) => Math.round(count / 2 ** 20));
    const bar = h("progress", { value: byteCount, max: totalByteCount, "aria-label": label });
    this.progress.replaceChildren(`${label} ${done} of ${total} MiB`, bar);
    this.notice.remove();
    this.container.append(this.progress);
  }

  setDisconnected(isDisconnected) {
    this.isDisconnected = isDisconnected;
    this.container.classList.toggle("cl-disconnected", isDisconnected);
    this.progress.remove();
    if (isDisconnected) this.showNotice(DISCONNECTED_MESSAGE);
    else this.notice.remove();
  }

  showNotice(text) {
    this.container.querySelector(".cl-notice:not(.cl-transfer)")?.remove();
    this.notice.textContent = text;
    this.container.append(this.notice);
  }

  close() {
    const { shared } = this.model;
    this.closed = true;
    clearTimeout(this.timer);
    this.disposers.forEach((dispose) => dispose());
    shared.views.delete(this);
    if (shared.loopOwner !== this) return;
    shared.loopOwner = null;
    [...shared.views][0]?.resumeLoop();
  }
}
