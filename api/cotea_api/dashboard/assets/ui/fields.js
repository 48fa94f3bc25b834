// Form controls with their labels.

import { h, prose, uniqueId } from "./dom.js";

export function field(label, control, help) {
  control.id = uniqueId();
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    described(control, help),
  );
}

export function checkbox(label, control, help) {
  return h(
    "div",
    { class: "field" },
    h("label", { class: "check" }, control, label),
    described(control, help),
  );
}

/** A drop-down list, whose `options` are [value, label] pairs. */
export function select(options, value, onChange) {
  const element = h(
    "select",
    { onchange: () => onChange(element.value) },
    options.map(([option, label]) =>
      h("option", { value: option, selected: option === value }, label),
    ),
  );
  return element;
}

/** Radio buttons. `options` are [value, label, explanation]; `look` is "segments" or "tiles". */
export function choices(title, look, options, value, onChange) {
  const name = uniqueId();
  return h(
    "div",
    { class: look, role: "radiogroup", "aria-label": title },
    options.map(([option, label, explanation]) =>
      h(
        "label",
        {},
        h("input", {
          type: "radio",
          name,
          checked: option === value,
          onchange: () => onChange(option),
        }),
        h(
          "span",
          {},
          h("strong", {}, label),
          explanation && h("span", { class: "hint" }, explanation),
        ),
      ),
    ),
  );
}

function described(control, help) {
  if (!help) return null;
  const id = uniqueId();
  control.setAttribute("aria-describedby", id);
  return h("p", { id, class: "hint" }, prose(help));
}
