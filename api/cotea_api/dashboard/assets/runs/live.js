// What the pages of a job and of an evaluation share: a live status, and cancel, retry and delete.

import { followEvents } from "../api/events.js";
import { get, send } from "../api/requests.js";
import { actionButton, ask, toast } from "../ui/dialogs.js";
import { fill, h, prose, redrawing } from "../ui/dom.js";
import { errorBox } from "../ui/errors.js";
import { card, notice, statusBadge } from "../ui/widgets.js";
import { logView, lossCurves } from "./history.js";
import { isFinal, stageList } from "./stages.js";

/** Follows a run, whose `noun` is "job" or "evaluation". `onSuccess` gets it once it has succeeded. */
export async function liveRun({ noun, id, signal, deletion, onSuccess }) {
  const path = `${noun}s/${id}`;
  const [losses, log] = [lossCurves(), logView()];
  const [badge, actions] = [h("span", { role: "status" }), h("div", { class: "row" })];
  const [connection, trouble, stages] = [h("div", {}), h("div", { class: "stack" }), card(null)];
  let run;
  let following = new AbortController();
  let succeeded;

  const drawBadge = redrawing(badge, statusBadge);
  const drawActions = redrawing(actions, (status) => [
    !isFinal({ status }) && actionButton(`Cancel ${noun}`, cancel, "danger"),
    ["failed", "cancelled"].includes(status) && actionButton("Retry", retry, "primary"),
    isFinal({ status }) && actionButton("Delete", remove, "danger"),
  ]);
  const drawTrouble = redrawing(trouble, ([error, waiting]) => [
    error && errorBox(error),
    waiting && notice("warning", h("p", {}, prose(waiting.message))),
  ]);

  function show(latest) {
    run = latest;
    drawBadge(run.status);
    drawActions(run.status);
    drawTrouble([run.error, run.notice]);
    fill(stages, stageList(run));
    if (run.status === "succeeded")
      succeeded ??= Promise.resolve(run).then(onSuccess).catch(showFailure);
  }

  const showFailure = (error) => signal.aborted || fill(connection, errorBox(error));
  const position = {};

  function follow() {
    following.abort();
    // A browser opens only six connections to a server, so a hidden tab goes without.
    if (document.hidden) return;
    following = new AbortController();
    followEvents(`${path}/events`, position, {
      signal: AbortSignal.any([signal, following.signal]),
      onEvent: (name, data) => ({ status: show, losses: losses.add, log: log.add })[name]?.(data),
      isDone: () => isFinal(run),
      onConnection: (isUp) =>
        fill(connection, !isUp && notice("warning", "The connection was lost. Trying again…")),
    }).catch(showFailure);
  }

  const cancel = () =>
    ask({
      title: `Cancel this ${noun}?`,
      content: "It stops now. You can retry it later.",
      confirm: "Yes, cancel it",
      dismiss: "Let it run",
      danger: true,
      action: async () => show(await send("POST", `${path}/cancel`)),
    });
  const retry = async () => {
    show(await send("POST", `${path}/retry`));
    follow();
  };
  const remove = () =>
    ask({
      title: `Delete this ${noun}?`,
      content: deletion,
      confirm: `Delete ${noun}`,
      danger: true,
      action: async () => {
        await send("DELETE", path);
        toast(`The ${noun} is deleted.`);
        location.replace(`#/${noun}s`);
      },
    });

  show(await get(path, {}, signal));
  follow();
  document.addEventListener("visibilitychange", follow, { signal });
  return {
    run,
    badge,
    actions,
    trouble: [connection, trouble],
    history: [stages, losses.element, log.element],
  };
}
