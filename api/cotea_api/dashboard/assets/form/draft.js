// A request's body while it is being edited. Fields are named as the API does: `source.train`.

export class Draft extends EventTarget {
  constructor(body = {}) {
    super();
    this.body = body;
  }

  get(field) {
    return field.split(".").reduce((value, key) => value?.[key], this.body) ?? undefined;
  }

  /** Sets a field. Undefined removes it, and any object that this leaves empty. */
  set(field, value) {
    this.body = withValue(this.body, field.split("."), value) ?? {};
    this.dispatchEvent(new CustomEvent("change", { detail: field }));
  }

  onChange(listener) {
    this.addEventListener("change", (event) => listener(event.detail));
  }
}

function withValue(object, [key, ...rest], value) {
  if (key === undefined) return value;
  const changed = { ...object, [key]: withValue(object?.[key], rest, value) };
  if (changed[key] === undefined) delete changed[key];
  return Object.keys(changed).length ? changed : undefined;
}
