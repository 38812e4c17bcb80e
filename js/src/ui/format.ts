/** Numbers as people read them. */

function scaled(value: number, base: number, units: string[]): string {
  let unit = 0;
  let rest = value;
  while (Math.abs(rest) >= 999.5 && unit < units.length - 1) {
    rest /= base;
    unit++;
  }
  return `${Number(rest.toPrecision(3))}${units[unit]}`;
}

export const formatCount = (value: number) => scaled(value, 1000, ["", "k", "M", "B", "T"]);

export const formatBytes = (value: number) =>
  scaled(value, 1000, [" B", " kB", " MB", " GB", " TB"]);

export const formatSeconds = (value: number) => scaled(value * 1e6, 1000, [" µs", " ms", " s"]);

export const formatFlops = (value: number) =>
  scaled(value, 1000, [" FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP"]);

export function formatValue(value: number): string {
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e7) return String(value);
  if (size >= 1e5 || size < 1e-3) return value.toExponential(2);
  return String(Number(value.toPrecision(4)));
}

const whole = (value: number) => String(value).replace(/\B(?=(\d{3})+$)/g, ",");

export const plural = (count: number, noun: string) =>
  `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
