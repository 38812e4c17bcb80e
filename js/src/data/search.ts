/** The search box's language: words, /regular expressions/, and filters such as dtype:float32. */
import type { Graph, Tensor } from "./graph";

type Test = (node: number) => boolean;
type Matcher = (text: string) => boolean;

interface Term {
  negated: boolean;
  key: string;
  value: string;
  /** As typed. */
  text: string;
}

const DTYPE_WORDS: Record<string, string> = {
  fp64: "float64",
  fp32: "float32",
  fp16: "float16",
  double: "float64",
  float: "float32",
  half: "float16",
  long: "int64",
};

const isRegex = (value: string) => /^\/.+\/$/s.test(value);

function matcher(value: string, plain: (text: string, word: string) => boolean): Matcher {
  if (!isRegex(value)) {
    const word = value.replace(/^"(.*)"$/s, "$1").toLowerCase();
    return (text) => plain(text.toLowerCase(), word);
  }
  const pattern = new RegExp(value.slice(1, -1), "i");
  return (text) => pattern.test(text);
}

const containing = (value: string) => matcher(value, (text, word) => text.includes(word));
const equalTo = (value: string) => matcher(value, (text, word) => text === word);

function byOp(graph: Graph, part: 0 | 1 | 2, matches: Matcher): Test {
  const { ops, op } = graph.data.nodes;
  const found = ops.map((entry) => matches(entry[part]));
  return (node) => found[op[node]];
}

function byTensor(graph: Graph, matches: (tensor: Tensor) => boolean): Test {
  const { results, result } = graph.data.nodes;
  const found = results.map((tensors) => tensors.some((t) => matches(graph.tensors[t])));
  return (node) => found[result[node]];
}

/** A module's type matches all that ran inside it; its path does so by containing the parent's. */
function byModule(graph: Graph, matches: Matcher): Test {
  const { tree } = graph;
  const typed = new Uint8Array(tree.count);
  const found = new Uint8Array(tree.count);
  const types = graph.data.boxes.types.map(([kind, type]) => kind === "module" && matches(type));
  for (let box = 1; tree.isGroup(box); box++) {
    if (!tree.size(box)) continue;
    typed[box] = Number(types[graph.data.boxes.type[box]]) | typed[tree.group(tree.parent[box])];
    found[box] = typed[box] || Number(matches(tree.path(box)));
  }
  return (node) =>
    graph.isWeight(node) ? matches(graph.module(node)) : found[graph.group[node]] > 0;
}

function bySource(graph: Graph, value: string): Test {
  const matches = matcher(value, (text, word) =>
    /:\d+$/.test(word) ? text.endsWith(word) : text.includes(word),
  );
  const found = graph.data.sources.map(([, , label]) => matches(label));
  return (node) => found[graph.data.nodes.source[node]] ?? false;
}

const STATES: Record<string, (graph: Graph, node: number) => boolean> = {
  nan: (graph, node) => graph.stats(node).some((stats) => stats?.nan),
  inf: (graph, node) => graph.stats(node).some((stats) => stats?.inf),
  cast: (graph, node) => graph.remarks(node).some(([, , text]) => text.startsWith("A cast")),
  transfer: (graph, node) => graph.remarks(node).some(([, , t]) => t.startsWith("A transfer")),
  finding: (graph, node) => graph.findingsAt.has(node),
  added: (graph, node) => graph.marks.get(node)?.status === "added",
  removed: (graph, node) => graph.marks.get(node)?.status === "removed",
  changed: (graph, node) => graph.marks.get(node)?.status === "changed",
};

const FILTERS: Record<string, (graph: Graph, value: string) => Test> = {
  dtype(graph, value) {
    const word = value.toLowerCase().replace(/^torch\./, "");
    const matches = equalTo(Object.hasOwn(DTYPE_WORDS, word) ? DTYPE_WORDS[word] : word);
    const found = graph.data.dtypes.map(({ name, short }) => matches(name) || matches(short));
    return byTensor(graph, (tensor) => found[tensor.dtype]);
  },
  device(graph, value) {
    const matches = matcher(value, (text, word) => text === word || text.startsWith(`${word}:`));
    return byTensor(graph, (tensor) => matches(graph.data.devices[tensor.device].name));
  },
  shape(graph, value) {
    const sizes = value.match(/\d+|\*/g) ?? [];
    return byTensor(
      graph,
      ({ shape }) =>
        shape.length === sizes.length && sizes.every((n, i) => n === "*" || Number(n) === shape[i]),
    );
  },
  grad(graph, value) {
    if (!/^(true|false)$/i.test(value)) throw new Error("Use grad:true or grad:false.");
    return byTensor(graph, (tensor) => String(tensor.grad) === value.toLowerCase());
  },
  op: (graph, value) => byOp(graph, 1, equalTo(value)),
  kind: (graph, value) => byOp(graph, 0, equalTo(value)),
  phase: (graph, value) => byOp(graph, 2, equalTo(value)),
  module: (graph, value) =>
    byModule(
      graph,
      matcher(value, (text, word) => `.${text}.`.includes(`.${word}.`)),
    ),
  source: bySource,
  is(graph, value) {
    if (!Object.hasOwn(STATES, value)) throw new Error(`Use is:${Object.keys(STATES).join(", ")}.`);
    return (node) => STATES[value](graph, node);
  },
};

function anywhere(graph: Graph, value: string): Test {
  const matches = containing(value);
  const [op, module] = [byOp(graph, 1, matches), byModule(graph, matches)];
  return (node) => op(node) || module(node) || matches(graph.name(node));
}

function parse(query: string): Term[] {
  const words = query.match(/-?(?:\w+:)?(?:"[^"]*"|\/.+?\/(?=\s|$)|\S+)/g) ?? [];
  return words.map((text) => {
    const negated = text.length > 1 && text.startsWith("-");
    const rest = text.slice(Number(negated));
    const key = rest.slice(0, Math.max(0, rest.indexOf(":")));
    // A colon after any other word is part of a name.
    return Object.hasOwn(FILTERS, key)
      ? { negated, key, value: rest.slice(key.length + 1), text }
      : { negated, key: "", value: rest, text };
  });
}

/**
 * The nodes that match, in execution order; null for an empty query. Terms must all hold, except
 * that filters with one key are alternatives. A malformed term throws.
 */
export function search(graph: Graph, query: string): number[] | null {
  const clauses = new Map<string | Term, Test[]>();
  for (const term of parse(query)) {
    if (!term.value) continue;
    const test = (term.key ? FILTERS[term.key] : anywhere)(graph, term.value);
    const clause = term.key && !term.negated ? term.key : term;
    clauses.set(clause, [...(clauses.get(clause) ?? []), term.negated ? (n) => !test(n) : test]);
  }
  if (!clauses.size) return null;
  const all = [...clauses.values()];
  const hits = [];
  for (let node = 0; node < graph.count; node++) {
    if (all.every((tests) => tests.some((test) => test(node)))) hits.push(node);
  }
  return hits;
}

export const hasTerm = (query: string, term: string) => parse(query).some((t) => t.text === term);

export function toggleTerm(query: string, term: string): string {
  const others = parse(query).filter(({ text }) => text !== term);
  return [...others.map(({ text }) => text), ...(hasTerm(query, term) ? [] : [term])].join(" ");
}
