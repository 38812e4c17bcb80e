import type { Graph } from "./graph";
import { offsets } from "./payload";
import type { Item } from "./tree";

/** A set of nodes that can say at once how many of them any card or box holds. */
export class NodeSet {
  private readonly before: Int32Array;

  /** With `weights`, a weight counts for the card that it is drawn in. */
  constructor(
    private readonly graph: Graph,
    readonly mask: Uint8Array,
    weights = true,
  ) {
    const { position, order } = graph.tree;
    const counts = new Int32Array(order.length);
    for (let node = 0; node < mask.length; node++) {
      const host = graph.host[node];
      if (mask[node] && host >= 0 && (weights || host === node)) counts[position[host]]++;
    }
    this.before = offsets(counts);
  }

  static of(graph: Graph, nodes: Iterable<number>): NodeSet {
    const mask = new Uint8Array(graph.count);
    for (const node of nodes) mask[node] = 1;
    return new NodeSet(graph, mask);
  }

  has = (node: number) => this.mask[node] === 1;

  countIn(item: Item): number {
    const { tree } = this.graph;
    return this.before[tree.to(item)] - this.before[tree.from(item)];
  }
}

/** What feeds an item, and what it feeds, at any distance. Both include the item's own nodes. */
export function reach(graph: Graph, item: Item): { up: NodeSet; down: NodeSet } {
  const { tree, from, to } = graph;
  const up = new Uint8Array(graph.count);
  if (item >= 0) up[item] = 1;
  else for (let at = tree.from(item); at < tree.to(item); at++) up[tree.order[at]] = 1;
  const down = up.slice();
  // Edges are in the order of their targets, which is the order of execution.
  for (let edge = 0; edge < from.length; edge++) down[to[edge]] |= down[from[edge]];
  for (let edge = from.length - 1; edge >= 0; edge--) up[from[edge]] |= up[to[edge]];
  return { up: new NodeSet(graph, up, false), down: new NodeSet(graph, down, false) };
}
