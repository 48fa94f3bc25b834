// Takes files from the user. Each comes as { path, file }, with its path in the folder given.

import { whileBusy } from "./dialogs.js";
import { h } from "./dom.js";
import { waiting } from "./widgets.js";

/** A button that picks files. `input` holds the input's attributes, such as `multiple`. */
export function fileButton(label, input, take, kind) {
  const chooser = h("input", { type: "file", hidden: true, ...input });
  chooser.addEventListener("change", () => {
    const files = named(chooser.files);
    chooser.value = "";
    if (files.length) take(files);
  });
  return [
    h("button", { type: "button", class: kind, onclick: () => chooser.click() }, label),
    chooser,
  ];
}

export function acceptDrops(element, take) {
  element.addEventListener("dragover", () => element.classList.add("dropping"));
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", async ({ dataTransfer }) => {
    element.classList.remove("dropping");
    // Entries can only be taken while the event lasts. An image from another page has none.
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    const reading = element.appendChild(waiting("Listing the files…"));
    await whileBusy(element, async () => {
      const files = entries.length ? await filesIn(entries) : named(dataTransfer.files);
      if (files.length) take(files);
    });
    reading.remove();
  });
  return element;
}

export function named(files) {
  return [...files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

async function filesIn(entries) {
  const found = await Promise.all(
    entries.map(async (entry) => {
      if (entry.isDirectory) return filesIn(await childrenOf(entry));
      const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
      return { path: entry.fullPath.slice(1), file };
    }),
  );
  return found.flat();
}

async function childrenOf(folder) {
  const reader = folder.createReader();
  const children = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return children;
    children.push(...batch);
  }
}
