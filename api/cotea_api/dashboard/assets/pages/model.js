import { hasKey } from "../api/key.js";
import { download, get, send } from "../api/requests.js";
import { aliasTable, askForAlias, loadAliases } from "../models/aliases.js";
import { askForEvaluation } from "../models/evaluate.js";
import { modelName } from "../models/labels.js";
import { codeBlock, jsonBlock } from "../ui/code.js";
import { actionButton, ask, consent, toast } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { ago, bytes, count, words } from "../ui/format.js";
import { bigFigures, decisionNotice, estimatedScore, measuredScore } from "../ui/scores.js";
import {
  card,
  chips,
  facts,
  folded,
  heading,
  hint,
  linkButton,
  row,
  scrolling,
} from "../ui/widgets.js";
import { evaluationList } from "./evaluations.js";

export async function modelPage({ id, query, signal, refresh }) {
  const [model, aliases] = await Promise.all([
    get(`models/${id}`, {}, signal),
    loadAliases(signal),
  ]);
  const none = hint(
    "None yet. Score this model on labelled images, or predict a whole folder into a file.",
  );
  const evaluations = await evaluationList({ model: model.id, query, signal, empty: none });
  const own = aliases.filter((alias) => alias.model === model.id);
  const section = (title, action) =>
    h("div", { class: "row apart section" }, h("h2", {}, title), action);
  return [
    heading(
      modelName(model),
      [words(model.task), " · added ", ago(model.created_at)],
      linkButton("Try it", `#/predict?model=${model.id}`, "primary"),
      actionButton("Delete", () => remove(model, aliases), "danger"),
    ),
    decisionNotice(model),
    overview(model),
    usage(model),
    section(
      "Aliases",
      actionButton("Point an alias here", () => askForAlias(model, aliases, refresh)),
    ),
    own.length
      ? aliasTable(own, refresh)
      : hint("None. An alias is a name that callers use, and that you can move to a better model."),
    section(
      "Evaluations",
      actionButton("Score on data", () => askForEvaluation(model)),
    ),
    evaluations.element,
  ];
}

function overview(model) {
  const figures = [
    ...["source", "target", "expanded"].map((name) => [words(name), measuredScore(model, name)]),
    ["Target, without labels", estimatedScore(model)],
  ].flatMap(([name, found]) => (found ? [[name, ...found]] : []));
  return card(
    null,
    figures.length > 0 && bigFigures(figures),
    facts({
      Backbone: model.backbone,
      Input: `${model.input_size[1]} × ${model.input_size[0]} pixels`,
      Precision: model.precision,
      Size: model.size_bytes && bytes(model.size_bytes),
      Id: model.name && model.id,
      "Trained by": model.job && h("a", { href: `#/jobs/${model.job}` }, model.job),
    }),
    h("h3", {}, count(model.classes.length, "class", "classes")),
    scrolling("Classes", chips(model.classes)),
    folded("How it was made", jsonBlock(model.provenance)),
  );
}

function usage(model) {
  const url = new URL(`predict?model=${model.id}`, location);
  const key = hasKey() ? ' \\\n  -H "Authorization: Bearer $COTEA_API_KEY"' : "";
  return card(
    "Use it",
    codeBlock(`curl '${url}' -F file=@image.jpg${key}`),
    row(
      actionButton("Download the bundle", () => download(`models/${model.id}/bundle`)),
      actionButton("Download as ONNX", () => download(`models/${model.id}/onnx`)),
    ),
    hint(
      "A bundle predicts offline in Python, and imports into another server. The ONNX file runs without cotea.",
    ),
  );
}

function remove(model, aliases) {
  const names = aliases.filter(({ previous }) => previous === model.id).map(({ name }) => name);
  const force = names.length > 0;
  return ask({
    title: "Delete this model?",
    content: [
      h("p", {}, "Its weights go for good, and requests that name it will be refused."),
      force && consent(`Give up rolling back ${names.join(", ")} to this model`),
    ],
    confirm: "Delete model",
    danger: true,
    action: async () => {
      await send("DELETE", `models/${model.id}`, { query: { force } });
      toast("The model is deleted.");
      location.replace("#/models");
    },
  });
}
