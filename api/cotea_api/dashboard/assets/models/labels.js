// How models are named.

import { number, words } from "../ui/format.js";

const CLASSES_SHOWN = 3;

export const modelName = (model) => model.name || model.id;

/** A model's first classes, which tell models apart better than their ids do. */
export function classPreview({ classes }) {
  const more = classes.length - CLASSES_SHOWN;
  return classes.slice(0, CLASSES_SHOWN).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}

/** A model's name in a list of options. */
export function modelLabel(model) {
  const aliases = model.aliases.length ? `${model.aliases.join(", ")} · ` : "";
  return `${aliases}${modelName(model)} · ${words(model.decision)} · ${classPreview(model)}`;
}
