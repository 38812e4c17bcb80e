import { describe, expect, it } from "vitest";
import { breakColumns } from "./columns";
import { type Limits, OUTSIDE, type Problem, type Solution, type Wire } from "./problem";
import { ranks } from "./ranks";
import { solve } from "./solve";

const UNWRAPPED: Limits = [Infinity, Infinity];
const CARD = { width: 120, height: 30 };

const problem = (blocks: Problem["blocks"], wires: Wire[], depth = 0): Problem => ({
  blocks,
  wires,
  after: [],
  padding: { top: 10, bottom: 10, left: 10, right: 10 },
  title: [0, 0],
  minHeight: 0,
  depth,
});

const chain = (length: number) =>
  problem(
    Array.from({ length }, () => CARD),
    Array.from({ length: length - 1 }, (_, id) => ({ id, from: id, to: [id + 1] })),
  );

const solved = (problems: Problem[], limits = UNWRAPPED) =>
  solve({ id: 0, problems, wrap: { limits } }).solutions;

function randomProblem(seed: number): Problem {
  let state = seed * 7919 + 1;
  const below = (n: number) => {
    state = (state * 48271) % 2147483647;
    return state % n;
  };
  const blocks = Array.from({ length: 2 + below(30) }, () => ({
    width: 60 + below(140),
    height: 26 + below(40),
  }));
  const wires = blocks.flatMap((_, from): Wire[] => {
    const to = new Set(Array.from({ length: below(3) }, () => from + 1 + below(5)));
    const targets = [...new Set([...to].map((t) => (t < blocks.length ? t : OUTSIDE)))];
    return targets.length ? [{ id: from, from, to: targets, label: [70, 13] }] : [];
  });
  return problem(blocks, [...wires, { id: 99, from: OUTSIDE, to: [below(blocks.length)] }]);
}

type Box = Solution["blocks"][number];
const collide = ([x, y, w, h]: Box, [u, v, p, q]: Box) =>
  x < u + p - 0.01 && u < x + w - 0.01 && y < v + q - 0.01 && v < y + h - 0.01;

describe.each([
  ["in one column", UNWRAPPED],
  ["wrapped", [400, 400] as Limits],
])("random graphs, %s", (_, limits) => {
  const cases = Array.from({ length: 150 }, (_, seed) => {
    const posed = randomProblem(seed);
    return { seed, posed, solution: solved([posed], limits)[0] };
  });

  it("keeps blocks apart, and inside the box", () => {
    for (const { seed, solution } of cases) {
      const { blocks, width, height } = solution;
      const bad = blocks.filter(
        (a, i) =>
          blocks.slice(0, i).some((b) => collide(a, b)) ||
          Math.min(a[0], a[1], width - a[0] - a[2], height - a[1] - a[3]) < 0,
      );
      expect(bad, `seed ${seed}`).toEqual([]);
    }
  });

  it("runs each wire from its source to its target, and through no block", () => {
    for (const { seed, posed, solution } of cases) {
      const touches = (block: number, x: number, y: number, bottom: boolean) => {
        if (block === OUTSIDE) return y === (bottom ? 0 : solution.height);
        const [left, top, width, height] = solution.blocks[block];
        return x > left && x < left + width && Math.abs(y - top - (bottom ? height : 0)) < 0.01;
      };
      const bad = posed.wires.flatMap((wire, w) =>
        wire.to.filter((to, t) => {
          const points = solution.routes[w][t];
          for (let i = 2; i < points.length; i += 2) {
            const [x0, y0, x1, y1] = points.slice(i - 2, i + 2);
            const span: Box = [
              Math.min(x0, x1),
              Math.min(y0, y1),
              Math.abs(x1 - x0),
              Math.abs(y1 - y0),
            ];
            if (solution.blocks.some((block) => collide(block, span))) return true;
          }
          const [x, y] = points.slice(-2);
          return !touches(wire.from, points[0], points[1], true) || !touches(to, x, y, false);
        }),
      );
      expect(bad, `seed ${seed}`).toEqual([]);
    }
  });
});

it("keeps the main path straight beside skip connections", () => {
  const residual = chain(9);
  for (const from of [0, 4]) residual.wires[from].to.push(from + 4);
  expect(new Set(solved([residual])[0].blocks.map(([x]) => x)).size).toBe(1);
});

it("meets an open box at the port where the wire goes on inside it", () => {
  const inner = problem(
    [CARD, CARD],
    [
      { id: 7, from: OUTSIDE, to: [1] },
      { id: 8, from: OUTSIDE, to: [0] },
    ],
    1,
  );
  const outer = problem(
    [CARD, CARD, { width: 0, height: 0, inner: 0 }],
    [
      { id: 7, from: 0, to: [2] },
      { id: 8, from: 1, to: [2] },
    ],
  );
  const [inside, outside] = solved([inner, outer]);
  const [x, y] = outside.blocks[2];
  for (const wire of [0, 1]) {
    expect(outside.routes[wire][0].slice(-2)).toEqual([x + inside.routes[wire][0][0], y]);
  }
  const leftOf = (end: number) =>
    Number(outside.routes[0][0].at(end)) < Number(outside.routes[1][0].at(end));
  expect(leftOf(0)).toBe(leftOf(-2));
});

it("wraps a long chain to fit the window, and leaves a short one alone", () => {
  const fitted = (length: number) =>
    solve({ id: 0, problems: [chain(length)], wrap: { width: 900, height: 500 } }).solutions[0];
  expect(fitted(8).turns).toEqual([]);
  expect(fitted(40).height).toBeLessThan(650);
  expect(fitted(40).width).toBeLessThan(1100);
});

it("ends a column where the fewest wires cross", () => {
  const heights = new Array(10).fill(50);
  expect(breakColumns(heights, [2, 2, 2, 1, 2, 2, 2, 2, 2, 0], 300)).toEqual([0, 4]);
  expect(breakColumns(heights, new Array(10).fill(9), 300)).toEqual([0]);
});

it("ranks blocks that form a cycle, and sinks a constant to its reader", () => {
  const free = [false, false, false];
  expect(
    ranks(free, [
      [0, 1],
      [1, 2],
      [2, 0],
    ]),
  ).toEqual([0, 1, 2]);
  expect(
    ranks(
      [true, ...free],
      [
        [0, 1],
        [1, 3],
        [2, 3],
      ],
    ),
  ).toEqual([0, 1, 1, 2]);
});
