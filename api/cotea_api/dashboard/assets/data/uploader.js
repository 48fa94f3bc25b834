// Uploads a folder, an archive or loose files as one data set.

import { h } from "../ui/dom.js";
import { acceptDrops, fileButton } from "../ui/files.js";
import { count } from "../ui/format.js";
import { transfer } from "../ui/transfer.js";
import { icon, row } from "../ui/widgets.js";
import { tarOf } from "./tar.js";

const ARCHIVES = [".zip", ".tar", ".tgz", ".gz", ".tbz2", ".bz2", ".txz", ".xz"];
const LONGEST_NAME = 200;

/** Calls `onUploaded` with each new upload. */
export function uploader(onUploaded, signal) {
  const transfers = h("div", { class: "stack" });
  const take = async (files) => {
    const dataset = await uploadFiles(transfers, files, signal);
    if (dataset) onUploaded(dataset);
  };
  const zone = h(
    "div",
    { class: "dropzone" },
    icon("upload"),
    h("p", {}, "Drop a folder, a zip or a tar here"),
    row(
      fileButton("Upload a folder", { webkitdirectory: true }, take),
      fileButton("Upload an archive", { accept: ARCHIVES.join() }, take),
    ),
  );
  return [acceptDrops(zone, take), transfers];
}

export function uploadFiles(place, files, signal) {
  const { name, body } = packed(files);
  const query = { name: [...name.replace(/\p{Cc}/gu, " ")].slice(0, LONGEST_NAME).join("") };
  return transfer(place, { name, path: "datasets", query, body, afterwards: "Unpacking…", signal });
}

function packed(files) {
  const [{ path, file }] = files;
  const isArchive = ARCHIVES.some((ending) => path.toLowerCase().endsWith(ending));
  if (files.length === 1 && isArchive) return { name: file.name, body: file };
  const folder = path.slice(0, path.indexOf("/") + 1);
  if (!folder || !files.every(({ path }) => path.startsWith(folder))) {
    return { name: count(files.length, "file"), body: tarOf(files) };
  }
  const inside = files.map(({ path, file }) => ({ path: path.slice(folder.length), file }));
  return { name: folder.slice(0, -1), body: tarOf(inside) };
}
