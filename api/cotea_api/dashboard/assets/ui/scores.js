// Scores and shares, as figures and as bars.

import { h } from "./dom.js";
import { notice } from "./widgets.js";

export const METRICS = {
  accuracy: { name: "Accuracy", perClass: "Recall of each class" },
  miou: { name: "mIoU", perClass: "IoU of each class" },
};

export const score = (value) => `${value.toFixed(1)}%`;

export const metricScore = (value, metric) => noted(score(value), METRICS[metric].name);

const DECISIONS = {
  ship: ["good", "Ship", "Its report found no reason to hold this model back."],
  check: ["warning", "Check", "Label a few target images, and score this model, before you use it."],
  reject: ["bad", "Reject", "Do not use this model. Its job's report says why."],
};

export const isRejected = ({ decision }) => decision === "reject";

/** A badge with a job's or a model's decision. A job has none until it has succeeded. */
export function decisionBadge({ decision }) {
  if (!decision) return null;
  const [tone, name, advice] = DECISIONS[decision];
  return h("span", { class: `badge ${tone}`, title: advice }, name);
}

export function decisionNotice({ decision }) {
  const [tone, name, advice] = DECISIONS[decision];
  return notice(tone, h("p", {}, h("strong", {}, `${name}.`), " ", advice));
}

/** A measured score as [figure, note], or null. It is balanced where the classes are imbalanced. */
export function measuredScore({ scores, balanced, metric }, domain) {
  if (Number.isFinite(balanced?.[domain])) return [score(balanced[domain]), "Balanced accuracy"];
  return Number.isFinite(scores?.[domain]) ? [score(scores[domain]), METRICS[metric].name] : null;
}

/** The estimated target score as [figure, note], or null. */
export function estimatedScore(student) {
  const value = student.estimated_target;
  return value === null || isRejected(student) ? null : [`≈${value.toFixed(0)}%`, "Estimated"];
}

/** A job's or a model's target score: measured if it can be, and otherwise estimated. */
export function targetScore(student) {
  const best = measuredScore(student, "target") ?? estimatedScore(student);
  return best && noted(...best);
}

const noted = (figure, note) => [h("b", {}, figure), " ", h("span", { class: "hint" }, note)];

/** A row of large figures, each given as [name, value, note]. */
export function bigFigures(figures) {
  return h(
    "dl",
    { class: "figures" },
    figures.map(([name, value, note]) =>
      h(
        "div",
        {},
        h("dt", {}, name),
        h("dd", {}, value, note && h("span", { class: "hint" }, note)),
      ),
    ),
  );
}

/** A bar for each of `rows`, which are { label, share, colour }, with shares from 0 to 1. */
export function bars(rows) {
  return h(
    "ul",
    { class: "bars" },
    rows.map(({ label, share, colour }) =>
      h(
        "li",
        {},
        h(
          "span",
          {},
          colour && h("i", { class: "swatch", style: { color: colour } }),
          h("bdi", {}, label),
        ),
        h("span", { class: "muted" }, share > 0 && share < 0.001 ? "<0.1%" : score(100 * share)),
        h("span", { class: "track" }, h("i", { style: { width: `${100 * share}%` } })),
      ),
    ),
  );
}
