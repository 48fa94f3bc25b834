// What a model said about one image.

import { fill, h } from "../ui/dom.js";
import { choices } from "../ui/fields.js";
import { bars } from "../ui/scores.js";
import { icon } from "../ui/widgets.js";

const THUMBNAIL_SIDE = 128;

export function picture(source, description) {
  const frame = h("div", { class: "picture" });
  const image = h("img", {
    src: source,
    alt: description,
    onload: () => image.classList.toggle("tiny", image.naturalWidth < THUMBNAIL_SIDE),
    onerror: () => fill(frame, icon("image")), // The server reads formats that browsers do not.
  });
  return fill(frame, image);
}

export function labelResult({ label, top }, original) {
  return [
    original,
    h("h2", {}, label),
    bars(top.map(({ label, confidence }) => ({ label, share: confidence }))),
  ];
}

export function maskResult({ mask, overlay, shares }, original, classes, fileName) {
  const png = (text) => `data:image/png;base64,${text}`;
  const views = {
    Overlay: picture(png(overlay), "The mask over the image"),
    Image: original,
    Mask: picture(png(mask), "The mask"),
  };
  const shown = h("div", {}, views.Overlay);
  const colourOf = paletteOf(mask);
  const legend = classes.map((label, index) => ({
    label,
    share: shares[label],
    colour: colourOf(index),
  }));
  return [
    shown,
    h(
      "div",
      { class: "row apart" },
      choices(
        "View",
        "segments",
        Object.keys(views).map((name) => [name, name]),
        "Overlay",
        (name) => fill(shown, views[name]),
      ),
      h(
        "a",
        { href: png(mask), download: `${fileName.replace(/\.\w+$/, "")}-mask.png` },
        "Save mask",
      ),
    ),
    bars(legend.filter(({ share }) => share > 0).sort((a, b) => b.share - a.share)),
  ];
}

/** The colours in a mask's own PLTE chunk, so that the legend cannot differ from the mask. */
function paletteOf(png) {
  const bytes = atob(png);
  const start = bytes.indexOf("PLTE") + "PLTE".length;
  return (index) =>
    `rgb(${[0, 1, 2].map((channel) => bytes.charCodeAt(start + 3 * index + channel))})`;
}
