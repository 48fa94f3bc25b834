// How models are named.

export const modelName = (model) => model.name || model.id;

/** For a list of options. */
export function modelLabel(model) {
  const aliases = model.aliases.length ? `${model.aliases.join(", ")} · ` : "";
  return `${aliases}${modelName(model)} · ${model.task}`;
}
