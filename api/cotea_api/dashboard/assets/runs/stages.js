// How far a job or an evaluation has come.

import { h } from "../ui/dom.js";
import { count, duration, percent, timeTaken, words } from "../ui/format.js";
import { hint, progressBar, statusBadge } from "../ui/widgets.js";

export const isFinal = ({ status }) => status !== "queued" && status !== "running";

export function stageList({ stages }) {
  return h(
    "ol",
    { class: "stages", "aria-label": "Stages" },
    stages.map((stage) =>
      h(
        "li",
        { class: stage.status },
        h("strong", {}, words(stage.name)),
        progressBar(words(stage.name), stage.progress),
        hint(
          [stageState(stage), stage.attempts > 1 && count(stage.attempts, "attempt")]
            .filter(Boolean)
            .join(" · "),
        ),
      ),
    ),
  );
}

/** A run's progress in brief, for a row of a list. */
export function briefStatus(run) {
  const running = run.stages.find((stage) => stage.status === "running");
  const state = run.notice
    ? "Waiting for a worker"
    : running && `${words(running.name)} · ${percent(running.progress)}`;
  return [statusBadge(run.status), !isFinal(run) && state && hint(state)];
}

function stageState(stage) {
  const { status, progress, eta_seconds } = stage;
  if (status === "running")
    return percent(progress) + (eta_seconds === null ? "" : ` · ${duration(eta_seconds)} left`);
  if (status === "succeeded") return timeTaken(stage) ? `Done in ${timeTaken(stage)}` : "Done";
  return status === "queued" ? "Waiting" : words(status);
}
