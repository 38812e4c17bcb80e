/** The edges that can be drawn, filed under the box in which each is laid out. */
import { bucket, type Graph, perGraph } from "./graph";
import { running } from "./payload";
import { NodeSet } from "./sets";

export interface Flow {
  /** For each arrow: the graph's edge by which the value leaves its source, and where it ends. */
  edge: ArrayLike<number>;
  to: ArrayLike<number>;
  /** The arrows between the items of a box. */
  within(box: number): Int32Array;
  /** The nodes that have a card; null when all do. */
  kept: NodeSet | null;
}

function file(graph: Graph, edge: ArrayLike<number>, to: ArrayLike<number>, kept: Flow["kept"]) {
  const boxes = new Int32Array(edge.length);
  for (let i = 0; i < boxes.length; i++) {
    const source = graph.from[edge[i]];
    const drawn = !graph.isWeight(source) && !graph.isWeight(to[i]);
    boxes[i] = drawn ? graph.tree.common(source, to[i]) : -1;
  }
  const { first, edges } = bucket(boxes, graph.tree.count);
  return { edge, to, kept, within: (box: number) => edges.subarray(first[box], first[box + 1]) };
}

export const wholeFlow = perGraph<Flow>((graph) => {
  const edges = graph.from.map((_, edge) => edge);
  return file(graph, edges, graph.to, null);
});

/** Without shape plumbing and constants: an arrow runs through what is hidden. */
export const leanFlow = perGraph<Flow>((graph) => {
  const kept = new Uint8Array(graph.count).fill(1);
  for (const node of running(graph.data.nodes.plumbing)) {
    if (!graph.findingsAt.has(node) && !graph.marks.has(node)) kept[node] = 0;
  }
  const behind = new Map<number, number[]>();
  const [edges, targets]: number[][] = [[], []];
  for (let node = 0; node < graph.count; node++) {
    const sources = graph
      .edgesIn(node)
      .flatMap((edge) => (kept[graph.from[edge]] ? edge : (behind.get(graph.from[edge]) ?? [])));
    if (!kept[node]) behind.set(node, [...new Set(sources)]);
    else {
      for (const edge of sources) {
        edges.push(edge);
        targets.push(node);
      }
    }
  }
  return file(graph, edges, targets, new NodeSet(graph, kept, false));
});
