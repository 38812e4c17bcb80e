/** The HTML export's script: the explorer, with its graph in the page and no kernel. */
import { mount } from "./mount";

const main = document.getElementById("explorer") as HTMLElement;
const text = atob(document.getElementById("payload")?.textContent ?? "");
const bytes = new Uint8Array(text.length);
for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);

main.replaceChildren();
void mount(main, { height: "fill", view: JSON.parse(main.dataset.view ?? "{}") }).show(bytes);
