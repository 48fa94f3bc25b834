// The sections of the form for a job.

import { modelLabel } from "../models/labels.js";
import { fill, h, prose } from "../ui/dom.js";
import { choices, field, select } from "../ui/fields.js";
import { TASKS, words } from "../ui/format.js";
import { card, folded, hint } from "../ui/widgets.js";
import { imagesField } from "./images-field.js";
import { placeFor } from "./problems.js";
import { schemaFields } from "./schema.js";

const EXPLANATIONS = {
  fast: "A frozen backbone. For photos and drawings; minutes on a CPU",
  finetune: "Also trains the backbone. For imagery unlike web photos",
  paper: "The paper's own recipe. Needs a GPU",
};

export const SETS = {
  "source.train": { title: "Source images", help: "Labelled. They fix the classes." },
  "target.train": { title: "Target images", help: "From the new domain. They need no labels." },
  "source.test": {
    title: "Source test set",
    help: "Without one, part of the source is held out.",
    optional: true,
  },
  "target.test": {
    title: "Target test set",
    help: "Labelled, and only ever scored.",
    optional: true,
  },
};

/** The form's sections. `server` has its `schemas`, its `methods` for each task, and its `models`. */
export function jobFields(draft, server) {
  const { schemas } = server;
  const settings = schemas.job;
  const valueOf = (name) => draft.get(name) ?? settings[name].default;
  const tiles = (name) => {
    const options = settings[name].enum.map((option) => [
      option,
      words(option),
      TASKS[option]?.explanation ?? EXPLANATIONS[option],
    ]);
    return placeFor(
      name,
      h(
        "div",
        { class: "field" },
        choices(words(name), "tiles", options, valueOf(name), (value) => draft.set(name, value)),
      ),
    );
  };
  const method = (role, label) => methodFields(draft, role, label, server.methods, valueOf);
  const [uda, student] = [method("uda", "Adaptation method"), method("student", "Student method")];
  const layout = hint();
  const describeLayout = () =>
    fill(layout, prose(`A labelled set is ${TASKS[valueOf("task")].layout}.`));
  describeLayout();
  draft.onChange(describeLayout);

  return [
    card("Task", tiles("task")),
    card(
      "Data",
      layout,
      h(
        "div",
        { class: "pair" },
        Object.entries(SETS).map(([name, set]) => imagesField(draft, name, { ...set, schemas })),
      ),
    ),
    card(
      "Training",
      tiles("preset"),
      h("div", { class: "pair" }, uda.choice, student.choice),
      folded(
        "Advanced settings",
        h("h3", {}, "Networks"),
        schemaFields(draft, "", settings, ["backbone", "student_backbone"]),
        teacherFields(draft, server.models, valueOf),
        h("h3", {}, "Overrides of the preset"),
        schemaFields(draft, "training.", schemas.training),
        uda.parameters,
        student.parameters,
        h("h3", {}, "Data"),
        classesField(draft),
        schemaFields(draft, "", settings, ["seed", "skip_unreadable"]),
      ),
    ),
  ];
}

function methodFields(draft, role, label, methodsByTask, valueOf) {
  const [name, params] = [`${role}_method`, `${role}_params`];
  const choice = placeFor(name, h("div", { class: "field" }));
  const parameters = placeFor(params, h("div", { class: "stack" }));
  const choose = (method) => {
    draft.set(params, undefined);
    draft.set(name, method);
  };

  function draw() {
    const methods = methodsByTask[valueOf("task")][role];
    const fitting = methods.filter(({ presets }) => presets.includes(valueOf("preset")));
    if (draft.get(name) && !fitting.some((method) => method.name === draft.get(name)))
      choose(undefined);
    const chosen = methods.find((method) => method.name === valueOf(name));
    const list = select(
      fitting.map((method) => [method.name, method.name]),
      chosen.name,
      (method) => {
        choose(method);
        draw();
        choice.querySelector("select").focus();
      },
    );
    list.title = chosen.citation;
    fill(choice, field(label, list, chosen.summary));
    const properties = chosen.params.properties ?? {};
    fill(
      parameters,
      Object.keys(properties).length > 0 && [
        h("h3", {}, `Parameters of ${chosen.name}`),
        schemaFields(draft, `${params}.`, properties),
      ],
    );
  }

  draw();
  draft.onChange((changed) => ["task", "preset"].includes(changed) && draw());
  return { choice, parameters };
}

function teacherFields(draft, models, valueOf) {
  const element = h("div", { class: "fields" });
  const draw = () => {
    const fitting = models.filter((model) => model.task === valueOf("task"));
    fill(
      element,
      ["source", "target"].map((role) => {
        const name = `teachers.${role}`;
        if (draft.get(name) && !fitting.some(({ id }) => id === draft.get(name)))
          draft.set(name, undefined);
        const options = [
          ["", "Train one"],
          ...fitting.map((model) => [model.id, modelLabel(model)]),
        ];
        const list = select(options, draft.get(name), (id) => draft.set(name, id || undefined));
        return placeFor(
          name,
          field(`${words(role)} teacher`, list, "A stored model can stand in for it."),
        );
      }),
    );
  };
  draw();
  draft.onChange((changed) => changed === "task" && draw());
  return element;
}

function classesField(draft) {
  const oninput = () => {
    const names = box.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    draft.set("classes", names.length ? names : undefined);
  };
  const box = h(
    "textarea",
    { rows: 3, spellcheck: "false", oninput },
    draft.get("classes")?.join("\n"),
  );
  return placeFor(
    "classes",
    field(
      "Classes",
      box,
      "One on each line, in order. They name integer labels and a mask's values.",
    ),
  );
}
