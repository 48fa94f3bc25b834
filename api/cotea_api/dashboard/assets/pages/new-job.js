import { ApiError, everything, get, send } from "../api/requests.js";
import { Draft } from "../form/draft.js";
import { dryRunCard } from "../form/dry-run.js";
import { jobFields, SETS } from "../form/job-fields.js";
import { clearProblemsOf, focusFirstProblem, placeProblems } from "../form/problems.js";
import { apiSchemas } from "../form/schema.js";
import { jobBlock } from "../ui/code.js";
import { actionButton, ask, whileBusy } from "../ui/dialogs.js";
import { fill, h, prose } from "../ui/dom.js";
import { errorBox, problemList } from "../ui/errors.js";
import { count } from "../ui/format.js";
import { card, folded, heading, hint, notice, waiting } from "../ui/widgets.js";

const SAVED_DRAFT = "cotea.job";
let oversizedDraft;

/** Saves the unsent job. One too large for the browser's storage lasts until the page reloads. */
function saveDraft(body) {
  try {
    sessionStorage.setItem(SAVED_DRAFT, JSON.stringify(body));
    oversizedDraft = undefined;
  } catch {
    sessionStorage.removeItem(SAVED_DRAFT);
    oversizedDraft = body;
  }
}

/** Opens the form with a job's settings, or with none. */
export function startJobFrom(body) {
  saveDraft(body);
  if (location.hash === "#/jobs/new") dispatchEvent(new Event("hashchange"));
  else location.hash = "#/jobs/new";
}

export async function newJobPage({ signal }) {
  const [schemas, models] = await Promise.all([apiSchemas(), everything("models", signal)]);
  const methodsFor = async (task) => [task, await get("methods", { task }, signal)];
  const methods = Object.fromEntries(await Promise.all(schemas.job.task.enum.map(methodsFor)));
  const draft = new Draft(oversizedDraft ?? JSON.parse(sessionStorage.getItem(SAVED_DRAFT)) ?? {});
  const [outcome, json] = [h("div", { class: "stack" }), h("div", {})];
  const form = h("div", { class: "stack" }, jobFields(draft, { schemas, methods, models }));
  let checking = new AbortController();
  let submission = randomKey();

  fill(json, jobBlock(draft.body));
  draft.onChange((field) => {
    saveDraft(draft.body);
    submission = randomKey();
    checking.abort();
    clearProblemsOf(form, field);
    fill(outcome);
    fill(json, jobBlock(draft.body));
  });
  signal.addEventListener("abort", () => checking.abort());

  function showProblems(problems, ...more) {
    const unplaced = placeProblems(form, problems);
    const where =
      unplaced.length < problems.length && hint("They are marked above, beside their fields.");
    const title = h(
      "p",
      {},
      h("strong", {}, `${count(problems.length, "problem")} to mend first.`),
    );
    fill(outcome, notice("bad", title, where, unplaced.length > 0 && problemList(unplaced)), more);
    focusFirstProblem(form);
  }

  async function validate() {
    checking = new AbortController();
    fill(outcome, waiting("Reading every image…"));
    const found = await send("POST", "jobs/validate", {
      json: completeBody(draft),
      signal: checking.signal,
    });
    if (!found.ok) return showProblems(found.problems, dryRunCard(found));
    placeProblems(form, []);
    fill(
      outcome,
      notice("good", h("p", {}, h("strong", {}, "Ready to submit."), " No problem was found.")),
      dryRunCard(found),
    );
    return outcome.scrollIntoView({ block: "nearest" });
  }

  async function submit() {
    // With the key, a second try after a lost answer gives the same job.
    const job = await send("POST", "jobs", {
      json: completeBody(draft),
      headers: { "Idempotency-Key": submission },
    });
    saveDraft({});
    location.hash = `#/jobs/${job.id}`;
  }

  const button = (label, action, kind) => {
    const refused = (error) =>
      error.problems?.length ? showProblems(error.problems) : fill(outcome, errorBox(error));
    const element = h(
      "button",
      { class: kind, onclick: () => whileBusy(element, action, refused) },
      label,
    );
    return element;
  };
  const clear = () =>
    ask({
      title: "Start over?",
      content: "This empties the form. Your uploads stay.",
      confirm: "Start over",
      action: () => startJobFrom({}),
    });

  return [
    heading("New job", null, actionButton("Start over", clear)),
    form,
    card(
      null,
      folded(
        "The same job as JSON",
        hint(prose("For `POST /jobs`, or as a file for `cotea submit`.")),
        json,
      ),
    ),
    outcome,
    h(
      "div",
      { class: "row end actions" },
      button("Validate", validate),
      button("Submit", submit, "primary"),
    ),
  ];
}

/** The draft's body. Throws if a set is missing, since the server would name only its domain. */
function completeBody(draft) {
  const missing = Object.keys(SETS).filter((field) => !SETS[field].optional && !draft.get(field));
  const problems = missing.map((field) => ({ field, message: "Choose these images." }));
  if (problems.length)
    throw new ApiError({ code: "invalid_request", message: "A set is missing.", problems });
  return draft.body;
}

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
