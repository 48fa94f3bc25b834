// Puts each problem beside the field that it is about.

import { h } from "../ui/dom.js";
import { problemList } from "../ui/errors.js";

/** Marks `element` as the place for the problems of `field`, and of the fields within it. */
export function placeFor(field, element) {
  element.dataset.field = field;
  return element;
}

/** Gives the problems that belong to no field of `form`. */
export function placeProblems(form, problems) {
  const places = [...form.querySelectorAll("[data-field]")];
  places.forEach(clear);
  places.sort((a, b) => b.dataset.field.length - a.dataset.field.length);
  const byPlace = Map.groupBy(problems, ({ field }) =>
    places.find((place) => isWithin(field, place.dataset.field)),
  );
  for (const [place, own] of byPlace) {
    if (place) show(place, own);
  }
  return byPlace.get(undefined) ?? [];
}

export function clearProblemsOf(form, field) {
  for (const place of form.querySelectorAll(".faulty")) {
    if (isWithin(field, place.dataset.field)) clear(place);
  }
}

export function focusFirstProblem(form) {
  const place = form.querySelector(".faulty");
  place?.querySelector("input, select, textarea, button").focus({ preventScroll: true });
  place?.scrollIntoView({ block: "center" });
}

const isWithin = (field, outer) => `${field}.`.startsWith(`${outer}.`);

function show(place, problems) {
  const unnamed = problems.map((problem) =>
    problem.field === place.dataset.field ? { ...problem, field: null } : problem,
  );
  place.classList.add("faulty");
  place.append(h("div", { class: "fault", role: "alert" }, problemList(unnamed)));
  for (let fold = place.closest("details"); fold; fold = fold.parentElement.closest("details"))
    fold.open = true;
}

function clear(place) {
  place.classList.remove("faulty");
  place.querySelector(":scope > .fault")?.remove();
}
