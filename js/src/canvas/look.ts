import { computed, type ReadonlySignal } from "@preact/signals";
import { NodeSet } from "../data/sets";
import { type Drawing, shapeOf } from "../scene/drawing";
import type { Shape } from "../scene/scene";
import type { Store } from "../state/store";
import { type Emphasis, NO_EMPHASIS, ofFinding, ofHits, ofSelection } from "./emphasis";
import { type Painter, painter } from "./paint";

/** All that decides how a drawing looks, apart from the camera. */
export interface Look {
  drawing: Drawing;
  paint: Painter;
  emphasis: Emphasis;
  selected: Shape | undefined;
  hits: NodeSet | null;
  flagged: NodeSet | null;
  dark: boolean;
}

export function lookOf(store: Store): ReadonlySignal<Look | null> {
  const paint = computed(() => {
    const drawing = store.drawing.value;
    return drawing && painter(drawing, store.colorBy.value, store.dark.value);
  });
  const flagged = computed(() => {
    const [graph, flags] = [store.shown.value, store.flags.value];
    return graph && flags.size ? NodeSet.of(graph, flags.keys()) : null;
  });
  return computed(() => {
    const drawing = store.drawing.value;
    if (!drawing || !paint.value) return null;
    const [item, finding] = [store.selected.value, store.finding.value];
    const hits = store.found.value?.set ?? null;
    let emphasis = NO_EMPHASIS;
    if (finding !== null) emphasis = ofFinding(drawing, finding);
    else if (item !== null) emphasis = ofSelection(drawing, item);
    return {
      drawing,
      paint: paint.value,
      emphasis: hits ? ofHits(hits, emphasis) : emphasis,
      selected: item === null ? undefined : shapeOf(drawing, item),
      hits,
      flagged: flagged.value,
      dark: store.dark.value,
    };
  });
}
