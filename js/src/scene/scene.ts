/** The cards, frames and links that a folding shows. The work is in proportion to what is open. */
import type { Flow } from "../data/flow";
import type { Graph } from "../data/graph";
import type { Item } from "../data/tree";
import { cardFace, type Face, frameHeading, type Heading, type Measure } from "./face";
import { type Folding, inside, simplest } from "./folding";

import type { Steps } from "./steps";

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
}

interface Placed extends Rect {
  item: Item;
  parent: Frame | null;
  /** Among its parent's children. */
  index: number;
}

export interface Card extends Placed {
  face: Face;
  /** The links that end and begin here. */
  into: Link[];
  out: Link[];
}

export interface Frame extends Placed {
  /** The box whose items are the children: itself, or a folded repeat's instance on show. */
  instance: number;
  heading: Heading;
  children: Shape[];
  depth: number;
}

export type Shape = Card | Frame;

/** All the graph's edges from one card to another. */
export interface Link {
  from: Card;
  to: Card;
  /** Indexes into the flow. */
  arrows: number[];
  label: string;
  /** Links from one card with one label share a wire, until their ways part. */
  wire: number;
  /** Left out of the layout: it shows as stubs, and in full when either end is pointed at. */
  far: boolean;
  points: number[];
  bounds: Rect;
}

export interface Scene {
  graph: Graph;
  flow: Flow;
  /** Outer frames come first; the very first is the root, which is not drawn. */
  frames: Frame[];
  /** In execution order. */
  cards: Card[];
  links: Link[];
  shapes: Map<Item, Shape>;
}

export const isFrame = (shape: Shape): shape is Frame => "children" in shape;

const NOWHERE: Rect = { x: 0, y: 0, width: 0, height: 0 };

export function* buildScene(
  graph: Graph,
  flow: Flow,
  state: Folding,
  measure: Measure,
): Steps<Scene> {
  const { tree } = graph;
  const scene: Scene = { graph, flow, frames: [], cards: [], links: [], shapes: new Map() };

  const add = (item: Item, parent: Frame | null) => {
    const index = parent?.children.length ?? 0;
    let shape: Shape;
    if (item < 0 && state.open.has(~item)) {
      const instance = inside(tree, state, ~item);
      const heading = frameHeading(graph, ~item, instance, measure);
      const depth = parent ? parent.depth + 1 : 0;
      shape = {
        x: 0,
        y: 0,
        width: 0,
        height: 0,
        item,
        parent,
        index,
        instance,
        heading,
        children: [],
        depth,
      };
      scene.frames.push(shape);
      for (const child of tree.items(instance)) {
        if (flow.kept?.countIn(child) !== 0) add(simplest(tree, child), shape);
      }
    } else {
      // The face depends on the links, so it is filled in below.
      const face = undefined as unknown as Face;
      shape = { x: 0, y: 0, width: 0, height: 0, item, parent, index, face, into: [], out: [] };
      scene.cards.push(shape);
    }
    parent?.children.push(shape);
    scene.shapes.set(item, shape);
  };
  add(~0, null);

  for (const frame of scene.frames) yield link(scene, frame);
  let wires = 0;
  for (const card of scene.cards) {
    yield;
    card.face = cardFace(graph, card.item, card.out.length > 0, measure);
    const byLabel = new Map<string, number>();
    for (const out of card.out) {
      out.label = label(scene, out);
      if (!byLabel.has(out.label)) byLabel.set(out.label, wires++);
      out.wire = byLabel.get(out.label) as number;
    }
  }
  return scene;
}

/** The card that stands for a node. In a folded repeat, that is its twin in the instance on show. */
export function cardOf(scene: Scene, node: number, top = scene.frames[0]): Card | undefined {
  const { tree } = scene.graph;
  let position = tree.position[node];
  let shape: Shape | undefined = top;
  while (shape && isFrame(shape)) {
    const start: number = tree.start[shape.instance];
    if (shape !== top && shape.instance !== ~shape.item) {
      position = start + ((position - tree.start[~shape.item]) % tree.size(shape.instance));
    }
    shape = scene.shapes.get(simplest(tree, tree.itemAt(shape.instance, position)));
  }
  return shape;
}

function link(scene: Scene, frame: Frame): void {
  const { graph, flow } = scene;
  const known = new Map<Card, Map<Card, Link>>();
  for (const arrow of flow.within(frame.instance)) {
    const from = cardOf(scene, graph.from[flow.edge[arrow]], frame);
    const to = cardOf(scene, flow.to[arrow], frame);
    if (!from || !to || from === to) continue;
    if (!known.has(from)) known.set(from, new Map());
    let found = known.get(from)?.get(to);
    if (!found) {
      found = { from, to, arrows: [], label: "", wire: 0, far: false, points: [], bounds: NOWHERE };
      known.get(from)?.set(to, found);
      from.out.push(found);
      to.into.push(found);
      scene.links.push(found);
    }
    found.arrows.push(arrow);
  }
}

function label({ graph, flow }: Scene, { arrows, from }: Link): string {
  const edges = arrows.map((arrow) => flow.edge[arrow]);
  const texts = new Set(edges.map((edge) => graph.carried(edge)?.text ?? ""));
  texts.delete("");
  const [first = ""] = texts;
  if (texts.size > 1) return `${first} +${texts.size - 1}`;
  // An input or a constant has its shape on its card.
  return from.item >= 0 && graph.kind(from.item) !== "op" ? "" : first;
}
