/** Breaks a long run of rows into columns, as a newspaper does, so that a chain is no sliver. */

/** No column ends where more wires than this would have to follow it round. */
const MOST_WIRES = 4;

/**
 * The first row of each column. `heights[i]` includes the gap under row i, and `wires[i]` is how
 * many wires cross that gap.
 */
export function breakColumns(heights: number[], wires: number[], limit: number): number[] {
  const total = heights.reduce((a, b) => a + b, 0);
  if (total <= limit * 1.08) return [0];
  // A row that is longer than the limit, such as an open box, lengthens every column.
  const length = heights.reduce((a, b) => Math.max(a, b), limit);
  const best = [0, ...heights.map(() => Infinity)];
  const previous = best.map(() => 0);
  for (let end = 1; end <= heights.length; end++) {
    const crossing = end < heights.length ? wires[end - 1] : 0;
    if (crossing > MOST_WIRES) continue;
    for (let start = end - 1, height = 0; start >= 0; start--) {
      height += heights[start];
      const slack = 1 - height / length;
      const misfit = slack > 0 ? 0.5 * slack ** 2 : -5 * slack + 8 * slack ** 2;
      const cost = best[start] + 1 + misfit + 0.6 * Math.max(0, crossing - 1);
      if (cost < best[end]) [best[end], previous[end]] = [cost, start];
      if (slack < -1 && best[end] < Infinity) break;
    }
  }
  const starts = [];
  for (let end = heights.length; end > 0; end = previous[end]) starts.push(previous[end]);
  return starts.reverse();
}
