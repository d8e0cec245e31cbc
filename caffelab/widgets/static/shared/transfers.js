// Chunked uploads and downloads. A message over 10 MiB would close Jupyter's websocket.

export const IMAGE_FILE_TYPES = "image/*,.tif,.tiff,.pgm,.ppm,.jp2,.heic,.heif"; // for a file input
const CHUNK_BYTES = 4 * 2 ** 20; // as in widgets/transfers.py
const MAX_UTF8_BYTES_PER_UNIT = 3;

/** Returns whether a request needs `uploadRequest`. A Blob always does, since it is read asynchronously. */
export const needsUpload = (details, buffers) =>
  buffers.some((buffer) => buffer instanceof Blob) ||
  buffers.reduce((sum, { byteLength }) => sum + byteLength, MAX_UTF8_BYTES_PER_UNIT * JSON.stringify(details).length) >
    CHUNK_BYTES;

/** Sends a request one chunk at a time, and returns the last message: the handler's reply, or a refusal. */
export async function uploadRequest(pane, action, details, buffers) {
  const parts = [JSON.stringify(details), ...buffers].map((part) => new Blob([part]));
  const [content, sizes, uploadId] = [new Blob(parts), parts.map(({ size }) => size), Math.random()];
  for (let offset = 0; ; offset += CHUNK_BYTES) {
    if (content.size > CHUNK_BYTES) pane.showProgress("Uploading", offset, content.size);
    const buffer = await content.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
    const message = await pane.sendMessage({ action, upload: { upload_id: uploadId, offset, sizes } }, [buffer]);
    if (message.reply.is_refused || offset + CHUNK_BYTES >= content.size) return message;
  }
}

/** Fetches a large field of the reply to `action`. Returns a Blob, or undefined if the kernel refused a chunk. */
export async function downloadField(pane, action, { download_id, size }) {
  const chunks = [];
  for (let offset = 0; offset < size; offset += CHUNK_BYTES) {
    pane.showProgress("Downloading", offset, size);
    const { reply } = await pane.sendMessage({ action, download: { download_id, offset } });
    if (reply.is_refused) return;
    chunks.push(reply.content);
  }
  return new Blob(chunks);
}
