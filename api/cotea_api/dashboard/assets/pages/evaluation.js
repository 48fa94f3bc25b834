import { download, get } from "../api/requests.js";
import { liveRun } from "../runs/live.js";
import { actionButton } from "../ui/dialogs.js";
import { fill, h, prose } from "../ui/dom.js";
import { TASKS, ago, number } from "../ui/format.js";
import { METRICS, bars, bigFigures, score } from "../ui/scores.js";
import { card, heading, hint, notice, row, scrolling } from "../ui/widgets.js";

export async function evaluationPage({ id, signal }) {
  const result = h("div", { class: "stack" });
  const onSuccess = async () => {
    const evaluation = await get(`evaluations/${id}`, {}, signal);
    fill(result, summary(evaluation), evaluation.measurement && details(evaluation.measurement));
  };
  const deletion = "Its scores and predictions go for good. The model and the images stay.";
  const { run, badge, actions, trouble, history } = await liveRun({
    noun: "evaluation",
    id,
    signal,
    deletion,
    onSuccess,
  });
  const subtitle = [
    badge,
    " ",
    h("a", { href: `#/models/${run.model}` }, run.model),
    " · ",
    ago(run.created_at),
  ];
  return [heading(`Evaluation on ${run.data}`, subtitle, actions), trouble, result, history];
}

function summary({
  id,
  task,
  metric,
  score: value,
  interval,
  images,
  labelled,
  unreadable,
  warnings,
}) {
  const predictions = (format) => () => download(`evaluations/${id}/predictions`, { format });
  const range = interval && `95% interval: ${interval.map((end) => end.toFixed(1)).join("–")}`;
  return card(
    null,
    bigFigures([
      ...(value === null ? [] : [[METRICS[metric].name, score(value), range]]),
      ["Images", number(images)],
      ["Labelled", number(labelled)],
      ["Unreadable", number(unreadable)],
    ]),
    value === null && hint("No image had a label, so there are predictions and no score."),
    warnings.map((warning) => notice("warning", h("p", {}, prose(warning)))),
    row(
      actionButton("Predictions as CSV", predictions("csv")),
      actionButton("Predictions as JSON Lines", predictions("jsonl")),
      TASKS[task].downloads.map(([title, path]) =>
        actionButton(title, () => download(`evaluations/${id}/${path}`)),
      ),
    ),
  );
}

function details({ metric, per_class, mistakes }) {
  const present = per_class
    .filter((result) => result.score !== null)
    .sort((a, b) => a.score - b.score);
  const confusions = mistakes
    .toSorted((a, b) => b.share - a.share)
    .map(({ truth, predicted, share }) => ({
      label: `${truth} → ${predicted}`,
      share: share / 100,
    }));
  return h(
    "div",
    { class: "pair" },
    card(
      METRICS[metric].perClass,
      hint("The weakest first."),
      scrolling(
        "Classes",
        bars(present.map(({ label, score }) => ({ label, share: score / 100 }))),
      ),
    ),
    card(
      "Common mistakes",
      hint(
        mistakes.length ? "Truth → prediction, as a share of the true class." : "There were none.",
      ),
      mistakes.length > 0 && scrolling("Mistakes", bars(confusions)),
    ),
  );
}
