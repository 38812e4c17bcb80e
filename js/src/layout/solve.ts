/** Lays out every open box, from the inside out. Boxes that pose the same problem are done once. */
import { solveBox } from "./box";
import { OUTSIDE, type Problem, type Request, type Solution } from "./problem";
import type { Sized } from "./rows";

/** With more blocks than this on screen, none is large enough to be worth dagre's time. */
const MOST_FOR_DAGRE = 3000;
const MOST_REMEMBERED = 4000;
/** What each box around a column takes from its length. */
const FRAME = 62;
const SHORTEST_COLUMN = 300;

const remembered = new Map<string, Solution>();

function solveAll(problems: Problem[], limit: number, thorough: boolean): Solution[] {
  const solutions: Solution[] = [];
  const ports = (index: number): Sized => {
    const { width, height, routes } = solutions[index];
    const [entries, exits] = [new Map<number, number>(), new Map<number, number>()];
    problems[index].wires.forEach((wire, w) => {
      if (wire.from === OUTSIDE) entries.set(wire.id, routes[w][0][0]);
      const out = routes[w][wire.to.indexOf(OUTSIDE)];
      if (out) exits.set(wire.id, out[out.length - 2]);
    });
    return { width, height, entries, exits };
  };
  if (remembered.size > MOST_REMEMBERED) remembered.clear();
  for (const problem of problems) {
    const blocks = problem.blocks.map((b): Sized => (b.inner === undefined ? b : ports(b.inner)));
    const own = Math.max(SHORTEST_COLUMN, limit - FRAME * problem.depth);
    const wires = problem.wires.map(({ id, from, to, label }) => [
      [from, blocks[from]?.exits?.get(id), label],
      to.map((block) => [block, blocks[block]?.entries?.get(id)]),
    ]);
    const sizes = blocks.map(({ width, height, pinned }) => [width, height, pinned]);
    const { padding, title, minHeight } = problem;
    const key = JSON.stringify([sizes, wires, padding, title, minHeight, thorough]);
    // Most boxes are too short to wrap, whatever the limit.
    let solution = remembered.get(key) ?? solveBox(problem, blocks, Infinity, thorough);
    remembered.set(key, solution);
    if (solution.height > own) {
      solution = remembered.get(key + own) ?? solveBox(problem, blocks, own, thorough);
      remembered.set(key + own, solution);
    }
    solutions.push(solution);
  }
  return solutions;
}

export function solve({ problems, wrap }: Request): { solutions: Solution[]; limit: number } {
  const blocks = problems.reduce((sum, problem) => sum + problem.blocks.length, 0);
  const attempt = (limit: number) => {
    const solutions = solveAll(problems, limit, blocks <= MOST_FOR_DAGRE);
    return { solutions, limit, whole: solutions[solutions.length - 1] };
  };
  if ("limit" in wrap) return attempt(wrap.limit);

  const zoom = ({ width, height }: Solution) =>
    Math.min(1, wrap.width / width, wrap.height / height);
  let best = attempt(Infinity);
  // One column is easier to follow, so wrapping has to earn its place.
  let score = zoom(best.whole) * 1.15;
  const area = best.whole.width * best.whole.height;
  const square = Math.max(wrap.height, Math.sqrt((area * wrap.height) / wrap.width));
  const limits = blocks > 300 ? [square] : [1.8, 1.5, 1.3, 1.15, 1, 0.85].map((f) => f * square);
  if (blocks <= 300 && square > wrap.height * 1.2) limits.push(square * 0.7, wrap.height);
  for (const limit of limits) {
    if (score >= 1) break;
    const tried = attempt(Math.round(limit));
    if (zoom(tried.whole) > score * 1.02) [best, score] = [tried, zoom(tried.whole)];
  }
  return best;
}
