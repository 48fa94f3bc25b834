// A list that the API gives a page at a time. The page's number is kept in the address.

import { get } from "../api/requests.js";
import { fill, h, redrawing } from "./dom.js";
import { errorBox } from "./errors.js";
import { number } from "./format.js";
import { linkButton } from "./widgets.js";

const PAGE_SIZE = 20;
const POLL_MILLISECONDS = 2500;

/**
 * Resolves, once the first answer is in, to the list's element and a way to refresh it.
 * While `isLive(items)`, it refreshes by itself.
 */
export async function pagedList({ path, filter = {}, query, signal, draw, empty, isLive }) {
  let page = Math.max(1, Number.parseInt(query.get("page")) || 1);
  let timer;
  const [failure, list] = [h("div", {}), h("div", { class: "stack" })];
  const redraw = redrawing(list, ({ items, total }) =>
    total ? [draw(items), pager(page, total, query)] : empty,
  );

  async function load() {
    const offset = (page - 1) * PAGE_SIZE;
    const answer = await get(path, { ...filter, limit: PAGE_SIZE, offset }, signal);
    if (page > 1 && !answer.items.length) {
      page = Math.max(1, Math.ceil(answer.total / PAGE_SIZE));
      return load();
    }
    fill(failure);
    redraw(answer);
    if (isLive?.(answer.items)) refreshSoon();
  }

  function refreshSoon() {
    clearTimeout(timer);
    timer = setTimeout(() => (document.hidden ? refreshSoon() : refresh()), POLL_MILLISECONDS);
  }

  async function refresh() {
    try {
      await load();
    } catch (error) {
      if (signal.aborted) return;
      fill(failure, errorBox(error));
      refreshSoon();
    }
  }

  await load();
  return { element: h("div", { class: "stack" }, failure, list), refresh };
}

function pager(page, total, query) {
  if (total <= PAGE_SIZE) return null;
  const last = Math.min(total, page * PAGE_SIZE);
  const link = (label, to) => {
    const search = new URLSearchParams({ ...Object.fromEntries(query), page: to });
    return linkButton(label, `${location.hash.split("?")[0] || "#/"}?${search}`);
  };
  return h(
    "nav",
    { class: "row end", "aria-label": "Pages of the list" },
    h(
      "span",
      { class: "muted" },
      `${number((page - 1) * PAGE_SIZE + 1)}–${number(last)} of ${number(total)}`,
    ),
    page > 1 && link("Newer", page - 1),
    last < total && link("Older", page + 1),
  );
}
