// Numbers, times and names, as people read them.

import { h } from "./dom.js";

const TIME_UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];
const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto" });

/** All that the pages say or offer differently for each task. */
export const TASKS = {
  classification: {
    explanation: "One class for each image",
    layout: "a folder for each class, as in `cat/01.jpg`, or a CSV, JSON Lines or list file",
    labelling: "Fill in its `labels.csv`.",
    downloads: [],
  },
  segmentation: {
    explanation: "One class for each pixel",
    layout: "a folder with `images/01.jpg` and `masks/01.png`, or a COCO, CSV or JSON Lines file",
    labelling: "Put a mask for each in `masks`.",
    downloads: [["Masks as a zip", "masks"]],
  },
};

export const number = (value) => value.toLocaleString("en");

export const count = (amount, one, many = `${one}s`) =>
  `${number(amount)} ${amount === 1 ? one : many}`;

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export const significant = (value) => String(Number(value.toPrecision(3)));

/** `source_teacher` becomes "Source teacher". */
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(amount, 1)) / 3));
  return `${significant(amount / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const whole = Math.max(1, Math.round(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  if (hours) return `${number(hours)} h ${minutes} min`;
  return minutes ? `${minutes} min ${whole % 60} s` : `${whole} s`;
}

/** How long a job or a stage ran, or null if it has not both started and ended. */
export function timeTaken({ started_at, finished_at }) {
  if (!started_at || !finished_at) return null;
  return duration((new Date(finished_at) - new Date(started_at)) / 1000);
}

export function ago(time) {
  return h(
    "time",
    { class: "ago", datetime: time, title: new Date(time).toLocaleString() },
    since(time),
  );
}

export function refreshTimes() {
  for (const element of document.querySelectorAll(".ago"))
    element.textContent = since(element.dateTime);
}

function since(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const [unit, length] = TIME_UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? relative.format(-Math.floor(seconds / length), unit) : "just now";
}
