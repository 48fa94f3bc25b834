// Starts an evaluation of a stored model.

import { send } from "../api/requests.js";
import { Draft } from "../form/draft.js";
import { imagesField } from "../form/images-field.js";
import { apiSchemas } from "../form/schema.js";
import { ask } from "../ui/dialogs.js";

export async function askForEvaluation(model) {
  const draft = new Draft({ model: model.id });
  const help = "Every image is predicted. Those that have labels are scored too.";
  return ask({
    title: "Score on data",
    content: imagesField(draft, "data", { title: "Images", help, schemas: await apiSchemas() }),
    confirm: "Start",
    action: async () => {
      if (!draft.get("data")) throw new Error("Choose the images first.");
      const evaluation = await send("POST", "evaluations", { json: draft.body });
      location.hash = `#/evaluations/${evaluation.id}`;
    },
  });
}
