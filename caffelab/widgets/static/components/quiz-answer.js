// Judging a typed answer against the text that Python formatted.

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/;

const normalize = (text) =>
  text
    .toLowerCase()
    .replace(/^\s*[≈~=]|^\s+|\s+$/g, "")
    .replace(/[−–]/g, "-")
    .replace(/\s*([-+/])\s*/g, "$1")
    .trim();

/** Returns the value of a decimal, a fraction, a mixed number or infinity, or NaN if `text` is none of them. */
function parseNumber(text) {
  if (/^[+-]?(inf|infinity|∞)$/.test(text)) return text.startsWith("-") ? -Infinity : Infinity;
  const [, sign, whole, fraction] = text.match(/^(-?)(\d+) +(\d+\/\d+)$/) ?? [];
  if (fraction) return (sign ? -1 : 1) * (Number(whole) + parseNumber(fraction));
  const parts = text.split("/");
  if (parts.length > 2 || !parts.every((part) => DECIMAL.test(part)) || Number(parts[1]) === 0) return NaN;
  return parts[0] / (parts[1] ?? 1);
}

function judgeReading(text, expected, interval) {
  const value = parseNumber(text);
  if (Number.isNaN(value)) return text === "nan" ? "wrong" : "invalid";
  if (interval && Number(interval[0]) <= value && value <= Number(interval[1])) return "right";
  const difference = Math.abs(value - expected);
  if (value === expected || difference / Math.abs(expected) <= 1e-14) return "right";
  const decimalCount = text.match(/^[+-]?\d*\.(\d+)$/)?.[1].length;
  return value && decimalCount && difference <= 0.5000001 * 10 ** -decimalCount ? "close" : "wrong";
}

/**
 * Returns "right", "close" (a correct rounding to too few digits), "wrong" or "invalid" (not a number).
 * If `expectedText` is rounded, `interval` has the bounds of the numbers that round to it.
 */
export function judgeAnswer(typedText, expectedText, interval) {
  const [typed, expected] = [typedText, expectedText].map(normalize);
  if (typed === expected) return "right";
  // A comma is a decimal point in many languages, and separates thousands in others.
  const readings = [typed.replaceAll(",", "."), typed.replace(/,(?=\d{3}(\D|$))/g, "")];
  const verdicts = readings.map((text) => judgeReading(text, parseNumber(expected), interval));
  return ["right", "close", "wrong", "invalid"].find((verdict) => verdicts.includes(verdict));
}
