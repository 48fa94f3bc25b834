import { briefStatus, isFinal } from "../runs/stages.js";
import { h } from "../ui/dom.js";
import { ago, timeTaken, words } from "../ui/format.js";
import { pagedList } from "../ui/paging.js";
import { decisionBadge, targetScore } from "../ui/scores.js";
import { emptyState, heading, hint, linkButton, table } from "../ui/widgets.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export const jobTitle = (job) => [h("bdi", {}, job.source), " → ", h("bdi", {}, job.target)];

export async function jobsPage({ query, signal }) {
  const status = query.get("status");
  const newJob = () => linkButton("New job", "#/jobs/new", "primary");
  const empty = status
    ? emptyState(`No ${status} jobs`, "Try another filter.")
    : emptyState(
        "Train your first model",
        "Give labelled images of one domain, and unlabelled images of a new one. You get one model for both, and a report of how far to trust it.",
        newJob(),
      );
  const isLive = (jobs) => !jobs.every(isFinal);
  const list = await pagedList({
    path: "jobs",
    filter: { status },
    query,
    signal,
    draw,
    empty,
    isLive,
  });
  return [heading("Jobs", null, newJob()), filters(status), list.element];
}

function filters(current) {
  const link = (status) =>
    h(
      "a",
      {
        href: status ? `#/jobs?status=${status}` : "#/jobs",
        "aria-current": status === current && "true",
      },
      words(status ?? "all"),
    );
  return h("nav", { class: "filters", "aria-label": "Status" }, [null, ...STATUSES].map(link));
}

function draw(jobs) {
  return table(
    {
      Job: (job) => [
        h("a", { href: `#/jobs/${job.id}` }, jobTitle(job)),
        hint([words(job.task), job.preset, job.uda_method].join(" · ")),
      ],
      Status: briefStatus,
      Decision: decisionBadge,
      "On the target": targetScore,
      Submitted: (job) => ago(job.created_at),
      Took: timeTaken,
    },
    jobs,
  );
}
