// One picture, or one group of copies, at a time. An element's `data-key` presses it.

function keyed(tag, key, attributes, ...text) {
  const shown = { ArrowLeft: "←", ArrowRight: "→" }[key] ?? key.toUpperCase();
  return h(tag, { ...attributes, "data-key": key }, h("span", null, text), h("kbd", { "aria-hidden": "true" }, shown));
}

function facts(picture) {
  const kind = kindOf[picture];
  const hasLeft = decided.get(picture)?.action === "relabel";
  const own = pictureKinds.has(picture) ? named(pictureKinds.get(picture)) : !hasLeft && h("a", { href: link("browse", { class: labels[picture], kind }) }, named(titleOfKind(kind)));
  return h("p", { class: "note" }, h("span", { id: "file" }, named(details.files[picture])), ` · ${audit.splitNames[splits[picture]]}`, own && [" · ", own]);
}

function pictureCard(picture, question, then) {
  const [label, other] = [labels[picture], suggested[picture]];
  const act = (action, name) => () => {
    decide({ pictures: [picture], action: name === audit.names[label] ? "keep" : action, label: name });
    then();
  };
  const typical = (x) => [h("h3", null, "Typical of ", className(x)), row(typicalOf(x, picture))];
  return h("div", { class: "review" },
    h("div", null, large(picture), facts(picture)),
    h("div", null,
      h("p", { id: "question" }, "Labelled ", className(label), ". ", question, " ", verdict(picture) && h("span", { class: "tag" }, verdict(picture))),
      h("div", { class: "actions" },
        keyed("button", "k", { onclick: act("keep") }, "Keep"),
        other !== label && keyed("button", "r", { onclick: act("relabel", audit.names[other]) }, "Relabel as ", named(audit.names[other])),
        keyed("button", "d", { onclick: act("drop") }, "Drop"),
        decided.has(picture) && keyed("button", "c", { onclick: () => (decide({ pictures: [picture] }), show()) }, "Clear"),
        otherLabel((name) => act("relabel", name)())),
      typical(label), other !== label && typical(other)),
    evidenceMap(picture),
    h("div", null, h("h3", null, "The most similar pictures"), row(similarTo(picture))));
}

function groupCard(pictures, then) {
  const settle = (kept) => () => {
    decide({ pictures, action: "drop" }, { pictures: kept, action: "keep" });
    then();
  };
  const member = (picture, place) => h("div", null, large(picture), facts(picture),
    h("p", null, "Labelled ", className(labels[picture]), " ", verdict(picture) && h("span", { class: "tag" }, verdict(picture))),
    h("button", { onclick: settle([picture]) }, place ? "Keep only this" : "Keep only this, the best"));
  return [
    h("div", { class: "actions" },
      keyed("button", "b", { onclick: settle(pictures.slice(0, 1)) }, "Keep the best, drop the rest"),
      keyed("button", "k", { onclick: settle(pictures) }, "Keep all"),
      keyed("button", "d", { onclick: settle([]) }, "Drop all")),
    h("div", { class: "group" }, pictures.slice(0, 24).map(member)),
    pictures.length > 24 && h("p", null, `And ${number(pictures.length - 24)} more.`),
  ];
}

function question(queue, picture) {
  const doubt = suggested[picture] !== labels[picture] && ["It looks like ", className(suggested[picture]), `, at ${Math.min(percents[picture], 99)}%.`];
  return {
    shortcuts: "Its look is rare in this class. If the label is right, it is precious.",
    outliers: "It is unlike every class.",
    quality: `It is ${audit.faults[picture]}.`,
  }[queue] ?? doubt;
}

function reviewView({ queue, n }) {
  const { name, items } = queues[queue];
  const place = Number(n);
  const at = (to) => link("review", { queue, n: to });
  const all = h("a", { href: link("browse", { finding: queue }) }, "See all, and settle many at once");
  if (place >= items.length) {
    const open = items.findIndex((item) => !isSettled(item));
    return [h("h2", null, `${name}: the end`), h("div", { class: "actions" },
      keyed("a", "ArrowLeft", { class: "button", href: at(items.length - 1) }, "Previous"),
      open >= 0 && h("a", { class: "button", href: at(open) }, "Go to the first that you skipped"),
      keyed("a", "ArrowRight", { class: "button primary", href: "#start" }, "Back to the list"))];
  }
  const [item, next] = [items[place], () => go(at(place + 1))];
  return [
    h("div", { class: "bar" }, h("h2", null, `${name}: `, h("span", { id: "place" }, `${number(place + 1)} of ${number(items.length)}`)),
      place > 0 && keyed("a", "ArrowLeft", { class: "button", href: at(place - 1) }, "Previous"),
      keyed("a", "ArrowRight", { class: "button", href: at(place + 1) }, "Skip")),
    item.length > 1 ? groupCard(item, next) : pictureCard(item[0], question(queue, item[0]), next),
    h("p", { class: "actions" }, all),
  ];
}

function pictureView({ n }) {
  return [
    h("div", { class: "bar" }, h("h2", null, "One picture"), keyed("button", "Escape", { onclick: () => history.back() }, "Back")),
    pictureCard(Number(n), question("", Number(n)), show),
  ];
}
