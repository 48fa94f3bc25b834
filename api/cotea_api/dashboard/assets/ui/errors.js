// Shows the API's errors, and the problems that they list.

import { h, prose } from "./dom.js";
import { count } from "./format.js";
import { hint, notice, scrolling } from "./widgets.js";

const MOST_PROBLEMS = 200;

export function errorBox({ message, problems = [] }) {
  const unsaid = problems.filter((problem) => problem.file || !message.includes(problem.message));
  return notice("bad", h("p", {}, prose(message)), unsaid.length > 0 && problemList(unsaid));
}

export function problemList(problems) {
  const more = problems.length - MOST_PROBLEMS;
  const list = h("ul", { class: "problems" }, problems.slice(0, MOST_PROBLEMS).map(problemItem));
  if (problems.length <= 3) return list;
  return scrolling("Problems", list, more > 0 && hint(`And ${count(more, "more problem")}.`));
}

function problemItem({ field, file, line, message }) {
  const place = [field, file && line ? `${file}:${line}` : file].filter(Boolean).join(" · ");
  return h("li", {}, place && h("code", { class: "place" }, place), prose(message));
}
