import type { Reply, Request } from "./problem";
import { solve } from "./solve";

self.onmessage = ({ data }: MessageEvent<Request>) => {
  let reply: Reply;
  try {
    const { solutions, limits } = solve(data);
    reply = { id: data.id, solutions, limits };
  } catch (error) {
    reply = { id: data.id, error: String(error) };
  }
  self.postMessage(reply);
};
