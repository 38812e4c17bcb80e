/** Puts a box's blocks in rows, and decides where each stands in its row. */
import { Graph, layout } from "@dagrejs/dagre";
import { type Block, OUTSIDE, type Wire } from "./problem";
import { type Pair, ranks } from "./ranks";

const BLOCK_GAP = 22;
const LANE_GAP = 12;
/** Dagre's time grows faster than its input; larger tangles get one plain sweep. */
const LARGEST_TANGLE = 260;

/** A block of known size. An open box says where each wire crosses its edge, from its left. */
export interface Sized extends Block {
  entries?: Map<number, number>;
  exits?: Map<number, number>;
}

/** A block in its row, or a wire's lane past that row. */
export interface Cell {
  block: Sized | null;
  row: number;
  /** Of its middle. */
  x: number;
  width: number;
  above: Hop[];
  below: Hop[];
}

/** A wire's step from one row to the next. */
export interface Hop {
  wire: Wire;
  from: Cell;
  to: Cell;
}

export interface Rows {
  /** The first and the last hold only the lanes by which wires enter and leave the box. */
  rows: Cell[][];
  cells: Cell[];
  /** For each wire and each of its targets. */
  paths: Hop[][][];
}

const offset = (cell: Cell, port: number | undefined) =>
  port === undefined ? 0 : port - cell.width / 2;
export const startOf = ({ from, wire }: Hop) =>
  from.x + offset(from, from.block?.exits?.get(wire.id));
export const endOf = ({ to, wire }: Hop) => to.x + offset(to, to.block?.entries?.get(wire.id));

export function arrange(blocks: Sized[], wires: Wire[], thorough: boolean): Rows {
  const made = build(blocks, wires);
  const { rows } = made;
  // Where one hop joins two rows, what is above and what is below can be arranged apart.
  for (let first = 0, last = 0; last < rows.length; last++) {
    if (rows[last].flatMap((cell) => cell.below).length > 1) continue;
    const tangle = rows.slice(first, last + 1);
    const size = tangle.reduce((sum, row) => sum + row.length, 0);
    const trivial = tangle.every((row) => row.length <= 1);
    const ordered = thorough && !trivial && size <= LARGEST_TANGLE && byDagre(tangle);
    for (const row of tangle) {
      if (ordered) shift(row);
      if (!ordered || row.some(touchesBox)) follow(row, !ordered);
    }
    first = last + 1;
  }
  return made;
}

function build(blocks: Sized[], wires: Wire[]): Rows {
  const edges = wires.flatMap((wire) => wire.to.map((to): Pair => [wire.from, to]));
  const rank = ranks(
    blocks.map((block) => block.pinned ?? false),
    edges,
  );
  const last = rank.reduce((a, b) => Math.max(a, b), -1) + 2;
  const rows = Array.from({ length: last + 1 }, (): Cell[] => []);
  const add = (block: Sized | null, row: number) => {
    const cell: Cell = { block, row, x: 0, width: block?.width ?? 0, above: [], below: [] };
    rows[row].push(cell);
    return cell;
  };
  const cells = blocks.map((block, index) => add(block, rank[index] + 1));
  const paths = wires.map((wire) => {
    const join = (from: Cell, to: Cell) => {
      const hop = { wire, from, to };
      from.below.push(hop);
      to.above.push(hop);
      return hop;
    };
    const source = wire.from === OUTSIDE ? add(null, 0) : cells[wire.from];
    // All of a value's readers branch off one lane.
    const lane: Hop[] = [];
    return wire.to.map((to) => {
      const target = to === OUTSIDE ? add(null, last) : cells[to];
      const length = target.row - source.row - 1;
      if (length < 0) return [];
      while (lane.length < length) {
        lane.push(join(lane.at(-1)?.to ?? source, add(null, source.row + lane.length + 1)));
      }
      return [...lane.slice(0, length), join(lane[length - 1]?.to ?? source, target)];
    });
  });
  return { rows, cells, paths };
}

