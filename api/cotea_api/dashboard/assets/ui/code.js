// Text to take elsewhere.

import { actionButton, toast } from "./dialogs.js";
import { h } from "./dom.js";

export function codeBlock(text) {
  const code = h("code", {}, text);
  const copy = async () => {
    getSelection().selectAllChildren(code);
    // The Clipboard API is missing over plain HTTP, as on most private networks.
    toast(document.execCommand("copy") ? "Copied." : "Selected. Copy it with your keyboard.");
  };
  return h("div", { class: "code" }, actionButton("Copy", copy, "small"), h("pre", {}, code));
}

export const jsonBlock = (value) => codeBlock(JSON.stringify(value, null, 2));

const MOST_ITEMS = 100;

/** Shows a value as JSON, cut short, since a job can list millions of images. */
export function jobBlock(body) {
  const abridged = (key, value) =>
    key === "items" && value?.length > MOST_ITEMS
      ? [...value.slice(0, MOST_ITEMS), `… and ${value.length - MOST_ITEMS} more`]
      : value;
  return codeBlock(JSON.stringify(body, abridged, 2));
}
