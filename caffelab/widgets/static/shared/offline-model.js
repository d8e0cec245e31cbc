// A widget model with no kernel. It replays the view states of ConvExplorer.build_offline_state().

const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** Decodes the base64 of gzipped JSON. Each `{base64}` in it becomes a DataView, as a message's buffer is. */
export async function decodeState(payload) {
  const stream = new Response(decodeBase64(payload)).body.pipeThrough(new DecompressionStream("gzip"));
  return restoreBuffers(await new Response(stream).json());
}

/** Converts in place. A reviver for JSON.parse would be called for every number, which is ten times slower. */
function restoreBuffers(value) {
  if (typeof value.base64 === "string") return new DataView(decodeBase64(value.base64).buffer);
  for (const key of Object.keys(value)) if (value[key] instanceof Object) value[key] = restoreBuffers(value[key]);
  return value;
}

/** Implements the part of anywidget's model that `Pane` uses. */
export class OfflineModel {
  shared = { views: new Set() };
  #listeners = new Map(); // event name -> set of handlers

  constructor({ traits, mode, view_states: viewStates }) {
    this.viewStates = viewStates;
    this.traits = { error: "", printed: "", has_refresh_failed: false, ...traits };
    this.traits.view_state = this.#getViewState(mode);
    this.on("change:im2col", () => this.#showMode(this.traits.view_state.mode));
  }

  get(name) {
    return this.traits[name];
  }

  set(name, value) {
    if (value === this.traits[name]) return;
    this.traits[name] = value;
    this.#emit(`change:${name}`);
  }

  save_changes() {}

  on(event, handler) {
    this.#listeners.set(event, (this.#listeners.get(event) ?? new Set()).add(handler));
  }

  off(event, handler) {
    this.#listeners.get(event).delete(handler);
  }

  /** Replies to a request. Only "mode" has an effect. */
  send({ request_id, action, mode }) {
    if (action === "mode") this.#showMode(mode);
    queueMicrotask(() => this.#emit("msg:custom", { request_id, reply: {}, binary: [], downloads: {} }, []));
  }

  #emit(event, ...details) {
    this.#listeners.get(event)?.forEach((handler) => handler(...details));
  }

  #getViewState(mode) {
    return this.viewStates[mode][this.traits.im2col ? "im2col" : "plain"];
  }

  #showMode(mode) {
    const viewState = this.#getViewState(mode);
    if (viewState === this.traits.view_state) return;
    // The view state is first, so that the view redraws the other traits on its new grids.
    const traits = { view_state: viewState, pinned: "", place: null, playing: false, revealed: [] };
    for (const [name, value] of Object.entries(traits)) this.set(name, value);
  }
}
