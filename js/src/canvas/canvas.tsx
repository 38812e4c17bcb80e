/** The area in which the graph is drawn. */
import { useComputed } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { reframe } from "../state/actions";
import { useStore } from "../state/store";
import { Detail } from "./detail";
import { onCanvasKey } from "./keys";
import type { Look } from "./look";
import { Minimap } from "./minimap";
import { listenToPointer } from "./pointer";
import { sketch } from "./sketch";

/** Zoomed out further than this, no text on a card can be read. */
const SKETCH_ZOOM = 0.34;

export function Canvas({ look }: { look: Look | null }) {
  const store = useStore();
  const { camera } = store;
  const element = useRef<HTMLDivElement>(null);
  const distant = useComputed(() => camera.pose.value.zoom < SKETCH_ZOOM);

  useLayoutEffect(() => {
    const canvas = element.current as HTMLDivElement;
    const listening = new AbortController();
    listenToPointer(store, canvas, listening.signal);
    const resized = () => {
      const { clientWidth: width, clientHeight: height } = canvas;
      const before = camera.size.peek();
      // A notebook hides the cells that are scrolled out of view.
      if (!width || (width === before.width && height === before.height)) return;
      camera.size.value = { width, height };
      if (camera.automatic && store.aim) void reframe(store, store.aim);
    };
    const observer = new ResizeObserver(resized);
    observer.observe(canvas);
    resized();
    return () => {
      listening.abort();
      observer.disconnect();
    };
  }, [store, camera]);

  const title = useComputed(() => {
    const [graph, shape] = [store.shown.value, store.hovered.value];
    return graph && shape && !("children" in shape) ? graph.describe(shape.item) : undefined;
  });
  const announced = useComputed(() => {
    const [graph, item] = [store.shown.value, store.selected.value];
    if (!graph || item === null) return "";
    const results = item >= 0 ? graph.outputs(item).map(({ text }) => text) : [];
    return `Selected ${[graph.describe(item), ...results].join(", ")}`;
  });

  return (
    <div class="tg-viewport">
      <div
        class="tg-canvas"
        ref={element}
        role="application"
        aria-label="Graph"
        aria-description="Arrow keys step through the ops. Press question mark for more keys."
        // biome-ignore lint/a11y/noNoninteractiveTabindex: an application takes the keyboard
        tabIndex={0}
        title={title}
        onKeyDown={(event) => onCanvasKey(store, event)}
      >
        {look && (distant.value ? <Distant look={look} /> : <Detail look={look} />)}
      </div>
      {look && <Minimap look={look} />}
      <Messages />
      <div class="tg-unseen" aria-live="polite">
        {announced}
      </div>
    </div>
  );
}

function Distant({ look }: { look: Look }) {
  const { camera } = useStore();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [pose, size] = [camera.pose.value, camera.size.value];
  useLayoutEffect(() => {
    if (canvas.current && size.width) sketch(canvas.current, look, pose, true);
  }, [look, pose, size]);
  return <canvas class="tg-distant" ref={canvas} />;
}

function Messages() {
  const { error, busy, notice, drawing } = useStore();
  if (error.value) {
    return (
      <div class="tg-message tg-error" role="alert">
        {error.value}
      </div>
    );
  }
  if (busy.value || !drawing.value) return <div class="tg-message tg-busy">Laying out…</div>;
  if (!drawing.value.cards.length) return <div class="tg-message">No torch op ran.</div>;
  if (!notice.value) return null;
  const dismiss = () => {
    notice.value = null;
  };
  return (
    <button type="button" class="tg-message" title="Dismiss" onClick={dismiss}>
      {notice.value}
    </button>
  );
}
