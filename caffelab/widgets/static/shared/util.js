// Helpers that do not use the DOM.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Copies a DataView into a typed array. A message's buffer may be unaligned, so it cannot be aliased. */
export const toTypedArray = (Type, view) =>
  new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
