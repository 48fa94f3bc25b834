// Dialogs and passing messages.

import { fill, h, uniqueId } from "./dom.js";
import { errorBox } from "./errors.js";
import { checkbox } from "./fields.js";
import { icon } from "./widgets.js";

const TOAST_MILLISECONDS = 6000;

/** Opens a modal dialog around `build(close)`. Resolves to what `close` is given, or undefined. */
export function dialog(title, build, { wide = false, required = false } = {}) {
  return new Promise((resolve) => {
    const id = uniqueId();
    const element = h("dialog", {
      class: wide && "wide",
      closedby: required && "none",
      "aria-labelledby": id,
    });
    const close = (result) => {
      resolve(result);
      element.close();
    };
    const open = new AbortController();
    element.addEventListener("close", () => {
      resolve();
      open.abort();
      element.remove();
    });
    if (!required) addEventListener("hashchange", () => close(), { signal: open.signal });
    const cross = { class: "quiet close", "aria-label": "Close", onclick: () => close() };
    fill(
      element,
      h("div", { class: "stack" }, h("h2", { id }, title), build(close, open.signal)),
      !required && h("button", cross, icon("close")),
    );
    document.body.append(element);
    element.showModal();
  });
}

/**
 * A dialog that runs `action` once it is confirmed, and shows a refusal in place.
 * Resolves to true if the action was done.
 */
export function ask({ title, content, confirm, danger = false, dismiss = "Cancel", action }) {
  return dialog(title, (close) => {
    const failure = h("div", {});
    const submit = h("button", { class: danger ? "danger solid" : "primary" }, confirm);
    const onsubmit = async (event) => {
      event.preventDefault();
      fill(failure);
      await whileBusy(
        submit,
        async () => {
          await action();
          close(true);
        },
        (error) => fill(failure, errorBox(error)),
      );
    };
    const cancel = h("button", { type: "button", onclick: () => close() }, dismiss);
    return h(
      "form",
      { class: "stack", onsubmit },
      typeof content === "string" ? h("p", {}, content) : content,
      failure,
      h("div", { class: "row end" }, cancel, submit),
    );
  });
}

/** A checkbox for the content of `ask`, which cannot be confirmed until it is ticked. */
export const consent = (label) => checkbox(label, h("input", { type: "checkbox", required: true }));

/** Runs `action` unless the element's last one is still running. It keeps the focus. */
export async function whileBusy(element, action, onError = showError) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") onError(error);
  } finally {
    element.ariaBusy = null;
  }
}

export function actionButton(label, action, kind) {
  const onclick = () => whileBusy(button, action);
  const button = h("button", { type: "button", class: kind, onclick }, label);
  return button;
}

export function toast(text) {
  const element = h("p", { class: "toast" }, text);
  fill(document.getElementById("toasts"), element);
  setTimeout(() => element.remove(), TOAST_MILLISECONDS);
}

function showError(error) {
  dialog("That did not work", () => errorBox(error));
}
