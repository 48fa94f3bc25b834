// Sends a large body, and shows how far it has come.

import { upload } from "../api/requests.js";
import { fill, h } from "./dom.js";
import { errorBox } from "./errors.js";
import { bytes } from "./format.js";
import { progressBar } from "./widgets.js";

/** Adds its progress, or its failure, to `place`. Resolves to the answer, or else to undefined. */
export async function transfer(place, { name, path, query, body, afterwards, signal }) {
  const stop = new AbortController();
  const [bar, state] = [
    progressBar(`Uploading ${name}`, 0),
    h("span", { class: "muted" }, "Preparing…"),
  ];
  const cancel = h(
    "button",
    { type: "button", class: "small", onclick: () => stop.abort() },
    "Stop",
  );
  const element = h("div", { class: "transfer" }, h("strong", {}, name), state, cancel, bar);
  const onProgress = (sent) => {
    if (sent < body.size) {
      bar.value = sent / body.size;
      fill(state, `${bytes(sent)} of ${bytes(body.size)}`);
    } else {
      bar.removeAttribute("value");
      fill(state, afterwards);
      cancel.hidden = true;
    }
  };
  const warn = (event) => event.preventDefault();
  place.querySelector(".notice")?.remove();
  place.append(element);
  signal?.addEventListener("abort", () => stop.abort());
  addEventListener("beforeunload", warn);
  try {
    return await upload(path, body, { query, signal: stop.signal, onProgress });
  } catch (error) {
    if (!stop.signal.aborted) place.append(errorBox(error));
  } finally {
    removeEventListener("beforeunload", warn);
    element.remove();
  }
}
