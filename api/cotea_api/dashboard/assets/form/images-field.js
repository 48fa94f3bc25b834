// The field for one set of images: a manifest, with its options.

import { get } from "../api/requests.js";
import { DATA_ROOT, pickData, startPickingIn, uploadName } from "../data/picker.js";
import { uploadFiles } from "../data/uploader.js";
import { fill, h, uniqueId } from "../ui/dom.js";
import { acceptDrops } from "../ui/files.js";
import { count } from "../ui/format.js";
import { folded, hint, icon } from "../ui/widgets.js";
import { placeFor } from "./problems.js";
import { schemaFields } from "./schema.js";

const SOURCES = ["path", "dataset", "items"];

export function imagesField(draft, name, { title, help, optional, schemas }) {
  const [body, transfers] = [h("div", { class: "stack tight" }), h("div", { class: "stack" })];
  const set = (manifest) => {
    draft.set(name, manifest);
    draw();
    body.querySelector("button").focus();
  };
  const pick = async () => {
    const manifest = await pickData(title);
    if (manifest) set(manifest);
  };
  const take = async (files) => {
    const dataset = await uploadFiles(transfers, files);
    if (!dataset) return;
    startPickingIn(dataset);
    set({ dataset: dataset.id });
  };

  function draw() {
    const manifest = draft.get(name);
    if (!manifest) {
      return fill(
        body,
        h(
          "button",
          { type: "button", class: "slot", onclick: pick },
          icon("upload"),
          "Choose or drop data",
        ),
      );
    }
    const options = Object.keys(schemas.manifest).filter((option) => !SOURCES.includes(option));
    const remove = {
      type: "button",
      class: "quiet",
      "aria-label": "Remove",
      onclick: () => set(undefined),
    };
    return fill(
      body,
      h(
        "div",
        { class: "chosen" },
        h(
          "button",
          { type: "button", class: "entry", title: "Change", onclick: pick },
          icon("folder"),
          describe(manifest),
        ),
        h("button", remove, icon("close")),
      ),
      folded("Options", schemaFields(draft, `${name}.`, schemas.manifest, options)),
    );
  }

  if (typeof draft.get(name) === "string") draft.set(name, { path: draft.get(name) });
  draw();
  const id = uniqueId();
  const element = h(
    "div",
    { class: "field images", role: "group", "aria-labelledby": id },
    h(
      "div",
      {},
      h("h3", { id }, title, optional && h("span", { class: "hint" }, " optional")),
      hint(help),
    ),
    body,
    transfers,
  );
  return placeFor(name, acceptDrops(element, take));
}

function describe({ dataset, path, items }) {
  const where = hint(dataset ? "Upload" : DATA_ROOT);
  if (dataset) {
    get(`datasets/${dataset}`).then(
      (found) => fill(where, `Upload: ${uploadName(found)}`),
      (error) => error.status === 404 && fill(where, "This upload has been deleted"),
    );
  }
  const what = items ? count(items.length, "listed image") : (path ?? "The whole upload");
  return h("span", {}, h("strong", {}, what), where);
}
