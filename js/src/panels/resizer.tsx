import { useRef } from "preact/hooks";
import { useStore } from "../state/store";

const [SHORTEST, TALLEST, STEP] = [240, 2400, 40];

/** The widget's lower edge, which sets its height. */
export function Resizer() {
  const { height } = useStore();
  const grip = useRef<number | null>(null);
  const set = (value: number) => {
    height.value = Math.round(Math.max(SHORTEST, Math.min(value, TALLEST)));
  };
  return (
    // biome-ignore lint/a11y/useSemanticElements: an hr cannot be dragged
    <div
      class="tg-resizer"
      role="separator"
      aria-label="Height"
      aria-orientation="horizontal"
      aria-valuenow={height.value}
      aria-valuemin={SHORTEST}
      aria-valuemax={TALLEST}
      tabIndex={0}
      onPointerDown={(event) => {
        grip.current = height.value - event.clientY;
        event.currentTarget.setPointerCapture(event.pointerId);
      }}
      onPointerMove={(event) => grip.current !== null && set(grip.current + event.clientY)}
      onLostPointerCapture={() => {
        grip.current = null;
      }}
      onKeyDown={(event) => {
        const step = { ArrowDown: STEP, ArrowUp: -STEP }[event.key];
        if (!step) return;
        event.preventDefault();
        set(height.value + step);
      }}
    />
  );
}
