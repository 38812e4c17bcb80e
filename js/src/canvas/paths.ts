/** SVG paths for links. */
import type { Direction } from "../api";
import type { Link } from "../scene/scene";

const RADIUS = 7;
const ARROW = 5.5;

const n = (value: number) => Math.round(value * 10) / 10;

/** A link that was left out of the layout takes the direct way. */
export function pointsOf(link: Link, direction: Direction): number[] {
  if (!link.far) return link.points;
  const { from, to } = link;
  if (direction === "LR") {
    return [from.x + from.width, from.y + from.height - 7, to.x, to.y + to.height - 7];
  }
  return [from.x + 18, from.y + from.height, to.x + 18, to.y];
}

/**
 * Right angles get round corners, and a step sideways becomes an S. The line comes in pieces, so
 * that a piece which several links share can be drawn once.
 */
export function strokes(link: Link, direction: Direction): string[] {
  const points = pointsOf(link, direction);
  const vertical = direction === "TB";
  if (link.far) {
    const [x0, y0, x1, y1] = points;
    const bow = Math.min(160, 30 + Math.hypot(x1 - x0, y1 - y0) / 6);
    const [dx, dy] = vertical ? [-bow, 30] : [30, bow];
    const second = vertical ? `${n(x1 + dx)} ${n(y1 - dy)}` : `${n(x1 - dx)} ${n(y1 + dy)}`;
    return [`M${n(x0)} ${n(y0)}C${n(x0 + dx)} ${n(y0 + dy)} ${second} ${n(x1)} ${n(y1)}`];
  }
  const pieces = [];
  let pen = `${n(points[0])} ${n(points[1])}`;
  for (let i = 2; i < points.length; i += 2) {
    const [x0, y0, x, y, x2 = x, y2 = y] = points.slice(i - 2, i + 4);
    const [dx, dy, dx2, dy2] = [n(x - x0), n(y - y0), n(x2 - x), n(y2 - y)];
    let [way, end] = ["L", `${n(x)} ${n(y)}`];
    if (dx && dy) {
      const [mx, my] = [n((x0 + x) / 2), n((y0 + y) / 2)];
      way = vertical ? `C${n(x0)} ${my} ${n(x)} ${my} ` : `C${mx} ${n(y0)} ${mx} ${n(y)} `;
    } else if ((dx && !dx2 && dy2) || (dy && !dy2 && dx2)) {
      const r = Math.min(RADIUS, Math.abs(dx + dy) / 2, Math.abs(dx2 + dy2) / 2);
      way = `L${n(x - Math.sign(dx) * r)} ${n(y - Math.sign(dy) * r)}Q${end} `;
      end = `${n(x + Math.sign(dx2) * r)} ${n(y + Math.sign(dy2) * r)}`;
    }
    pieces.push(`M${pen}${way}${end}`);
    pen = end;
  }
  return pieces;
}

export function arrowPath(link: Link, direction: Direction): string {
  const [x, y] = pointsOf(link, direction).slice(-2).map(n);
  return direction === "TB" ? `M${x} ${y}l-3 ${-ARROW}h6z` : `M${x} ${y}l${-ARROW} -3v6z`;
}
