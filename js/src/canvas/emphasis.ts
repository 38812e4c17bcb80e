/** What stands out: a finding's path, the search's hits, or what feeds and is fed by the selection. */
import type { Severity } from "../api";
import { type Graph, perGraph, SEVERITIES } from "../data/graph";
import type { Status } from "../data/payload";
import { NodeSet, reach } from "../data/sets";
import type { Item } from "../data/tree";
import type { Drawing } from "../scene/drawing";
import type { Link } from "../scene/scene";

export type Tone = "up" | "down" | Severity;

export interface Emphasis {
  /** "" for a card that is drawn as usual. */
  card(item: Item): Tone | "dim" | "faint" | "";
  link(link: Link): Tone | "dim" | "";
}

export const NO_EMPHASIS: Emphasis = { card: () => "", link: () => "" };

/** Whether the link carries an edge between two nodes of the set. */
const joins = ({ graph, flow }: Drawing, link: Link, set: NodeSet) =>
  link.arrows.some((arrow) => set.has(graph.from[flow.edge[arrow]]) && set.has(flow.to[arrow]));

export function ofFinding(drawing: Drawing, index: number): Emphasis {
  const { path, symptoms, cause, node, severity } = drawing.graph.data.findings[index];
  const ends = [cause, node].filter((end) => end !== null);
  if (!ends.length) return NO_EMPHASIS;
  const way = NodeSet.of(drawing.graph, [...path, ...ends]);
  const reached = NodeSet.of(drawing.graph, symptoms);
  // With no path to bring out, the surroundings are what the reader needs.
  const rest = cause === null || cause === node ? "" : "faint";
  return {
    card: (item) => (way.countIn(item) ? severity : reached.countIn(item) ? "" : rest),
    link: (link) => (joins(drawing, link, way) ? severity : rest && "dim"),
  };
}

export function ofSelection(drawing: Drawing, item: Item): Emphasis {
  const { up, down } = reach(drawing.graph, item);
  const inside = (link: Link) => joins(drawing, link, up) && joins(drawing, link, down);
  return {
    card: (card) => (up.countIn(card) || down.countIn(card) ? "" : "faint"),
    link(link) {
      if (item < 0 && inside(link)) return "";
      return joins(drawing, link, up) ? "up" : joins(drawing, link, down) ? "down" : "dim";
    },
  };
}

export const ofHits = (hits: NodeSet, links: Emphasis): Emphasis => ({
  card: (item) => (hits.countIn(item) ? "" : "dim"),
  link: links.link,
});

export const SIGNS: Record<Status, string> = { added: "+", removed: "−", changed: "~" };

/** The nodes with findings of each severity, and those with each mark of a comparison. */
export const notable = perGraph((graph: Graph) => {
  const sets = <T>(kinds: T[], nodes: (kind: T) => number[]) =>
    kinds.flatMap((kind) => {
      const found = nodes(kind);
      return found.length ? [{ kind, set: NodeSet.of(graph, found) }] : [];
    });
  const { findings, failure } = graph.data;
  return {
    findings: sets(SEVERITIES, (severity) => [
      ...(failure && severity === "error" ? [failure.node] : []),
      ...[...graph.findingsAt]
        .filter(([, indexes]) => indexes.some((index) => findings[index].severity === severity))
        .map(([node]) => node),
    ]),
    marks: sets(Object.keys(SIGNS) as Status[], (status) =>
      [...graph.marks].filter(([, mark]) => mark.status === status).map(([node]) => node),
    ),
  };
});

/** A node's mark in a comparison. A box has one when all of it was added or removed. */
export function statusOf(graph: Graph, item: Item): Status | undefined {
  if (item >= 0 || !graph.marks.size) return graph.marks.get(item)?.status;
  const { tree, marks } = graph;
  const nodes = tree.order.subarray(tree.from(item), tree.to(item));
  const status = marks.get(nodes[0])?.status;
  const whole = status !== "changed" && nodes.every((node) => marks.get(node)?.status === status);
  return whole ? status : undefined;
}
