/** Orders each row so that few wires cross. */
import { Graph, layout } from "@dagrejs/dagre";
import { type Cell, entryOf, exitOf, type Hop } from "./rows";

/** Dagre's time grows faster than its input; larger tangles get only our own sweeps. */
const LARGEST_TANGLE = 260;

/** A hop's two ends, as places in their rows. A port counts as a fraction of its box. */
const start = (hop: Hop) => hop.from.index + exitOf(hop) / (hop.from.width + 1);
const end = (hop: Hop) => hop.to.index + entryOf(hop) / (hop.to.width + 1);

export function order(rows: Cell[][], thorough: boolean): void {
  // Where one hop joins two rows, what is above and what is below can be ordered apart.
  for (let first = 0, last = 0; last < rows.length; last++) {
    if (rows[last].flatMap((cell) => cell.below).length > 1) continue;
    const tangle = rows.slice(first, last + 1);
    if (tangle.some((row) => row.length > 1)) untangle(tangle, thorough);
    first = last + 1;
  }
}

function sort(row: Cell[], key: (cell: Cell) => number): void {
  const keys = new Map(row.map((cell) => [cell, key(cell)]));
  row.sort((a, b) => (keys.get(a) as number) - (keys.get(b) as number));
  row.forEach((cell, index) => {
    cell.index = index;
  });
}

function untangle(tangle: Cell[][], thorough: boolean): void {
  const cells = tangle.flat();
  let best = { crossings: Infinity, places: new Map<Cell, number>() };
  const keepIfBest = () => {
    const count = crossings(tangle);
    if (count < best.crossings) {
      best = { crossings: count, places: new Map(cells.map((cell) => [cell, cell.index])) };
    }
  };
  const improve = () => {
    for (let turn = 0; turn < (thorough ? 6 : 2) && best.crossings; turn++) {
      sweep(tangle, turn % 2 === 0);
      keepIfBest();
    }
  };
  // Labels stand to the right of their wires, so lanes start on the left.
  for (const row of tangle) sort(row, (cell) => (cell.block ? 1 : 0));
  improve();
  if (best.crossings && thorough && cells.length <= LARGEST_TANGLE) {
    // Dagre searches harder, but knows nothing of ports: its mirror image may suit them better.
    const xs = byDagre(cells);
    for (const side of [1, -1]) {
      for (const row of tangle) sort(row, (cell) => side * (xs.get(cell) as number));
      keepIfBest();
      improve();
    }
  }
  for (const row of tangle) sort(row, (cell) => best.places.get(cell) as number);
}

/** Moves each cell to the mean place of its neighbours in the row before. */
function sweep(tangle: Cell[][], down: boolean): void {
  for (const row of (down ? tangle : tangle.toReversed()).slice(1)) {
    const places = (cell: Cell) => (down ? cell.above.map(start) : cell.below.map(end));
    const loose = row.filter((cell) => !places(cell).length);
    const tied = row.filter((cell) => places(cell).length);
    const mean = (cell: Cell) => places(cell).reduce((a, b) => a + b) / places(cell).length;
    tied.sort((a, b) => mean(a) - mean(b));
    for (const cell of loose) tied.splice(cell.index, 0, cell);
    sort(row, (cell) => tied.indexOf(cell));
  }
}

function crossings(tangle: Cell[][]): number {
  let count = 0;
  for (const row of tangle) {
    const ends = row.flatMap((cell) => cell.below).map((hop) => [start(hop), end(hop)]);
    for (let i = 0; i < ends.length; i++) {
      for (let j = 0; j < i; j++) {
        if ((ends[i][0] - ends[j][0]) * (ends[i][1] - ends[j][1]) < 0) count++;
      }
    }
  }
  return count;
}

function byDagre(cells: Cell[]): Map<Cell, number> {
  const names = new Map(cells.map((cell, index) => [cell, `c${index}`]));
  const graph = new Graph();
  graph.setGraph({ ranker: "tight-tree" });
  for (const name of names.values()) graph.setNode(name, { width: 1, height: 1 });
  for (const [cell, name] of names) {
    for (const { to } of cell.below) {
      if (names.has(to)) graph.setEdge(name, names.get(to) as string, {});
    }
  }
  layout(graph);
  return new Map([...names].map(([cell, name]) => [cell, (graph.node(name) as { x: number }).x]));
}
