// Target images for the user to label.

import { download } from "../api/requests.js";
import { ask } from "../ui/dialogs.js";
import { h, prose } from "../ui/dom.js";
import { field } from "../ui/fields.js";
import { TASKS } from "../ui/format.js";

export function askForSample(job) {
  const images = h("input", { type: "number", min: 1, value: 100, required: true });
  const steps = [
    "Download a zip of random target images.",
    TASKS[job.task].labelling,
    "Upload the folder with “Score on data”, on the model's page.",
  ];
  return ask({
    title: "Label a sample",
    content: [
      h("p", {}, "A few labels measure the model on the target, without training again."),
      h(
        "ol",
        { class: "steps" },
        steps.map((step) => h("li", {}, prose(step))),
      ),
      field("Images", images),
    ],
    confirm: "Download",
    action: () => download(`jobs/${job.id}/sample`, { images: images.value }),
  });
}
