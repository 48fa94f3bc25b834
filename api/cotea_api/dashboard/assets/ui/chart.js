// Loss curves over a stage's progress.

import { h, svg } from "./dom.js";
import { percent, significant, words } from "./format.js";

const [WIDTH, HEIGHT] = [320, 170];
const PLOT = { left: 40, right: WIDTH - 4, top: 8, bottom: HEIGHT - 20 };
const COLOURS = 6;

export function lossChart(stage, points) {
  const terms = [...new Set(points.flatMap((point) => Object.keys(point.losses)))];
  const curves = terms
    .map((term) => [term, points.map((point) => [point.progress, point.losses[term]])])
    .map(([term, curve]) => [term, curve.filter(([, loss]) => Number.isFinite(loss))])
    .filter(([, curve]) => curve.length);
  const ticks = ticksFor(curves.flatMap(([, curve]) => curve.map(([, loss]) => loss)));
  const x = (progress) => PLOT.left + progress * (PLOT.right - PLOT.left);
  const y = (loss) =>
    PLOT.bottom - ((loss - ticks[0]) / (ticks.at(-1) - ticks[0])) * (PLOT.bottom - PLOT.top);
  const colour = (index) => `series${index % COLOURS}`;

  const label = `Losses of the ${words(stage).toLowerCase()}`;
  return h(
    "figure",
    { class: "chart" },
    h("h3", {}, words(stage)),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
      ticks.map((tick) => [
        svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, significant(tick)),
      ]),
      ["start", "middle", "end"].map((anchor, index) =>
        svg("text", { x: x(index / 2), y: HEIGHT - 3, "text-anchor": anchor }, percent(index / 2)),
      ),
      curves.map(([, curve], index) => {
        const places = curve.map(([progress, loss]) => [x(progress), y(loss)]);
        const [cx, cy] = places.at(-1);
        return svg(
          "g",
          { class: colour(index) },
          svg("polyline", { points: places.join(" ") }),
          svg("circle", { cx, cy, r: 2.5 }),
        );
      }),
    ),
    h(
      "figcaption",
      { class: "row" },
      curves.map(([term, curve], index) =>
        h(
          "span",
          {},
          h("i", { class: `swatch ${colour(index)}` }),
          `${term} `,
          h("b", {}, significant(curve.at(-1)[1])),
        ),
      ),
    ),
  );
}

/** Round values that take in zero and every loss. */
function ticksFor(losses) {
  const [low, high] = [Math.min(0, ...losses), Math.max(0, ...losses)];
  const rough = (high - low || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}
