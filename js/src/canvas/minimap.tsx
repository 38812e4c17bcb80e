import { useComputed } from "@preact/signals";
import { useEffect, useRef } from "preact/hooks";
import type { Rect } from "../scene/scene";
import { useStore } from "../state/store";
import type { Look } from "./look";
import { sketch } from "./sketch";

const [WIDTH, HEIGHT, EDGE, SMALLEST] = [150, 110, 5, 34];

/** Shown only while part of the graph is out of view. */
export function Minimap({ look }: { look: Look }) {
  const { camera, drawing } = useStore();
  const needed = useComputed(() => {
    const view = camera.visible.value;
    const { width = 0, height = 0 } = drawing.value?.bounds ?? {};
    const cut = view.x > 8 || view.y > 8;
    return cut || view.x + view.width < width - 8 || view.y + view.height < height - 8;
  });
  return needed.value ? <Chart look={look} /> : null;
}

function Chart({ look }: { look: Look }) {
  const { camera } = useStore();
  const canvas = useRef<HTMLCanvasElement>(null);
  const { bounds } = look.drawing;
  const zoom = Math.min(WIDTH / bounds.width, HEIGHT / bounds.height, 0.2);
  const [width, height] = [bounds.width, bounds.height].map(
    (size) => Math.round(Math.max(size * zoom, SMALLEST)) + 2 * EDGE,
  );
  const [x, y] = [(width - bounds.width * zoom) / 2, (height - bounds.height * zoom) / 2];
  useEffect(() => {
    if (canvas.current) sketch(canvas.current, look, { x, y, zoom }, false);
  }, [look, x, y, zoom]);

  const go = (event: PointerEvent) => {
    event.stopPropagation();
    if (!event.buttons) return;
    const element = event.currentTarget as HTMLElement;
    const box = element.getBoundingClientRect();
    element.setPointerCapture(event.pointerId);
    camera.automatic = false;
    camera.centre((event.clientX - box.left - x) / zoom, (event.clientY - box.top - y) / zoom);
  };
  const onMap = (view: Rect) => ({
    left: `${view.x * zoom + x}px`,
    top: `${view.y * zoom + y}px`,
    width: `${Math.max(3, view.width * zoom)}px`,
    height: `${Math.max(3, view.height * zoom)}px`,
  });
  return (
    <div
      class="tg-minimap"
      role="img"
      aria-label="Minimap"
      style={{ width: `${width}px`, height: `${height}px` }}
      onPointerDown={go}
      onPointerMove={go}
    >
      <canvas ref={canvas} />
      <Window place={onMap} />
    </div>
  );
}

function Window({ place }: { place: (view: Rect) => Record<string, string> }) {
  return <div class="tg-minimap-window" style={place(useStore().camera.visible.value)} />;
}
