// Calls the API. Paths are relative, so that the server may sit under a proxy's prefix.

import { h } from "../ui/dom.js";
import { askForKey, isKeyRefusal, keyHeaders } from "./key.js";

export class ApiError extends Error {
  constructor({ code, message, problems = [] }, status) {
    super(message);
    Object.assign(this, { code, problems, status });
  }
}

export async function request(method, path, { query, json, body, headers, signal } = {}) {
  if (json)
    [body, headers] = [JSON.stringify(json), { ...headers, "Content-Type": "application/json" }];
  return withKey(async (key) => {
    const options = { method, body, headers: { ...headers, ...key }, signal, cache: "no-store" };
    const response = await fetch(address(path, query), options).catch((error) => {
      throw signal?.aborted ? error : unreachable();
    });
    if (!response.ok) throw refusal(response.status, await response.text());
    return response;
  });
}

export async function send(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

export const get = (path, query, signal) => send("GET", path, { query, signal });

export async function everything(path, signal) {
  const items = [];
  for (;;) {
    const page = await get(path, { limit: 500, offset: items.length }, signal);
    items.push(...page.items);
    if (items.length >= page.total || !page.items.length) return items;
  }
}

/** Posts a large body. Unlike fetch, XMLHttpRequest tells how much has been sent. */
export function upload(path, body, { query, signal, onProgress }) {
  return withKey(
    (key) =>
      new Promise((resolve, reject) => {
        const xhr = new XMLHttpRequest();
        xhr.open("POST", address(path, query));
        for (const header of Object.entries({
          "Content-Type": "application/octet-stream",
          ...key,
        })) {
          xhr.setRequestHeader(...header);
        }
        xhr.upload.onprogress = (event) => onProgress(event.loaded);
        xhr.onload = () =>
          xhr.status < 300
            ? resolve(JSON.parse(xhr.response))
            : reject(refusal(xhr.status, xhr.response));
        xhr.onerror = () => reject(unreachable());
        xhr.onabort = () => reject(signal.reason);
        signal.addEventListener("abort", () => xhr.abort());
        xhr.send(body);
      }),
  );
}

/** Saves an answer as a file, by default under the server's name. A link could not send the key. */
export async function download(path, query, name) {
  const response = await request("GET", path, { query });
  name ??= response.headers.get("Content-Disposition").match(/filename="?([^";]+)/)[1];
  const url = URL.createObjectURL(await response.blob());
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

async function withKey(attempt) {
  for (;;) {
    const key = keyHeaders();
    try {
      return await attempt(key);
    } catch (error) {
      if (!isKeyRefusal(error)) throw error;
      if (key.Authorization === keyHeaders().Authorization) await askForKey(error);
    }
  }
}

function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

function refusal(status, text) {
  try {
    return new ApiError(JSON.parse(text).error, status);
  } catch {
    const message = `Something in front of the server, such as a proxy, answered ${status}.`;
    return new ApiError({ code: "not_the_api", message }, status);
  }
}

function unreachable() {
  const message = "The server did not answer. Check that it is running, and try again.";
  return new ApiError({ code: "unreachable", message }, 0);
}
