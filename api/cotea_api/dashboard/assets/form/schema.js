// Makes controls from the API's own JSON Schemas, so that the form offers what the server takes.

import { get } from "../api/requests.js";
import { h } from "../ui/dom.js";
import { checkbox, field, select } from "../ui/fields.js";
import { words } from "../ui/format.js";
import { placeFor } from "./problems.js";

const JSON_EXAMPLES = { array: "[…]", object: '{"…": "…"}' };

let openapi;

/** The properties of a `job`, of its `training`, and of a `manifest`. */
export async function apiSchemas() {
  const { paths, components } = (openapi ??= await get("openapi.json"));
  const propertiesOf = ({ $ref }) => components.schemas[$ref.split("/").at(-1)].properties;
  const job = propertiesOf(paths["/jobs"].post.requestBody.content["application/json"].schema);
  const manifest = propertiesOf(propertiesOf(job.source).train.anyOf.find(({ $ref }) => $ref));
  return { job, training: propertiesOf(job.training), manifest };
}

/** A control for each of `properties`. `prefix` ends in a dot. */
export function schemaFields(draft, prefix, properties, names = Object.keys(properties)) {
  const fields = names.map((name) =>
    schemaField(draft, prefix + name, words(name), properties[name]),
  );
  return h("div", { class: "fields" }, fields);
}

function schemaField(draft, name, label, schema) {
  const kinds = (schema.anyOf ?? [schema]).filter((kind) => kind.type !== "null");
  const [value, set] = [draft.get(name), (value) => draft.set(name, value)];
  const [{ type, enum: listed }] = kinds;
  if (type === "boolean" && schema.default === false) {
    const box = h("input", {
      type: "checkbox",
      checked: value,
      onchange: () => set(box.checked || undefined),
    });
    return placeFor(name, checkbox(label, box, schema.description));
  }
  const options = type === "boolean" ? [true, false] : kinds.length === 1 && listed;
  const control = options ? oneOf(options, schema, value, set) : typedIn(kinds, schema, value, set);
  return placeFor(name, field(label, control, schema.description));
}

function oneOf(options, schema, value, set) {
  const label = (option) => ({ true: "Yes", false: "No" })[option] ?? option;
  const unset = [
    "",
    (schema.default ?? null) === null ? "Automatic" : `Default (${label(schema.default)})`,
  ];
  const pairs = options.map((option) => [JSON.stringify(option), label(option)]);
  return select([unset, ...pairs], JSON.stringify(value), (chosen) =>
    set(chosen ? JSON.parse(chosen) : undefined),
  );
}

function typedIn(kinds, schema, value, set) {
  const isText = kinds.every(({ type }) => type === "string");
  const oninput = () => {
    const text = input.value.trim();
    if (!text) set(undefined);
    else set(isText ? text : parsed(text));
  };
  const input = h("input", {
    value: typeof value === "object" ? JSON.stringify(value) : value,
    placeholder: JSON_EXAMPLES[kinds[0].type] ?? schema.default ?? "Automatic",
    spellcheck: "false",
    autocapitalize: "off",
    oninput,
  });
  return input;
}

/** Reads typed text as a number or JSON. Other text is sent as it is, for the server to judge. */
function parsed(text) {
  try {
    return Number.isFinite(Number(text)) ? Number(text) : JSON.parse(text);
  } catch {
    return text;
  }
}
