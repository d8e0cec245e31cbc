// Pointer input on a TileGrid.

/**
 * Pans `grid` on a drag and zooms it on Ctrl and the wheel, then calls `onZoom()`. The other handlers get the key of
 * the element under the pointer, or "" if there is none.
 */
export function bindGridPointer(grid, { onHover, onLeave, onClick, onDoubleClick, onZoom }) {
  const getPixel = (event) => [event.offsetY, event.offsetX];
  const getKeyUnder = (event) => grid.getKeyAt(grid.getGridIndexAt(getPixel(event)));
  let drag = null;
  Object.assign(grid.base, {
    onpointerdown: (event) => {
      drag = { point: grid.getGridPoint(getPixel(event)), from: getPixel(event), moved: false };
      if (grid.zoom) grid.base.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) => {
      if (
        drag &&
        event.buttons &&
        grid.zoom &&
        (drag.moved ||= Math.hypot(event.offsetY - drag.from[0], event.offsetX - drag.from[1]) > 4)
      ) {
        return grid.moveTo(drag.point, getPixel(event));
      }
      onHover(getKeyUnder(event));
    },
    onpointerleave: onLeave,
    onclick: (event) => {
      if (!drag?.moved && event.detail <= 1) onClick(getKeyUnder(event));
    },
    ondblclick: (event) => {
      if (grid.canZoom) onDoubleClick(getKeyUnder(event));
    },
    onwheel: (event) => {
      if (!grid.canZoom || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      grid.moveTo(
        grid.getGridPoint(getPixel(event)),
        getPixel(event),
        grid.zoom - Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 500, 0.1),
      );
      onZoom();
    },
  });
}
