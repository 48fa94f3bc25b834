import { send } from "../api/requests.js";
import { folderBrowser } from "../data/browser.js";
import { uploadName } from "../data/picker.js";
import { uploader } from "../data/uploader.js";
import { actionButton, ask, dialog, toast } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { ago, bytes, number } from "../ui/format.js";
import { pagedList } from "../ui/paging.js";
import { heading, hint, table } from "../ui/widgets.js";

export async function uploadsPage({ query, signal }) {
  const draw = (datasets) =>
    table(
      {
        Upload: (dataset) => [
          actionButton(uploadName(dataset), () => browse(dataset), "link"),
          hint(dataset.id),
        ],
        Images: ({ images }) => number(images),
        Size: ({ unpacked_bytes }) => bytes(unpacked_bytes),
        Added: ({ created_at }) => ago(created_at),
        "": (dataset) =>
          h(
            "div",
            { class: "row end" },
            actionButton("Delete", () => remove(dataset, list.refresh), "small danger"),
          ),
      },
      datasets,
    );
  const empty = hint("Nothing is uploaded yet. Images in the server's data root need no upload.");
  const list = await pagedList({ path: "datasets", query, signal, draw, empty });
  const onUploaded = (dataset) => {
    toast(`${uploadName(dataset)} is uploaded.`);
    list.refresh();
  };
  return [
    heading("Uploads", "Each stays until you delete it, and any number of jobs can use it."),
    uploader(onUploaded),
    list.element,
  ];
}

function browse(dataset) {
  const title = uploadName(dataset);
  return dialog("Contents", () => folderBrowser({ dataset: dataset.id, title }), { wide: true });
}

function remove(dataset, refresh) {
  return ask({
    title: `Delete ${uploadName(dataset)}?`,
    content:
      "Its files go for good, and jobs that used it can no longer be retried. Their models stay.",
    confirm: "Delete upload",
    danger: true,
    action: () => send("DELETE", `datasets/${dataset.id}`).then(refresh),
  });
}
