// Formatting of values that only the browser selects: those under the pointer, and those in a zoomed grid.

/** Like toExponential for `digitCount` significant digits, but rounds exact ties to even, as Python does. */
function toExponentialHalfEven(value, digitCount) {
  const [mantissa, exponent] = value.toExponential(60).split("e");
  const end = mantissa.indexOf(".") + digitCount;
  const isTieAfterEven = /[02468]\.?$/.test(mantissa.slice(0, end)) && /^50*$/.test(mantissa.slice(end));
  return isTieAfterEven ? `${mantissa.slice(0, end)}e${exponent}` : value.toExponential(digitCount - 1);
}

/** Returns the same text as the kernel's number formatter. tests/widgets/test_number_format.py compares the two. */
export function formatNumber(value, digitCount = 5) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "−inf";
  if (Number.isInteger(value) && Math.abs(value) < 1e6) return String(value).replace("-", "−");
  const rounded = toExponentialHalfEven(value, digitCount);
  const exponent = Number(rounded.split("e")[1]);
  const text = exponent < -4 || exponent >= digitCount ? rounded.replace(/\.?0*e/, "e") : String(Number(rounded));
  return text.replace("e+", "e").replaceAll("-", "−");
}
