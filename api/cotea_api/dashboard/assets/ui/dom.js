// Builds elements. A string only ever becomes a text node or an attribute's value.

export function h(tag, attributes, ...children) {
  return complete(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return complete(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );
}

/** Replaces the children. Arrays are flattened, and null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Gives a function that refills `element` when its data has changed, and keeps the focus. */
export function redrawing(element, draw) {
  const controls = () => [...element.querySelectorAll("a, button")];
  let shown;
  return (data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const focused = controls().indexOf(document.activeElement);
    fill(element, draw(data));
    controls()[focused]?.focus({ preventScroll: true });
  };
}

/** Text in which whatever stands between backticks, as in the API's messages, is shown as code. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

let lastId = 0;

export function uniqueId() {
  return `id${++lastId}`;
}

function complete(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
