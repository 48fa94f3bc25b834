// The server's key. It stays in this browser's storage, and travels only in a header.

import { dialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { checkbox, field } from "../ui/fields.js";
import { notice } from "../ui/widgets.js";

const ITEM = "cotea.key";
const REFUSALS = {
  unauthorized: "That is not this server's key.",
  forbidden: "That key is only for predictions. The dashboard needs the main one.",
};

const storedKey = () => sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM);
let asking = null;

export const hasKey = () => Boolean(storedKey());

export const isKeyRefusal = (error) => error.code in REFUSALS;

export function keyHeaders() {
  const key = storedKey();
  // A header holds bytes, and the server compares them with its key in UTF-8.
  return key
    ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` }
    : {};
}

/** Asks the user for the key. All the requests that were refused together wait for one answer. */
export function askForKey(refusal) {
  asking ??= dialog("This server needs its key", (close) => keyForm(refusal, close), {
    required: true,
  }).finally(() => (asking = null));
  return asking;
}

function keyForm(refusal, close) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const onsubmit = (event) => {
    event.preventDefault();
    forget();
    (remember.checked ? localStorage : sessionStorage).setItem(ITEM, key.value.trim());
    forgetButton.hidden = false;
    close();
  };
  return h(
    "form",
    { class: "stack", onsubmit },
    hasKey() && notice("bad", REFUSALS[refusal.code]),
    field("API key", key, "The value of `COTEA_API_KEY` where the server runs."),
    checkbox("Remember it on this device", remember),
    h("div", { class: "row end" }, h("button", { class: "primary" }, "Continue")),
  );
}

function forget() {
  sessionStorage.removeItem(ITEM);
  localStorage.removeItem(ITEM);
}

const forgetButton = document.getElementById("forget-key");
forgetButton.hidden = !hasKey();
forgetButton.addEventListener("click", () => {
  forget();
  location.reload();
});
