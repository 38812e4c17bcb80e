/** Finds the same boxes and nodes again in another graph of the model. */
import type { View } from "../api";
import type { Graph } from "../data/graph";
import type { Item } from "../data/tree";
import { type Folding, folding, reveal } from "../scene/folding";
import type { Scene } from "../scene/scene";

type Saved = Pick<View, "open" | "unfolded" | "shown" | "names">;

/** Only what is on screen. A folded repeat's instance on show counts as open too. */
export function saveFolding({ graph: { tree }, frames }: Scene, state: Folding): Saved {
  const open = [...new Set(frames.flatMap((frame) => [~frame.item, frame.instance]))];
  const unfolded = open.filter((box) => state.unfolded.has(box));
  const shown = [...state.shown].filter(([box]) => open.includes(box));
  const key = (box: number) => tree.key(box);
  return {
    open,
    unfolded,
    shown: Object.fromEntries(shown),
    names: {
      open: open.map(key),
      unfolded: unfolded.map(key),
      shown: Object.fromEntries(shown.map(([box, index]) => [key(box), index])),
    },
  };
}

export function restoreFolding({ tree }: Graph, saved: Partial<Saved>): Folding | null {
  const { names } = saved;
  if (!names && !saved.open) return null;
  const found = tree.find(names?.open ?? []);
  const boxes = (keys: (string | number)[] = []) =>
    keys.map((key) => (names ? (found.get(String(key)) ?? -1) : Number(key)));
  const exists = (box: number) => box >= 0 && box < tree.count && tree.size(box) > 0;
  const isRepeat = (box: number) => exists(box) && tree.kind(box) === "repeat";
  const { open, unfolded, shown = {} } = names ?? saved;
  const instances = Object.entries(shown)
    .map(([key, index]): [number, number] => [boxes([key])[0], index])
    .filter(([box, index]) => isRepeat(box) && index < tree.items(box).length);
  let state: Folding = {
    open: folding(boxes(open).filter(exists)).open,
    unfolded: new Set(boxes(unfolded).filter(isRepeat)),
    shown: new Map(instances),
  };
  // A module that was open may now be inside a fold.
  for (const box of state.open) {
    const parent = tree.parent[box];
    if (isRepeat(parent) && !state.open.has(parent)) state = reveal(tree, state, [~box]);
  }
  return state;
}

export function sameItem(before: Graph, item: Item, after: Graph): Item | null {
  if (item < 0) {
    const key = before.tree.key(~item);
    const box = after.tree.find([key]).get(key);
    return box === undefined ? null : ~box;
  }
  const alike = (graph: Graph) => {
    const nodes = [];
    for (let node = 0; node < graph.count; node++) {
      const same =
        graph.title(node) === before.title(item) &&
        graph.module(node) === before.module(item) &&
        graph.tree.call(graph.group[node]) === before.tree.call(before.group[item]);
      if (same) nodes.push(node);
    }
    return nodes;
  };
  return alike(after)[alike(before).indexOf(item)] ?? null;
}
