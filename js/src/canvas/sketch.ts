/** The drawing from afar, on a bitmap: for the minimap, and for a view with too much in it for SVG. */
import { overlaps } from "../scene/drawing";
import type { Rect } from "../scene/scene";
import type { Pose } from "../state/camera";
import { FAMILY } from "../ui/measure";
import { notable } from "./emphasis";
import type { Look } from "./look";

/** With more links in view, they would only grey the picture. */
const MOST_LINKS = 3000;
const MOST_DOTS = 300;

export function sketch(canvas: HTMLCanvasElement, look: Look, pose: Pose, titles: boolean): void {
  const { clientWidth: width, clientHeight: height } = canvas;
  const pen = canvas.getContext("2d");
  if (!pen || !width || !height) return;
  const ratio = devicePixelRatio;
  const pixels = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) {
    [canvas.width, canvas.height] = pixels;
  }
  const style = getComputedStyle(canvas);
  const color = (name: string) => style.getPropertyValue(`--tg-${name}`);
  const { drawing } = look;
  const { x, y, zoom } = pose;
  const view = { x: -x / zoom, y: -y / zoom, width: width / zoom, height: height / zoom };
  const onScreen = (rect: Rect): [number, number, number, number] => [
    rect.x * zoom + x,
    rect.y * zoom + y,
    Math.max(1, rect.width * zoom),
    Math.max(1, rect.height * zoom),
  ];
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);

  const frames = drawing.frames.filter(
    (frame) => frame.parent && frame.height * zoom > 8 && overlaps(frame, view),
  );
  const shades = [color("frame-even"), color("frame-odd")];
  pen.strokeStyle = color("border");
  pen.lineWidth = 1;
  for (const frame of frames) {
    pen.fillStyle = shades[frame.depth % 2];
    pen.fillRect(...onScreen(frame));
    pen.strokeRect(...onScreen(frame));
  }

  const links = drawing.links.filter((link) => !link.far && overlaps(link.bounds, view));
  pen.strokeStyle = color("edge");
  pen.lineWidth = Math.max(0.4, Math.min(1, zoom * 3));
  for (const { points } of links.length <= MOST_LINKS ? links : []) {
    pen.beginPath();
    for (let i = 0; i < points.length; i += 2) {
      pen.lineTo(points[i] * zoom + x, points[i + 1] * zoom + y);
    }
    pen.stroke();
  }

  const cards = drawing.cards.filter((card) => overlaps(card, view));
  let last = "";
  for (const card of cards) {
    const { fill, stroke, figure } = look.paint.coat(card.item);
    // A pale fill disappears at this size, so a dtype or a device takes its full colour.
    const own = figure === undefined ? stroke : fill;
    const tone = look.emphasis.card(card.item);
    if (own !== last) pen.fillStyle = last = own;
    pen.globalAlpha = tone === "dim" || tone === "faint" ? 0.2 : figure === undefined ? 0.7 : 1;
    pen.fillRect(...onScreen(card));
  }
  pen.globalAlpha = 1;

  const { findings } = notable(drawing.graph);
  for (const { kind, set } of findings.filter(({ kind }) => kind !== "info").reverse()) {
    pen.fillStyle = color(kind);
    for (const card of cards.filter(({ item }) => set.countIn(item)).slice(0, MOST_DOTS)) {
      const [left, top, across] = onScreen(card);
      pen.beginPath();
      pen.arc(left + across, top, titles ? 4 : 2.5, 0, 2 * Math.PI);
      pen.fill();
    }
  }
  if (look.selected) {
    const [left, top, across, down] = onScreen(look.selected);
    pen.strokeStyle = color("accent");
    pen.lineWidth = 2;
    pen.strokeRect(left - 2, top - 2, across + 4, down + 4);
  }
  if (!titles) return;

  pen.font = `600 11px ${FAMILY}`;
  pen.fillStyle = color("text");
  pen.strokeStyle = color("canvas");
  pen.lineWidth = 3;
  pen.lineJoin = "round";
  const written: Rect[] = [];
  for (const frame of frames) {
    const [left, top, across, down] = onScreen(frame);
    if (across < 50 || down < 40 || written.length > 150) continue;
    const { name, times } = frame.heading;
    const text = times ? `${name} ×${times}` : name;
    const place = { x: left + 3, y: top - 5, width: pen.measureText(text).width, height: 12 };
    if (place.width > across || written.some((other) => overlaps(place, other))) continue;
    written.push(place);
    pen.strokeText(text, place.x, place.y + 10);
    pen.fillText(text, place.x, place.y + 10);
  }
}
