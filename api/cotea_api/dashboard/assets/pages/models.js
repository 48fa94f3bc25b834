import { aliasTable, loadAliases } from "../models/aliases.js";
import { classPreview, modelName } from "../models/labels.js";
import { toast } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { fileButton } from "../ui/files.js";
import { ago, words } from "../ui/format.js";
import { pagedList } from "../ui/paging.js";
import { decisionBadge, targetScore } from "../ui/scores.js";
import { transfer } from "../ui/transfer.js";
import { chips, emptyState, heading, hint, linkButton, table } from "../ui/widgets.js";

export async function modelsPage({ query, signal, refresh }) {
  const empty = noModels();
  const [list, aliases] = await Promise.all([
    pagedList({ path: "models", query, signal, draw, empty }),
    loadAliases(signal),
  ]);
  const transfers = h("div", { class: "stack" });
  const importBundle = async ([{ file }]) => {
    const query = { name: file.name.replace(/\.zip$/i, "") };
    const model = await transfer(transfers, {
      name: file.name,
      path: "models",
      query,
      body: file,
      afterwards: "Checking…",
    });
    if (!model) return;
    toast("The model is imported.");
    if (!signal.aborted) location.hash = `#/models/${model.id}`;
  };
  return [
    heading("Models", null, fileButton("Import a bundle", { accept: ".zip" }, importBundle)),
    transfers,
    list.element,
    aliases.length > 0 && [h("h2", { class: "section" }, "Aliases"), aliasTable(aliases, refresh)],
  ];
}

export function noModels() {
  const text =
    "Each job that succeeds leaves one. You can also import a bundle from another server.";
  return emptyState("No models yet", text, linkButton("New job", "#/jobs/new", "primary"));
}

function draw(models) {
  return table(
    {
      Model: (model) => [
        h("a", { href: `#/models/${model.id}` }, modelName(model)),
        hint([words(model.task), model.backbone, classPreview(model)].join(" · ")),
      ],
      Aliases: ({ aliases }) => aliases.length > 0 && chips(aliases, "alias"),
      Decision: decisionBadge,
      "On the target": targetScore,
      Added: (model) => ago(model.created_at),
    },
    models,
  );
}
