// Drawing a TileGrid: its colours, the numbers that Python formatted, and its highlight.

import { prepareCanvas } from "../shared/dom.js";

export const [GAP, PADDING, EXTRA, ARGMAX, BLANK] = [1, 2, 4, 8, 16];
const MIN_FONT_SIZE = 9; // pixels on screen; a zoomed grid shows no numbers rather than smaller ones
const ZOOMED_FONT_SIZE = 12;
const TEXT_MARGIN = 3;
const PADDING_COLOUR = "#8883";
const MAX_FILLED_SIZE = 40; // pixels
const HIGHLIGHT_COLOUR = "#f0a800";

const getFont = (size) => `${size}px system-ui, sans-serif`;
const measuringContext = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: getFont(100) });
const characterWidths = new Map(); // in ems

function measureText(text) {
  let width = 0;
  for (const character of text) {
    if (!characterWidths.has(character))
      characterWidths.set(character, measuringContext.measureText(character).width / 100);
    width += characterWidths.get(character);
  }
  return width;
}

/** The font size of the numbers at the current zoom, or 0 if they would be illegible. */
function getZoomedFontSize(grid) {
  const [[height, width], { diagramScale }] = [grid.scale, grid.state];
  const size = Math.floor(Math.min(ZOOMED_FONT_SIZE / diagramScale, 0.67 * height));
  if (!grid.zoom || size * diagramScale < MIN_FONT_SIZE) return 0;
  const patch = grid.overview.texts ? grid.overview : grid.detail;
  if (grid.zoom === 1 || !patch?.texts) return grid.zoom === 1 ? size : 0;
  patch.textWidth ??= patch.texts.reduce((longest, text) => Math.max(longest, measureText(text)), 0);
  return ((width - TEXT_MARGIN) / patch.textWidth) * diagramScale >= MIN_FONT_SIZE ? size : 0;
}

export function drawGrid(grid) {
  const context = prepareCanvas(grid.base, grid.width, grid.height);
  const fontSize = grid.font_size || getZoomedFontSize(grid);
  grid.element.cellTexts = []; // [key, text, font size] of each number that is drawn, for browser automation
  grid.element.classList.toggle("cl-pannable", grid.zoom > 0);
  context.globalAlpha = fontSize ? 0.42 : 1;
  paintPatch(grid, context, grid.overview);
  if (grid.zoom && grid.detail) paintPatch(grid, context, grid.detail);
  context.globalAlpha = 1;
  if (Math.min(...grid.scale) >= 6) drawElements(grid, context, fontSize, grid.getDrawnRanges());
  const scrollOrigin = grid.zoom && grid.canZoom && grid.getElementAt(grid.scrollOrigin.map(Math.ceil));
  grid.element.dataset.corner = scrollOrigin ? `from [${scrollOrigin.slice(grid.is_maps ? 0 : 1).join(", ")}]` : "";
  grid.element.classList.toggle("cl-framed", Math.min(...grid.scale) < 6 || grid.zoom > 0);
  grid.dividers.forEach((lines, axis) => {
    if (lines.length * 6 > grid.grid_shape[axis] * grid.scale[axis]) return;
    for (const [index, lineWidth] of lines) {
      const [x, y] = grid.getPixelBounds(index, index);
      context.fillStyle = lineWidth === 2 ? grid.state.textColour : grid.state.faintColour;
      context.fillRect(
        ...(axis ? [x - lineWidth / 2, 0, lineWidth, grid.height] : [0, y - lineWidth / 2, grid.width, lineWidth]),
      );
    }
  });
}

function paintPatch(grid, context, patch) {
  const [[firstRow, rows, rowStep], [firstColumn, columns, columnStep]] = [patch.rows, patch.columns];
  const image = new ImageData(columns, rows);
  const [pixels, { palette, partialSums }] = [new Uint32Array(image.data.buffer), grid];
  const mayDiffer = partialSums || (grid.state.place !== null && grid.fill_axis) || (grid.state.quiz && grid.is_result);
  for (let i = 0; i < pixels.length; i++) {
    if (patch.flags[i] & (GAP | BLANK)) continue;
    let level = patch.levels[i];
    if (mayDiffer) {
      const [row, column] = [firstRow + Math.floor(i / columns) * rowStep, firstColumn + (i % columns) * columnStep];
      if (grid.isUnfilled(row, column) || grid.isMasked(row, column)) continue;
      if (partialSums) level = partialSums.levels[grid.getFlatIndex(grid.getElementAt([row, column]))];
    }
    pixels[i] = palette[level];
  }
  const buffer = new OffscreenCanvas(columns, rows);
  buffer.getContext("2d").putImageData(image, 0, 0);
  const area = grid.getPixelBounds(firstRow, firstColumn, rows * rowStep, columns * columnStep);
  context.clearRect(...area);
  context.drawImage(buffer, ...area);
}

