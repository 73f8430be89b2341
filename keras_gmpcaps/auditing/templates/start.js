// The first screen: what to do, the most harmful thing first.

function task(key, title, ...advice) {
  const { items } = queues[key];
  const left = items.filter((item) => !isSettled(item)).length;
  const href = link("review", { queue: key, n: Math.max(items.findIndex((item) => !isSettled(item)), 0) });
  const action = left ? `Review ${left < items.length ? "the last " : ""}${number(left)}` : "Done: look again";
  return items.length > 0 && h("li", { class: "card task", id: `task-${key}` },
    h("div", null, h("h2", null, title(items.length)), advice.map((text) => h("p", null, text)),
      h("a", { class: left ? "button primary" : "button", href }, action)),
    row(items.flat().slice(0, 4), href));
}

function shortcutAdvice() {
  const each = audit.shortcuts.slice(0, 4).map((x) => [
    `${counted(x.members.length, "picture")} of `, className(x.label), " have the look of ", className(x.taken_for),
    `. A plain model gets ${percent(x.accuracy)} of them right, and ${percent(x.usual)} of the rest.`,
  ]);
  return [...each, "Training counts them more where that helps. The cure is more pictures like these, so keep those whose label is right."];
}

function checks() {
  const clean = {
    shortcuts: ["Shortcuts", "None was found. One with fewer than ten exceptions can be missed."],
    labels: ["Labels", "No label looks wrong."],
    copies: ["Copies", "No picture is there twice."],
    outliers: ["Strays", "No picture is far from every class."],
    quality: ["Spoiled pictures", "None is dark, washed out, blurred or nearly empty."],
  };
  const lines = Object.entries(clean).map(([key, [name, text]]) => {
    const { pictures, skipped } = audit.findings[key];
    return !pictures.length && h("li", null, h("b", null, `${name}: `), skipped ? [h("span", { class: "tag" }, "not checked"), ` ${skipped}`] : text);
  });
  return lines.some(Boolean) && h("section", null, h("h2", null, "The other checks"), h("ul", { id: "checks" }, lines));
}

function groupTable() {
  const line = (tag, ...cells) => h("tr", null, cells.map((text) => h(tag, null, named(text))));
  return audit.groups.length > 0 && h("section", null, h("h2", null, "Your groups, the weakest first"),
    h("table", null, line("th", "Group", "Pictures", "Right"), audit.groups.map((x) => line("td", x.group, number(x.images), percent(x.accuracy)))));
}

function startView() {
  const rare = audit.kinds.filter((kind) => kind.is_rare).length;
  const tasks = [
    task("shortcuts", () => "A style or background gives the label away", ...shortcutAdvice()),
    task("conflicts", (n) => `${counted(n, "picture is", "pictures are")} there twice, under two labels or across a split`,
      "The first confuses a model, and the second flatters its accuracy. Keep one of each."),
    task("labels", (n) => `${counted(n, "label looks", "labels look")} wrong`, "Each comes with a suggestion. The surest are first."),
    task("outliers", (n) => `${counted(n, "picture does", "pictures do")} not seem to belong`, "They are unlike every class. Drop what a model will never meet."),
    task("quality", (n) => `${counted(n, "picture is", "pictures are")} spoiled`, "They are dark, washed out, blurred or nearly empty."),
    task("copies", (n) => `${counted(n, "picture has", "pictures have")} copies`, "They are cropped, resized or mirrored, or shots of one moment. One of each is enough."),
    task("errors", (n) => `A weak kind causes ${counted(n, "mistake")}`, "These labels seem right, but a model often misses them. Add pictures like these."),
  ].filter(Boolean);
  return [
    h("p", { class: "lead" }, `${counted(labels.length, "picture")} in ${counted(kindsOf.size, "class", "classes")}. `,
      tasks.length ? "Work down this list, and then save your decisions." : "Nothing needs fixing."),
    h("ol", { class: "tasks" }, tasks),
    checks(),
    groupTable(),
    h("section", null, h("h2", null, "Then"), h("ul", null,
      h("li", null, h("a", { href: "#kinds" }, "Name the kinds"), ` inside your classes, and the model will answer with those names too. There are ${number(audit.kinds.length)}`,
        rare ? `, of which ${number(rare)} rare.` : "."),
      h("li", null, "Save your decisions, and train with ", h("code", null, "--decisions decisions.csv"), ". No picture is moved, changed or deleted."),
      h("li", null, `For now, a simple model agrees with ${percent(audit.accuracy)} of the labels that it has not seen.`))),
  ];
}
