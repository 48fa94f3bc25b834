// The dialog in which a set of images is chosen: uploaded now or earlier, or in the data root.

import { everything } from "../api/requests.js";
import { dialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { errorBox } from "../ui/errors.js";
import { field } from "../ui/fields.js";
import { ago, count } from "../ui/format.js";
import { hint, icon } from "../ui/widgets.js";
import { folderBrowser } from "./browser.js";
import { uploader } from "./uploader.js";

export const DATA_ROOT = "Server's data root";

export const uploadName = (dataset) => dataset.name || dataset.id;

// The next set usually lies beside the last one.
let lastPlace;

/** Resolves to { dataset, path }, either of which may be undefined, or to nothing if it is closed. */
export function pickData(title) {
  return dialog(
    title,
    (close, signal) => {
      const body = h("div", { class: "stack" });
      const showPlaces = () => fill(body, places(browse, signal));
      const browse = (place) => fill(body, browsing(place, showPlaces, close));
      if (lastPlace) browse(lastPlace);
      else showPlaces();
      return body;
    },
    { wide: true },
  );
}

export function startPickingIn(dataset) {
  lastPlace = placeOf(dataset);
}

const placeOf = (dataset) => ({ dataset: dataset.id, title: uploadName(dataset) });

function places(browse, signal) {
  const entry = (symbol, place, note) =>
    h(
      "button",
      { type: "button", class: "entry", onclick: () => browse(place) },
      icon(symbol),
      h("span", {}, place.title),
      note && hint(note),
    );
  const list = h("div", { class: "entries places" }, entry("server", { title: DATA_ROOT }));
  everything("datasets", signal).then(
    (datasets) =>
      list.append(
        ...datasets.map((dataset) =>
          entry("folder", placeOf(dataset), [
            count(dataset.images, "image"),
            " · ",
            ago(dataset.created_at),
          ]),
        ),
      ),
    (error) => list.append(errorBox(error)),
  );
  const upload = uploader((dataset) => browse(placeOf(dataset)), signal);
  return [upload, h("h3", {}, "Or use what the server has"), list];
}

function browsing(place, back, close) {
  const typed = h("input", {
    spellcheck: "false",
    autocapitalize: "off",
    placeholder: "The top folder",
  });
  const choose = (path) => {
    lastPlace = {
      ...place,
      path: path.includes("://") ? "" : path.split("/").slice(0, -1).join("/"),
    };
    close({ dataset: place.dataset, path: path || (place.dataset ? undefined : ".") });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    choose(typed.value.trim());
  };
  return [
    folderBrowser({ ...place, onOpen: (path) => (typed.value = path), onFile: choose }),
    h(
      "form",
      { class: "stack", onsubmit },
      field("Path", typed, "Open the folder that holds the whole set, or pick a manifest file."),
      h(
        "div",
        { class: "row apart" },
        h("button", { type: "button", onclick: back }, "Upload or switch…"),
        h("button", { class: "primary" }, "Use this folder"),
      ),
    ),
  ];
}
