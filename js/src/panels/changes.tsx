/** The list of differences in a comparison. */
import { SIGNS } from "../canvas/emphasis";
import type { Graph } from "../data/graph";
import { goTo } from "../state/actions";
import { useStore } from "../state/store";
import { nodeName, Paged } from "./parts";

export function Changes({ graph }: { graph: Graph }) {
  const store = useStore();
  const { summary = "", marks = [] } = graph.data.changes ?? {};
  const found = store.found.value?.set;
  const listed = found ? marks.filter(([node]) => found.has(node)) : marks;
  return (
    <>
      <header class="tg-subject">
        <b>{summary}</b>
        {found && <span class="tg-muted">{listed.length} match the search</span>}
      </header>
      <div class="tg-changes">
        <Paged
          items={listed}
          page={100}
          row={([node, status, text]) => (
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
          )}
        />
      </div>
    </>
  );
}
