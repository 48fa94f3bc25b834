// What a dry run found.

import { h, prose } from "../ui/dom.js";
import { problemList } from "../ui/errors.js";
import { count, number, percent } from "../ui/format.js";
import { bigFigures } from "../ui/scores.js";
import { card, folded, hint, notice, scrolling } from "../ui/widgets.js";
import { SETS } from "./job-fields.js";

const MOST_CLASSES = 500;

const titleOf = (split) => SETS[split.replace("_", ".")].title;

export function dryRunCard({ summary, skipped }) {
  const splits = Object.entries(summary.splits);
  if (!splits.length) return null;
  const isHeldOut = (split) => split === "source_test" && summary.source_test_held_out;
  const { warnings } = summary;
  return card(
    "What the job would read",
    bigFigures([
      ["Classes", number(summary.classes.length)],
      ...splits.map(([split, { images }]) => [
        titleOf(split),
        number(images),
        isHeldOut(split) && "held out",
      ]),
    ]),
    warnings.map((warning) => notice("warning", h("p", {}, prose(warning)))),
    skipped.length > 0 &&
      folded(`${count(skipped.length, "unreadable file")} left out`, problemList(skipped)),
    summary.classes.length > 0 &&
      classTable(
        summary,
        splits.filter(([, split]) => split.per_class),
      ),
  );
}

function classTable({ classes, unit }, splits) {
  const columns = splits.map(([, { per_class }]) => {
    const counts = new Map(Object.entries(per_class));
    const total = [...counts.values()].reduce((sum, amount) => sum + amount, 0) || 1;
    const shown = (amount) => (unit === "pixels" ? percent(amount / total, 1) : number(amount));
    return (name) => shown(counts.get(name) ?? 0);
  });
  const more = classes.length - MOST_CLASSES;
  return scrolling(
    "Classes",
    h(
      "table",
      { class: "numbers" },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          [
            unit === "pixels" ? "Share of pixels" : "Class",
            ...splits.map(([split]) => titleOf(split)),
          ].map((title) => h("th", { scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        {},
        classes.slice(0, MOST_CLASSES).map((name) =>
          h(
            "tr",
            {},
            h("th", { scope: "row" }, name),
            columns.map((amountOf) => h("td", {}, amountOf(name))),
          ),
        ),
      ),
    ),
    more > 0 && hint(`And ${count(more, "more class", "more classes")}.`),
  );
}
