// Walks the folders of the data root, or of an upload.

import { get } from "../api/requests.js";
import { actionButton } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { errorBox } from "../ui/errors.js";
import { bytes, count } from "../ui/format.js";
import { hint, icon } from "../ui/widgets.js";

const ENTRIES_AT_A_TIME = 100;

/**
 * `dataset` is an upload's id, or undefined for the data root.
 * `onOpen` is given each folder that is opened, and `onFile` a file that could be a manifest.
 */
export function folderBrowser({ dataset, title, path = "", onOpen, onFile }) {
  const trail = h("nav", { class: "trail", "aria-label": "Folders above" });
  const list = h("div", { class: "entries", role: "group", "aria-label": "Contents", tabindex: 0 });
  let opening = new AbortController();

  async function open(folder) {
    opening.abort();
    const { signal } = (opening = new AbortController());
    onOpen?.(folder);
    const names = folder.split("/").filter(Boolean);
    fill(
      trail,
      [title, ...names].map((name, depth) => {
        const onclick = () => open(names.slice(0, depth).join("/"));
        return h("button", { type: "button", class: "link", onclick }, name);
      }),
    );
    fill(list);
    list.focus();
    await addEntries(folder, 0, signal).catch(
      (error) => signal.aborted || fill(list, errorBox(error)),
    );
  }

  async function addEntries(path, offset, signal) {
    const { items, total } = await get(
      "files",
      { dataset, path, offset, limit: ENTRIES_AT_A_TIME },
      signal,
    );
    const rest = total - offset - items.length;
    const more = actionButton(
      `Show more (${count(rest, "entry", "entries")})`,
      async () => {
        await addEntries(path, offset + items.length, signal);
        more.remove();
      },
      "link entry",
    );
    list.append(...items.map(entry), ...(rest > 0 ? [more] : []));
    if (!total) list.append(hint("This folder is empty."));
  }

  function entry({ name, path, kind, size_bytes }) {
    const act = { folder: open, file: onFile }[kind];
    const content = [
      icon(kind),
      h("span", {}, name),
      size_bytes !== null && hint(bytes(size_bytes)),
    ];
    if (!act) return h("div", { class: "entry muted" }, content);
    return h(
      "button",
      { type: "button", class: `entry ${kind}`, onclick: () => act(path) },
      content,
    );
  }

  open(path);
  return h("div", { class: "browser" }, trail, list);
}
