/** Puts a box's blocks in rows, with a lane in each row for every wire that passes it. */
import { type Block, OUTSIDE, type Problem, type Wire } from "./problem";
import { type Pair, ranks } from "./ranks";

/** A block of known size. An open box says where each wire crosses its edge, from its left. */
export interface Sized extends Block {
  entries?: Map<number, number>;
  exits?: Map<number, number>;
}

/** A block in its row, or a wire's lane past that row. */
export interface Cell {
  block: Sized | null;
  row: number;
  /** Its place in the row, from the left. */
  index: number;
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
/** Where a hop leaves and arrives, from the middle of its cells. */
export const exitOf = ({ from, wire }: Hop) => offset(from, from.block?.exits?.get(wire.id));
export const entryOf = ({ to, wire }: Hop) => offset(to, to.block?.entries?.get(wire.id));

export function buildRows(blocks: Sized[], { wires, after }: Problem): Rows {
  const edges = wires.flatMap((wire) => wire.to.map((to): Pair => [wire.from, to]));
  const rank = ranks(
    blocks.map((block) => block.pinned ?? false),
    [...edges, ...after],
  );
  const last = rank.reduce((a, b) => Math.max(a, b), -1) + 2;
  const rows = Array.from({ length: last + 1 }, (): Cell[] => []);
  const add = (block: Sized | null, row: number) => {
    const cell: Cell = {
      block,
      row,
      index: rows[row].length,
      x: 0,
      width: block?.width ?? 0,
      above: [],
      below: [],
    };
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
