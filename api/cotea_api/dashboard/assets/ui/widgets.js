// The pieces that pages are made of.

import { h, svg } from "./dom.js";
import { words } from "./format.js";

const ICONS = {
  folder: "M3 7a2 2 0 0 1 2-2h4l2 2h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2z",
  file: "M7 3h7l5 5v11a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zM14 3v5h5",
  server: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v2a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-2",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  close: "M6 6l12 12M18 6L6 18",
};

export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

export function heading(title, subtitle, ...actions) {
  return h(
    "header",
    { class: "heading" },
    h("h1", {}, title),
    row(actions),
    subtitle && h("p", { class: "muted" }, subtitle),
  );
}

export function card(title, ...content) {
  return h("section", { class: "card stack" }, title && h("h2", {}, title), content);
}

export const row = (...content) => h("div", { class: "row" }, content);

export const hint = (...content) => h("p", { class: "hint" }, content);

export const linkButton = (label, href, kind = "") =>
  h("a", { class: `button ${kind}`, href }, label);

export const statusBadge = (status) => h("span", { class: `badge ${status}` }, words(status));

export const chips = (names, kind = "") =>
  h(
    "span",
    { class: "chips" },
    names.map((name) => h("span", { class: `chip ${kind}` }, name)),
  );

export const progressBar = (label, value) => h("progress", { "aria-label": label, max: 1, value });

export const waiting = (text) => h("p", { class: "waiting", role: "status" }, text);

/** A box with a message, whose `kind` is good, warning or bad. */
export function notice(kind, ...content) {
  return h("div", { class: `notice ${kind}`, role: kind === "bad" ? "alert" : "status" }, content);
}

export function emptyState(title, text, ...actions) {
  return h(
    "div",
    { class: "card empty" },
    h("h2", {}, title),
    h("p", { class: "muted" }, text),
    row(actions),
  );
}

export function folded(title, ...content) {
  return h("details", {}, h("summary", {}, title), h("div", { class: "stack" }, content));
}

/** A list of names and values, which leaves out the names that have no value. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** A table. `columns` maps each title to a function of a row. On a phone, rows become blocks. */
export function table(columns, rows) {
  const cells = Object.entries(columns);
  return h(
    "table",
    { class: "list" },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        cells.map(([title]) => h("th", { scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((item) =>
        h(
          "tr",
          {},
          cells.map(([title, cell]) => h("td", { "data-title": title }, cell(item))),
        ),
      ),
    ),
  );
}

/** A box that scrolls, and so must be reachable by keyboard. */
export function scrolling(label, ...content) {
  return h("div", { class: "scrolling", role: "group", "aria-label": label, tabindex: 0 }, content);
}
