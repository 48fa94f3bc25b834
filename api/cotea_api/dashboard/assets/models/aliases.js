// Promoting a model, and going back.

import { send } from "../api/requests.js";
import { actionButton, ask, toast } from "../ui/dialogs.js";
import { fill, h, prose, uniqueId } from "../ui/dom.js";
import { field } from "../ui/fields.js";
import { chips, notice, table } from "../ui/widgets.js";

const modelLink = (id) => id && h("a", { href: `#/models/${id}` }, id);

export function aliasTable(aliases, refresh) {
  return table(
    {
      Alias: ({ name }) => chips([name], "alias"),
      "Points to": ({ model }) => modelLink(model),
      Before: ({ previous }) => modelLink(previous),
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
      const alias = await send("PUT", `aliases/${encodeURIComponent(name.value.trim())}`, {
        json: { model: model.id },
      });
      toast(`${alias.name} now points to this model.`);
      refresh();
    },
  });
}

function rollBack({ name, previous }, refresh) {
  return ask({
    title: `Roll back ${name}?`,
    content: `Its callers get ${previous} at once. Rolling back again undoes this.`,
    confirm: "Roll back",
    action: () => send("POST", `aliases/${name}/rollback`).then(refresh),
  });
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
