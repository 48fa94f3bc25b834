// Promoting a model, and going back.

import { everything, get, send } from "../api/requests.js";
import { actionButton, ask, consent, toast } from "../ui/dialogs.js";
import { fill, h, prose, uniqueId } from "../ui/dom.js";
import { field } from "../ui/fields.js";
import { decisionBadge, decisionNotice, isRejected } from "../ui/scores.js";
import { chips, notice, table } from "../ui/widgets.js";

const modelLink = (model) =>
  model && [h("a", { href: `#/models/${model.id}` }, model.id), " ", decisionBadge(model)];

/** Fetches the aliases, each with its two models in full, as `now` and `before`. */
export async function loadAliases(signal) {
  const aliases = await everything("aliases", signal);
  const ids = new Set(aliases.flatMap(({ model, previous }) => [model, previous]).filter(Boolean));
  const models = await Promise.all([...ids].map((id) => get(`models/${id}`, {}, signal)));
  const find = (id) => models.find((model) => model.id === id);
  return aliases.map((each) => ({ ...each, now: find(each.model), before: find(each.previous) }));
}

export function aliasTable(aliases, refresh) {
  return table(
    {
      Alias: ({ name }) => chips([name], "alias"),
      "Points to": ({ now }) => modelLink(now),
      Before: ({ before }) => modelLink(before),
      "": (alias) =>
        h(
          "div",
          { class: "row end" },
          alias.previous && actionButton("Roll back", () => rollBack(alias, refresh), "small"),
          actionButton("Remove", () => remove(alias, refresh), "small danger"),
        ),
    },
    aliases,
  );
}

export function askForAlias(model, aliases, refresh) {
  const others = aliases.filter((alias) => alias.model !== model.id);
  const [consequence, suggestions] = [h("div", {}), uniqueId()];
  const oninput = () => {
    const taken = others.find((alias) => alias.name === name.value.trim());
    const warning =
      taken &&
      `This moves \`${taken.name}\` from \`${taken.model}\`. Its callers get this model at once.`;
    fill(consequence, warning && notice("warning", h("p", {}, prose(warning))));
  };
  const name = h("input", {
    required: true,
    list: suggestions,
    autocapitalize: "off",
    value: others[0]?.name,
    oninput,
  });
  oninput();
  return ask({
    title: "Point an alias at this model",
    content: [
      cautions(model),
      field(
        "Alias",
        name,
        "A new name, or one to move. Requests that name no model get `default`.",
      ),
      h(
        "datalist",
        { id: suggestions },
        others.map((alias) => h("option", { value: alias.name })),
      ),
      consequence,
    ],
    confirm: "Set alias",
    action: async () => {
      const wanted = name.value.trim();
      const expected = aliases.find((alias) => alias.name === wanted)?.model ?? "none";
      const alias = await move(wanted, expected, model, refresh);
      toast(`${alias.name} now points to this model.`);
    },
  });
}

function rollBack({ name, model, before }, refresh) {
  return ask({
    title: `Roll back ${name}?`,
    content: [
      h("p", {}, `Its callers get ${before.id} at once. Rolling back again undoes this.`),
      cautions(before),
    ],
    confirm: "Roll back",
    // It names the model that the dialog shows, which may no longer be the alias's previous one.
    action: () => move(name, model, before, refresh),
  });
}

const cautions = (model) => [
  decisionNotice(model),
  isRejected(model) && consent("Use this rejected model anyway"),
];

/** Moves an alias. The server refuses unless it is still on `expected`, where this page shows it. */
async function move(name, expected, model, refresh) {
  const json = { model: model.id, expected, force: isRejected(model) };
  try {
    const alias = await send("PUT", `aliases/${encodeURIComponent(name)}`, { json });
    refresh();
    return alias;
  } catch (error) {
    if (error.code === "alias_moved") refresh();
    throw error;
  }
}

function remove({ name }, refresh) {
  return ask({
    title: `Remove the alias ${name}?`,
    content: "Requests that use it will be refused. The model stays.",
    confirm: "Remove alias",
    danger: true,
    action: () => send("DELETE", `aliases/${name}`).then(refresh),
  });
}
