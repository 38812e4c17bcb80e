import { expect, it } from "vitest";
import { formatBytes, formatCount, formatSeconds, formatValue, plural } from "./format";

it.each([
  [formatCount(999), "999"],
  [formatCount(999_999), "1M"],
  [formatCount(25_557_032), "25.6M"],
  [formatBytes(200_704), "201 kB"],
  [formatSeconds(0.0137), "13.7 ms"],
  [formatSeconds(4000), "4000 s"],
  [formatValue(65504), "65504"],
  [formatValue(-1.23456e-7), "-1.23e-7"],
  [plural(1, "op"), "1 op"],
  [plural(100_000, "op"), "100,000 ops"],
])("writes %s", (got, wanted) => expect(got).toBe(wanted));
