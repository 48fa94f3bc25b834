// Shows the API's errors, and the problems that they list.

import { h, prose } from "./dom.js";
import { count } from "./format.js";
import { hint, notice, scrolling } from "./widgets.js";

const MOST_PROBLEMS = 200;

export function errorBox({ message, problems = [] }) {
  if (!problems.length) return notice("bad", h("p", {}, prose(message)));
  // A message quotes its first problems, which the list shows better.
  const [headline] = message.split("\n");
  const isQuote = headline.includes(problems[0].message);
  return notice("bad", !isQuote && h("strong", {}, prose(headline)), problemList(problems));
}

export function problemList(problems) {
  const more = problems.length - MOST_PROBLEMS;
  const list = h("ul", { class: "problems" }, problems.slice(0, MOST_PROBLEMS).map(problemItem));
  if (problems.length <= 3) return list;
  return scrolling("Problems", list, more > 0 && hint(`And ${count(more, "more problem")}.`));
}

function problemItem({ field, file, line, message }) {
  const where = file && line ? `${file}, line ${line}` : file;
  const place = [field, where].filter(Boolean).join(" · ");
  const cause = message.startsWith(`${where}: `) ? message.slice(`${where}: `.length) : message;
  return h("li", {}, place && h("code", { class: "place" }, place), prose(cause));
}
