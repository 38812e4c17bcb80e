/** One explorer's state, and the step from a change of view to a new drawing. */
import { batch, computed, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { ColorBy, Direction, MenuItem, Options } from "../api";
import { leanFlow, wholeFlow } from "../data/flow";
import type { Graph } from "../data/graph";
import { search } from "../data/search";
import { NodeSet } from "../data/sets";
import type { Item } from "../data/tree";
import { LayoutClient } from "../layout/client";
import { LEGIBLE, type Limits } from "../layout/problem";
import { type Drawing, place } from "../scene/drawing";
import { type Folding, folding } from "../scene/folding";
import { buildScene, type Shape } from "../scene/scene";
import { inSlices } from "../scene/steps";
import { pose } from "../scene/wiring";
import { measure } from "../ui/measure";
import { Camera } from "./camera";

/** Narrower than this, the panel goes under the graph. */
const WIDE = 900;
/** A first view with fewer cards says too little to be worth its fitting. */
const FEWEST_CARDS = 10;

const UNWRAPPED: Limits = [Infinity, Infinity];

export class Store {
  readonly camera = new Camera();
  readonly layout = new LayoutClient();
  /** The graph on screen is `drawing.graph`; this is the one being drawn. */
  graph: Graph | null = null;
  folding: Folding = folding([]);
  /** False while the open boxes are still those that the kernel chose. */
  explored = false;
  /** From the fullest to the plainest. The first that fits the widget is drawn. */
  firstViews: Folding[] = [];
  /** How the camera was last aimed, to do again if the widget changes size before the user moves. */
  aim: ((drawing: Drawing) => void) | null = null;

  readonly drawing = signal<Drawing | null>(null);
  /** The graph that the host last gave is on screen. */
  readonly ready = signal(false);
  readonly busy = signal(false);
  readonly error = signal<string | null>(null);
  readonly notice = signal<string | null>(null);

  readonly selected = signal<Item | null>(null);
  readonly hovered = signal<Shape | null>(null);
  readonly finding = signal<number | null>(null);
  readonly query = signal("");
  readonly flags = signal<ReadonlyMap<number, string>>(new Map());
  readonly menu = signal<{ label: string; items: MenuItem[]; at: { x: number; y: number } } | null>(
    null,
  );

  readonly colorBy = signal<ColorBy>("dtype");
  readonly direction = signal<Direction>("TB");
  readonly hidePlumbing = signal(false);
  readonly wrap = signal(true);
  readonly height = signal(640);
  readonly width = signal(0);
  readonly tab = signal<string | null>(null);
  readonly fullScreen = signal(false);
  readonly pageIsDark = signal(false);
  readonly theme = signal<"light" | "dark" | null>(null);

  readonly wide = computed(() => this.width.value >= WIDE);
  readonly dark = computed(() =>
    this.theme.value ? this.theme.value === "dark" : this.pageIsDark.value,
  );
  readonly shown = computed(() => this.drawing.value?.graph ?? null);

  /** Null while nothing is searched for. */
  readonly found = computed(() => {
    const graph = this.shown.value;
    try {
      const hits = graph && search(graph, this.query.value);
      return hits && { hits, set: NodeSet.of(graph, hits), error: null };
    } catch (error) {
      return { hits: [] as number[], set: null, error: (error as Error).message };
    }
  });

  /** How long a column may be. It is chosen with the camera, so that opening a module keeps it. */
  limits = UNWRAPPED;
  private turn = 0;
  private waiting: (() => void)[] = [];
  private owed: { rewrap: boolean; steps: ((drawing: Drawing) => void)[] } = {
    rewrap: false,
    steps: [],
  };

  constructor(readonly options: Options) {
    const view = options.view ?? {};
    if (typeof options.height === "number") this.height.value = options.height;
    this.colorBy.value = options.colorBy ?? view.color_by ?? "dtype";
    this.direction.value = options.direction ?? view.direction ?? "TB";
    this.hidePlumbing.value = options.hidePlumbing ?? view.hide_plumbing ?? false;
    this.wrap.value = view.wrap ?? true;
    this.theme.value = view.theme ?? null;
    this.tab.value = options.place?.tab ?? null;
    this.query.value = options.place?.query ?? "";
  }

  /**
   * Lays the graph out as it is now folded, and then runs `after` as the new drawing appears.
   * When a newer call overtakes this one, it takes over `after`, and both resolve together.
   */
  redraw(after?: (drawing: Drawing) => void, rewrap = false): Promise<void> {
    if (after) this.owed.steps.push(after);
    this.owed.rewrap ||= rewrap;
    const done = new Promise<void>((resolve) => this.waiting.push(resolve));
    const turn = ++this.turn;
    this.busy.value = true;
    this.draw(turn)
      .catch((error) => {
        if (turn === this.turn)
          this.error.value = `The graph could not be laid out. ${error.message}`;
      })
      .then(() => turn === this.turn && this.finish());
    return done;
  }

  /** Null when the result is no longer wanted. */
  private async solve(graph: Graph, state: Folding, wanted: () => boolean) {
    const direction = this.direction.peek();
    const flow = (this.hidePlumbing.peek() ? leanFlow : wholeFlow)(graph);
    const scene = await inSlices(buildScene(graph, flow, state, measure), wanted);
    const problems = scene && (await inSlices(pose(scene, direction, measure), wanted));
    if (!problems || !wanted()) return null;

    const { width, height } = this.camera.room();
    const room = direction === "TB" ? { width, height } : { width: height, height: width };
    const kept = { limits: this.wrap.peek() ? this.limits : UNWRAPPED };
    const wrap = this.wrap.peek() && this.owed.rewrap ? room : kept;
    const solved = await this.layout.solve({ problems, wrap });
    const whole = solved?.solutions.at(-1);
    if (!solved || !whole) return null;
    const fits = Math.min(room.width / whole.width, room.height / whole.height) >= LEGIBLE;
    return { ...solved, state, scene, problems, direction, fits };
  }

  private async draw(turn: number): Promise<void> {
    const { graph } = this;
    if (!graph) return;
    const wanted = () => turn === this.turn;
    const choosing = this.owed.rewrap && !this.explored && this.firstViews.length > 0;
    const [fullest, ...plainer] = choosing ? this.firstViews : [this.folding];
    let solved = await this.solve(graph, fullest, wanted);
    for (const state of plainer) {
      if (!solved || solved.fits) break;
      const tried = await this.solve(graph, state, wanted);
      if (!tried || tried.scene.cards.length < FEWEST_CARDS) break;
      if (tried.fits) solved = tried;
    }
    if (!solved) return;
    const { scene, problems, direction } = solved;
    const placing = place(scene, problems, solved.solutions, direction, measure);
    const drawing = await inSlices(placing, wanted);
    if (!drawing || !wanted()) return;

    this.limits = solved.limits;
    this.folding = solved.state;
    this.camera.bounds = drawing.bounds;
    batch(() => {
      this.drawing.value = drawing;
      this.hovered.value = this.error.value = null;
      for (const step of this.owed.steps.splice(0)) step(drawing);
    });
  }

  private finish(): void {
    this.owed = { rewrap: false, steps: [] };
    this.busy.value = false;
    for (const resolve of this.waiting.splice(0)) resolve();
  }

  dispose(): void {
    this.turn++;
    this.layout.dispose();
    this.finish();
    this.graph = this.aim = null;
    this.drawing.value = this.hovered.value = null;
  }
}

export const StoreContext = createContext<Store>(null as unknown as Store);
export const useStore = () => useContext(StoreContext);
