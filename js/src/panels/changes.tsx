/** The list of differences in a comparison. */
import { SIGNS } from "../canvas/emphasis";
import type { Graph } from "../data/graph";
import { goTo } from "../state/actions";
import { useStore } from "../state/store";
import { nodeName, Paged, Section } from "./parts";

export function Changes({ graph }: { graph: Graph }) {
  const store = useStore();
  const { summary = "", marks = [] } = graph.data.changes ?? {};
  const found = store.found.value?.set;
  const listed = found ? marks.filter(([node]) => found.has(node)) : marks;
  const parts = {
    Ops: listed.filter(([node]) => graph.kind(node) === "op"),
    Tensors: listed.filter(([node]) => graph.kind(node) !== "op"),
  };
  const row = ([node, status, text]: (typeof marks)[number]) => (
    <button
      key={node}
      type="button"
      class="tg-change"
      aria-current={store.selected.value === node || undefined}
      onClick={() => goTo(store, node, false)}
    >
      <b class={`tg-sign tg-${status}`} role="img" aria-label={status}>
        {SIGNS[status]}
      </b>
      <span>
        {nodeName(graph, node)} <span class="tg-muted">{text}</span>
      </span>
    </button>
  );
  return (
    <>
      <header class="tg-subject">
        <b>{summary}</b>
        {found && <span class="tg-muted">{listed.length} match the search</span>}
      </header>
      {Object.entries(parts).map(
        ([title, items]) =>
          items.length > 0 && (
            <Section key={title} title={title}>
              <Paged items={items} page={60} row={row} />
            </Section>
          ),
      )}
    </>
  );
}
