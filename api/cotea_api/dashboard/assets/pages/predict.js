import { everything, send } from "../api/requests.js";
import { modelLabel } from "../models/labels.js";
import { labelResult, maskResult, picture } from "../models/prediction.js";
import { fill, h } from "../ui/dom.js";
import { errorBox } from "../ui/errors.js";
import { field, select } from "../ui/fields.js";
import { acceptDrops, fileButton, named } from "../ui/files.js";
import { heading, hint, icon, notice, waiting } from "../ui/widgets.js";
import { noModels } from "./models.js";

const MOST_IMAGES = 60;

export async function predictPage({ query, signal }) {
  const models = await everything("models", signal);
  if (!models.length) return [heading("Predict"), noModels()];
  const find = (name) => models.find(({ id, aliases }) => id === name || aliases.includes(name));
  let model = query.has("model") ? find(query.get("model")) : (find("default") ?? models[0]);
  if (!model) throw new Error("That model is no longer on this server.");
  const [note, results] = [h("div", {}), h("div", { class: "results" })];
  let cards = [];
  let queue = Promise.resolve();

  // One at a time, so that a dropped folder does not crowd out the server's other callers.
  function enqueue(card) {
    card.wait();
    queue = queue.then(() => card.element.isConnected && card.predict(model, signal));
  }

  function take(files) {
    const visible = files.filter(({ file }) => !file.name.startsWith("."));
    const added = visible.slice(0, MOST_IMAGES).map(resultCard);
    const tooMany = `Only the first ${MOST_IMAGES} are shown. For more, use “Score on data” on the model's page.`;
    fill(note, visible.length > MOST_IMAGES && notice("warning", tooMany));
    cards = [...added, ...cards];
    cards.splice(MOST_IMAGES).forEach((card) => card.release());
    fill(
      results,
      cards.map((card) => card.element),
    );
    added.forEach(enqueue);
  }

  function change(id) {
    model = find(id);
    history.replaceState(null, "", `#/predict?model=${id}`);
    cards.forEach(enqueue);
  }

  addEventListener("paste", (event) => take(named(event.clipboardData.files)), { signal });
  signal.addEventListener("abort", () => cards.forEach((card) => card.release()));
  const zone = h(
    "div",
    { class: "dropzone" },
    icon("image"),
    h("p", {}, "Drop or paste images here"),
    fileButton("Choose images", { multiple: true, accept: "image/*,.heic" }, take, "primary"),
  );
  const chooser = field(
    "Model",
    select(
      models.map((option) => [option.id, modelLabel(option)]),
      model.id,
      change,
    ),
  );
  return [heading("Predict", null, chooser), acceptDrops(zone, take), note, results];
}

function resultCard({ path, file }) {
  const url = URL.createObjectURL(file);
  const original = picture(url, path);
  const element = h("article", {
    class: "card stack result",
    "aria-label": path,
    "aria-live": "polite",
  });
  const show = (...content) => fill(element, content, hint(path));
  return {
    element,
    wait: () => show(original, waiting("Predicting…")),
    release: () => URL.revokeObjectURL(url),
    async predict({ id, classes }, signal) {
      const query = { model: id, overlay: true };
      const headers = { "Content-Type": "application/octet-stream" };
      try {
        const [answer] = (await send("POST", "predict", { query, body: file, headers, signal }))
          .predictions;
        const isMask = "mask" in answer;
        element.classList.toggle("mask", isMask);
        show(
          isMask ? maskResult(answer, original, classes, file.name) : labelResult(answer, original),
        );
      } catch (error) {
        show(original, errorBox(error.problems?.[0] ?? error));
      }
    },
  };
}
