import { useEffect, useState } from "preact/hooks";
import { Icon } from "./icon";

/** Puts text on the clipboard, and says whether it got there. */
export async function copyText(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page served over plain HTTP, or in a frame, has no clipboard API.
    const focused = document.activeElement as HTMLElement | null;
    const area = document.createElement("textarea");
    area.value = text;
    area.style.cssText = "position:fixed;opacity:0";
    (document.fullscreenElement ?? document.body).append(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    focused?.focus({ preventScroll: true });
    return copied;
  }
}

interface Props {
  text: string | (() => string | Promise<string>);
  label?: string;
}

export function CopyButton({ text, label = "Copy" }: Props) {
  const [outcome, setOutcome] = useState<string | null>(null);
  useEffect(() => {
    if (!outcome) return;
    const timer = setTimeout(() => setOutcome(null), 1500);
    return () => clearTimeout(timer);
  }, [outcome]);
  const copy = async () => {
    const copied = await copyText(typeof text === "string" ? text : await text());
    setOutcome(copied ? "Copied" : "Could not copy");
  };
  return (
    <button type="button" class="tg-button" onClick={copy}>
      <Icon name={outcome === "Copied" ? "check" : "copy"} />
      <span aria-live="polite">{outcome ?? label}</span>
    </button>
  );
}
