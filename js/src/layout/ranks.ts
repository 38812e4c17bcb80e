import { OUTSIDE } from "./problem";

/** More blocks than this side by side would make a row too wide to read. */
const WIDEST_ROW = 10;

export type Pair = readonly [from: number, to: number];

/**
 * The row of each block. An edge may point up only where the edges form a cycle, which happens
 * between modules whose ops ran interleaved.
 */
export function ranks(pinned: readonly boolean[], edges: readonly Pair[]): number[] {
  const count = pinned.length;
  const next = pinned.map((): number[] => []);
  const waiting = new Int32Array(count);
  const anchored = [...pinned];
  for (const [from, to] of edges) {
    if (to === OUTSIDE) continue;
    if (from === OUTSIDE) anchored[to] = true;
    else {
      next[from].push(to);
      waiting[to]++;
    }
  }

  const rank = new Array<number>(count).fill(0);
  const filled = new Int32Array(count + 1);
  const done = new Uint8Array(count);
  const order: number[] = [];
  const place = (block: number) => {
    while (filled[rank[block]] >= WIDEST_ROW) rank[block]++;
    filled[rank[block]]++;
    done[block] = 1;
    order.push(block);
    for (const to of next[block]) {
      if (done[to]) continue;
      waiting[to]--;
      rank[to] = Math.max(rank[to], rank[block] + 1);
      anchored[to] ||= anchored[block];
    }
  };
  for (let first = 0; order.length < count; ) {
    while (done[first]) first++;
    const placed = order.length;
    for (let block = first; block < count; block++) {
      if (!done[block] && !waiting[block]) place(block);
    }
    if (order.length === placed) place(first);
  }

  // What does not come from the inputs, such as a mask built from constants, sinks to its reader.
  for (const block of order.reverse()) {
    const readers = next[block].map((to) => rank[to]).filter((row) => row > rank[block]);
    if (anchored[block] || !readers.length) continue;
    let row = Math.min(...readers) - 1;
    while (row > rank[block] && filled[row] >= WIDEST_ROW) row--;
    filled[rank[block]]--;
    filled[row]++;
    rank[block] = row;
  }

  const rows = new Map([...new Set(rank)].sort((a, b) => a - b).map((row, index) => [row, index]));
  return rank.map((row) => rows.get(row) as number);
}
