// Scores and shares, as figures and as bars.

import { h } from "./dom.js";

export const metricName = (metric) => (metric === "miou" ? "mIoU" : "Accuracy");

export const score = (value) => `${value.toFixed(1)}%`;

export const estimate = (value) => `≈${value.toFixed(0)}%`;

export const metricScore = (value, metric) => noted(score(value), metricName(metric));

/** Of a job or a model: measured if it can be, and otherwise estimated. */
export function targetScore({ scores, estimated_target, metric }) {
  if (Number.isFinite(scores?.target)) return metricScore(scores.target, metric);
  return estimated_target !== null && noted(estimate(estimated_target), "Estimated");
}

const noted = (figure, note) => [h("b", {}, figure), " ", h("span", { class: "hint" }, note)];

/** `figures` are [name, value, note]. */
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

/** `rows` are { label, share, colour }, with shares from 0 to 1. */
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