const margin = (cell: Cell) => (cell.block ? BLOCK_GAP : LANE_GAP) / 2;
const touchesBox = (cell: Cell) =>
  cell.block?.entries !== undefined || cell.above.some((hop) => hop.from.block?.exits);

function byDagre(tangle: Cell[][]): boolean {
  const cells = tangle.flat();
  const names = new Map(cells.map((cell, index) => [cell, `c${index}`]));
  const graph = new Graph();
  graph.setGraph({ nodesep: 0, edgesep: 0, ranksep: 2, ranker: "tight-tree" });
  for (const [cell, name] of names) {
    graph.setNode(name, { width: cell.width + 2 * margin(cell), height: 1 });
  }
  for (const [cell, name] of names) {
    for (const { to } of cell.below) {
      if (names.has(to)) graph.setEdge(name, names.get(to) as string, { weight: 1, minlen: 1 });
    }
  }
  layout(graph);
  const placed = (cell: Cell) => graph.node(names.get(cell) as string) as { x: number; y: number };
  // Labels stand to the right of their wires, so lanes are better off on the left.
  let lean = 0;
  for (const row of tangle) {
    const block = row.find((cell) => cell.block);
    for (const cell of row) {
      if (block && !cell.block) lean += Math.sign(placed(cell).x - placed(block).x);
    }
  }
  for (const cell of cells) cell.x = lean > 0 ? -placed(cell).x : placed(cell).x;
  for (const row of tangle) row.sort((a, b) => a.x - b.x);
  // Dagre lifts a part that is joined to nothing, so in our rows it may overlap another.
  return tangle.every((row) => row.every((cell) => placed(cell).y === placed(row[0]).y));
}

/** The weighted median of these distances; a lane counts for more, since a bent one looks worse. */
function pull(hops: Hop[]): number {
  const weight = (hop: Hop) =>
    !hop.from.block && !hop.to.block ? 1.5 : hop.from.block && hop.to.block ? 1.2 : 1;
  const sorted = hops
    .map((hop) => [startOf(hop) - endOf(hop), weight(hop)])
    .sort((a, b) => a[0] - b[0]);
  let rest = sorted.reduce((sum, [, w]) => sum + w, 0) / 2;
  for (const [index, [distance, w]] of sorted.entries()) {
    rest -= w;
    if (Math.abs(rest) < 1e-9) return (distance + sorted[index + 1][0]) / 2;
    if (rest < 0) return distance;
  }
  return 0;
}

/** Moves a whole row to where its wires from above are straightest. */
function shift(row: Cell[]): void {
  const distance = pull(row.flatMap((cell) => cell.above));
  for (const cell of row) cell.x += distance;
}

/** Moves each cell under what feeds it, as nearly as its neighbours allow. */
function follow(row: Cell[], reorder: boolean): void {
  for (const cell of row) cell.x += pull(cell.above);
  if (reorder) {
    const fed = row.filter((cell) => cell.above.length);
    const edge = Math.max(...fed.map((cell) => cell.x));
    for (const cell of row) if (fed.length && !cell.above.length) cell.x = edge + 1;
    row.sort((a, b) => a.x - b.x || a.width - b.width);
  }
  // Cells that would overlap move as one run, to the place that suits its wires best.
  const runs: Cell[][] = [];
  const room = (a: Cell, b: Cell) => (a.width + b.width) / 2 + margin(a) + margin(b);
  for (const cell of row) {
    let run = [cell];
    for (let before = runs.at(-1); before; before = runs.at(-1)) {
      const last = before[before.length - 1];
      const overlap = last.x + room(last, run[0]) - run[0].x;
      if (overlap < 0.01) break;
      for (const moved of run) moved.x += overlap;
      run = [...(runs.pop() as Cell[]), ...run];
      shift(run);
    }
    runs.push(run);
  }
}
