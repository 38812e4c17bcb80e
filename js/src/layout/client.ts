import type { Limits, Reply, Request, Solution } from "./problem";
import script from "./worker?text";

/** A layout that has run this long is not worth waiting for once a newer one is wanted. */
const PATIENCE_MS = 250;

type Solved = { solutions: Solution[]; limits: Limits };

/** One explorer's layout worker. */
export class LayoutClient {
  private readonly url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  private worker: Worker | null = null;
  private latest = 0;
  private pending: { since: number; settle: (result: Solved | Error | null) => void } | null = null;

  /** Starts the worker, so that it loads while the page renders and reads the payload. */
  start(): Worker {
    if (this.worker) return this.worker;
    this.worker = new Worker(this.url);
    this.worker.onmessage = ({ data }: MessageEvent<Reply>) => {
      if (data.id === this.latest) this.settle("error" in data ? new Error(data.error) : data);
    };
    this.worker.onerror = () => {
      this.settle(new Error("The layout worker stopped, or this page does not allow workers."));
      this.stop();
    };
    return this.worker;
  }

  /** Resolves to null if a newer request, or `dispose`, overtakes this one. */
  solve(request: Omit<Request, "id">): Promise<Solved | null> {
    const slow = this.pending && performance.now() - this.pending.since > PATIENCE_MS;
    this.settle(null);
    if (slow) this.stop();
    return new Promise((resolve, reject) => {
      const settle = (result: Solved | Error | null) =>
        result instanceof Error ? reject(result) : resolve(result);
      this.pending = { since: performance.now(), settle };
      this.start().postMessage({ ...request, id: ++this.latest });
    });
  }

  dispose(): void {
    this.settle(null);
    this.stop();
    URL.revokeObjectURL(this.url);
  }

  private settle(result: Solved | Error | null): void {
    this.pending?.settle(result);
    this.pending = null;
  }

  private stop(): void {
    this.worker?.terminate();
    this.worker = null;
  }
}