/** Draws each element's four borders, one row or column of a map at a time. */
function drawBorders(grid, context, ranges) {
  context.fillStyle = grid.state.lineColour;
  for (const axis of [0, 1]) {
    const [[first, end], [firstAcross, endAcross], pitch] = [ranges[axis], ranges[1 - axis], grid.pitch[1 - axis]];
    for (let index = first; index < end; index++) {
      const inset = index === grid.grid_shape[axis] - 1 ? 1 : 0;
      for (let start = firstAcross - (firstAcross % pitch); start < endAcross; start += pitch) {
        const bounds = axis ? [start, index, grid.maps[1], 1] : [index, start, 1, grid.maps[2]];
        if (!grid.getElementAt(bounds)) continue;
        const [x, y, width, height] = grid.getPixelBounds(...bounds);
        for (const offset of [0, (axis ? width : height) - inset]) {
          if (axis) context.fillRect(x + offset, y + 1, 1, height - 1);
          else context.fillRect(x, y + offset, width + 1, 1);
        }
      }
    }
  }
}

function drawElements(grid, context, fontSize, ranges) {
  const [[top, bottom], [left, right]] = ranges;
  const { textColour, faintColour } = grid.state;
  const hidesRings = grid.state.quiz && grid.state.quizHidesRings;
  const labelsBySize = new Map(); // Setting the font is slow.
  grid.base.dataset.digits = fontSize;
  drawBorders(grid, context, ranges);
  context.fillStyle = PADDING_COLOUR;
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      if (!grid.getElementAt([row, column])) continue;
      const { text: number, flags } = grid.readElement([row, column]) ?? { flags: BLANK };
      const [x, y, width, height] = grid.getPixelBounds(row, column);
      if (flags & PADDING) context.fillRect(x, y, width, height);
      if (flags & EXTRA) {
        Object.assign(context, { strokeStyle: "#a862e0", lineWidth: 1.5 });
        context.strokeRect(x + 2, y + 2, width - 3, height - 3);
      }
      if (flags & BLANK || grid.isUnfilled(row, column)) continue;
      const isMasked = grid.isMasked(row, column);
      if (flags & ARGMAX && !isMasked && !hidesRings) {
        Object.assign(context, { strokeStyle: textColour, lineWidth: 1.2 });
        context.beginPath();
        context.roundRect(x + 2, y + 2, width - 3, height - 3, height);
        context.stroke();
      }
      const text = isMasked ? "?" : number;
      if (!fontSize || !text) continue;
      const size = Math.min(fontSize, (width - TEXT_MARGIN) / measureText(text));
      const colour = isMasked || flags & PADDING ? faintColour : textColour;
      if (!labelsBySize.has(size)) labelsBySize.set(size, []);
      labelsBySize.get(size).push({ text, colour, x: x + width / 2 + 0.5, y: y + height / 2 + 1.5 });
      grid.element.cellTexts.push([grid.getKeyAt([row, column]), text, size]);
    }
  }
  drawLabels(context, labelsBySize);
}

function drawLabels(context, labelsBySize) {
  let contextColour;
  Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  for (const [size, labels] of labelsBySize) {
    context.font = getFont(size);
    for (const { text, colour, x, y } of labels) {
      if (colour !== contextColour) context.fillStyle = contextColour = colour;
      context.fillText(text, x, y);
    }
  }
}

/** Each of `rectangles` is [map, row, column, height, width]. `isOrigin` marks the grid under the pointer. */
export function drawHighlight(grid, highlight) {
  if (!highlight.dimsOthers && !highlight.rectangles) {
    if (grid.overlay.width) prepareCanvas(grid.overlay, 0, 0); // The browser would allocate and composite even a blank canvas.
    return;
  }
  const context = prepareCanvas(grid.overlay, grid.width + 8, grid.height + 8);
  const isFine = Math.min(...grid.scale) < 6;
  if (highlight.dimsOthers) {
    Object.assign(context, { fillStyle: grid.state.backgroundColour, globalAlpha: 0.3 });
    context.fillRect(4, 4, grid.width, grid.height);
    context.globalAlpha = 1;
  }
  Object.assign(context, {
    fillStyle: `${HIGHLIGHT_COLOUR}${isFine ? "88" : "22"}`,
    strokeStyle: highlight.isOrigin ? grid.state.textColour : HIGHLIGHT_COLOUR,
    lineWidth: isFine ? 1.5 : 2.5,
  });
  let coversImage = false; // Such an area is only outlined, since a fill would hide the image.
  for (const rectangle of highlight.rectangles ?? []) {
    const [x, y, width, height] = grid.getPixelBounds(...grid.getGridIndex(rectangle), rectangle[3], rectangle[4]);
    const [growX, growY] = [Math.max(3 - width, 0) / 2, Math.max(3 - height, 0) / 2];
    coversImage ||= isFine && Math.min(width, height) > MAX_FILLED_SIZE;
    context.clearRect(x + 4, y + 4, width, height);
    context.rect(x + 4 - growX, y + 4 - growY, width + 2 * growX, height + 2 * growY);
  }
  if (!coversImage) context.fill();
  context.stroke();
}
