import { briefStatus, isFinal } from "../runs/stages.js";
import { h } from "../ui/dom.js";
import { ago, number } from "../ui/format.js";
import { pagedList } from "../ui/paging.js";
import { metricScore } from "../ui/scores.js";
import { emptyState, heading, hint, linkButton, table } from "../ui/widgets.js";

export async function evaluationsPage({ query, signal }) {
  const empty = emptyState(
    "No evaluations yet",
    "Score a stored model on labelled images, or predict a whole folder into a file. Open a model, and choose “Score on data”.",
    linkButton("See the models", "#/models", "primary"),
  );
  return [heading("Evaluations"), (await evaluationList({ query, signal, empty })).element];
}

export function evaluationList({ model, ...options }) {
  const draw = (evaluations) =>
    table(
      {
        Data: (run) => [
          h("a", { href: `#/evaluations/${run.id}` }, run.data),
          !model && hint(run.model),
        ],
        Status: briefStatus,
        Score: (run) => run.score !== null && metricScore(run.score, run.metric),
        Images: (run) => run.images !== null && number(run.images),
        Started: (run) => ago(run.created_at),
      },
      evaluations,
    );
  const isLive = (evaluations) => !evaluations.every(isFinal);
  return pagedList({ path: "evaluations", filter: { model }, draw, isLive, ...options });
}
