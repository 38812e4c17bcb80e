/** Long work is written as a generator, so that the page can answer the user between its steps. */
export type Steps<T> = Generator<void, T, void>;

const SLICE_MS = 20;

/** Runs the steps to their end, or resolves to null as soon as the result is no longer wanted. */
export async function inSlices<T>(steps: Steps<T>, wanted: () => boolean): Promise<T | null> {
  for (let since = performance.now(); wanted(); ) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() - since < SLICE_MS) continue;
    // A timer would be held back for a second at a time in a tab that is not in front.
    await new Promise((resolve) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = () => resolve(port1.close());
      port2.postMessage(null);
    });
    since = performance.now();
  }
  return null;
}
