import { download, get } from "../api/requests.js";
import { liveRun } from "../runs/live.js";
import { reportFrame } from "../runs/report.js";
import { askForSample } from "../runs/sample.js";
import { jobBlock } from "../ui/code.js";
import { actionButton } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { errorBox } from "../ui/errors.js";
import { choices } from "../ui/fields.js";
import { ago, words } from "../ui/format.js";
import { decisionBadge, isRejected } from "../ui/scores.js";
import { card, heading, linkButton, row, waiting } from "../ui/widgets.js";
import { jobTitle } from "./jobs.js";
import { startJobFrom } from "./new-job.js";

export async function jobPage({ id, signal }) {
  const switcher = h("div", { class: "row apart" });
  const views = {
    Report: h("div", { class: "stack" }, waiting("Loading the report…")),
    Progress: h("div", { class: "stack" }),
    Settings: card(null, waiting("Loading the settings…")),
  };
  const decision = h("span", {});
  let settings;

  /** Loads the job's settings when they are first asked for, since they can list millions of images. */
  async function loadSettings() {
    const body = withoutBlanks(await get(`jobs/${id}/spec`, {}, signal));
    const actions = row(
      actionButton("New job from these settings", () => startJobFrom(body)),
      actionButton("Download the settings", () => download(`jobs/${id}/spec`, {}, `${id}.json`)),
    );
    fill(views.Settings, actions, jobBlock(body));
  }

  function show(shown) {
    Object.entries(views).forEach(([name, view]) => (view.hidden = name !== shown));
    if (shown !== "Settings") return;
    settings ??= loadSettings().catch((error) => {
      settings = undefined;
      fill(views.Settings, errorBox(error));
    });
  }

  function offerViews(names, ...beside) {
    fill(
      switcher,
      choices(
        "View",
        "segments",
        names.map((name) => [name, name]),
        names[0],
        show,
      ),
      row(beside),
    );
    show(names[0]);
  }

  async function onSuccess(job) {
    fill(decision, decisionBadge(job));
    offerViews(Object.keys(views), nextSteps(job));
    const downloads = row(
      actionButton("Download as HTML", () =>
        download(`jobs/${id}/report.html`, {}, `${id}-report.html`),
      ),
      actionButton("Download as JSON", () =>
        download(`jobs/${id}/report`, {}, `${id}-report.json`),
      ),
    );
    fill(views.Report, await reportFrame(id, signal), downloads);
  }

  offerViews(["Progress", "Settings"]);
  const deletion = "Its report, log and files go for good. Its model stays.";
  const { run, badge, actions, trouble, history } = await liveRun({
    noun: "job",
    id,
    signal,
    deletion,
    onSuccess,
  });
  fill(views.Progress, history);
  const about = [words(run.task), run.preset, `${run.uda_method} + ${run.student_method}`].join(
    " · ",
  );
  const origin = [` ${about} · `, ago(run.created_at), " · ", h("code", {}, id)];
  const subtitle = [badge, decision, origin];
  return [heading(jobTitle(run), subtitle, actions), trouble, switcher, Object.values(views)];
}

function nextSteps(job) {
  return [
    actionButton("Label a sample", () => askForSample(job)),
    job.model && linkButton("Model", `#/models/${job.model}`),
    job.model &&
      linkButton("Try it", `#/predict?model=${job.model}`, isRejected(job) ? "" : "primary"),
  ];
}

/** A job without the nulls and empty objects that mean "not set". A colour's null is kept. */
function withoutBlanks(value, name) {
  if (value === null || typeof value !== "object" || Array.isArray(value))
    return value ?? undefined;
  const kept = Object.entries(value)
    .map(([key, inner]) => [key, name === "colour_map" ? inner : withoutBlanks(inner, key)])
    .filter(([, inner]) => inner !== undefined);
  return kept.length ? Object.fromEntries(kept) : undefined;
}
