// A run's loss curves and log, which grow as its events arrive.

import { lossChart } from "../ui/chart.js";
import { fill, h } from "../ui/dom.js";
import { words } from "../ui/format.js";
import { card, scrolling } from "../ui/widgets.js";

export function lossCurves() {
  const points = new Map();
  const charts = h("div", { class: "charts" });
  const element = card("Losses", charts);
  let frame;
  element.hidden = true;
  const add = (point) => {
    if (!points.has(point.stage)) points.set(point.stage, []);
    points.get(point.stage).push(point);
    // A replay brings hundreds of points at once.
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => {
      element.hidden = false;
      fill(
        charts,
        [...points].map(([stage, own]) => lossChart(stage, own)),
      );
    });
  };
  return { element, add };
}

export function logView() {
  const list = h("ol", { class: "log" });
  const add = ({ time, level, stage, message }) =>
    list.append(
      h(
        "li",
        { class: level.toLowerCase() },
        h(
          "time",
          { datetime: time, title: new Date(time).toLocaleString() },
          new Date(time).toLocaleTimeString("en-GB"),
        ),
        h("span", { class: "muted" }, stage && words(stage)),
        h("span", {}, message),
      ),
    );
  return { element: card("Log", scrolling("Log", list)), add };
}
