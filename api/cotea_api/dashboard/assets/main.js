// Shows the page that the address names. Addresses are fragments, since the paths are the API's.

import { evaluationPage } from "./pages/evaluation.js";
import { evaluationsPage } from "./pages/evaluations.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { newJobPage } from "./pages/new-job.js";
import { predictPage } from "./pages/predict.js";
import { uploadsPage } from "./pages/uploads.js";
import { fill, h } from "./ui/dom.js";
import { errorBox } from "./ui/errors.js";
import { refreshTimes } from "./ui/format.js";
import { emptyState, heading, linkButton } from "./ui/widgets.js";

// A page takes { id, query, signal, refresh } and gives its content. The signal fires when it is left.
const PAGES = [
  [/^\/(?:jobs)?$/, jobsPage],
  [/^\/jobs\/new$/, newJobPage],
  [/^\/jobs\/([\w-]+)$/, jobPage],
  [/^\/predict$/, predictPage],
  [/^\/models$/, modelsPage],
  [/^\/models\/(\w[\w.-]*)$/, modelPage],
  [/^\/evaluations$/, evaluationsPage],
  [/^\/evaluations\/([\w-]+)$/, evaluationPage],
  [/^\/uploads$/, uploadsPage],
  [/^/, unknownPage],
];

const main = document.querySelector("main");
let visit = new AbortController();

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, search] = (location.hash.slice(1) || "/").split("?");
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(path));
  markSection(path.split("/")[1] || "jobs");
  main.ariaBusy = "true";
  let content;
  try {
    const query = new URLSearchParams(search);
    content = await page({ id: path.match(pattern)[1], query, signal, refresh: show });
  } catch (error) {
    const again = h("button", { onclick: show }, "Try again");
    content = [heading("This page could not be shown", null, again), errorBox(error)];
  }
  if (signal.aborted) return;
  fill(main, content);
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1").textContent} · cotea`;
  main.focus({ preventScroll: true });
}

function markSection(section) {
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
}

function unknownPage() {
  const home = linkButton("See the jobs", "#/jobs");
  return [heading("Not found"), emptyState("There is no such page", "Check the address.", home)];
}

// A file dropped beside its target would otherwise replace the dashboard.
for (const kind of ["dragover", "drop"]) {
  addEventListener(kind, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
addEventListener("hashchange", () => show().then(() => scrollTo(0, 0)));
setInterval(refreshTimes, 30_000);
show();
