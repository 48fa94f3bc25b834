// Reads server-sent events with fetch, since EventSource cannot send the key.

import { request } from "./requests.js";

const RECONNECT_MILLISECONDS = 2000;

/**
 * Calls `onEvent(name, data)` for each event, and resumes a broken stream where it stopped.
 * `position` holds that place, for a later call too.
 * Ends when a stream has ended and `isDone()`. `onConnection` is told whether there is one.
 */
export async function followEvents(path, position, { signal, onEvent, isDone, onConnection }) {
  while (!signal.aborted) {
    try {
      const headers = position.id && { "Last-Event-ID": position.id };
      const response = await request("GET", path, { headers, signal });
      onConnection(true);
      for await (const { id, event, data } of eventsIn(response.body)) {
        if (id) position.id = id;
        if (data) onEvent(event, JSON.parse(data));
      }
      if (isDone()) return;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
      onConnection(false);
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MILLISECONDS));
  }
}

async function* eventsIn(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const blocks = (unfinished + chunk.value).split(/\r?\n\r?\n/);
    unfinished = blocks.pop();
    yield* blocks.map(fieldsOf);
  }
}

function fieldsOf(block) {
  const fields = {};
  for (const line of block.split(/\r?\n/)) {
    const [, name, value] = line.match(/^([^:]*):? ?(.*)$/s);
    fields[name] = name in fields ? `${fields[name]}\n${value}` : value;
  }
  return fields;
}
