// Each class's kinds, with a field for a name. Kinds of one name are merged.

function kindCard(kind) {
  const { label, members, size, is_rare, is_often_wrong, errors, prototype } = audit.kinds[kind];
  const onchange = (event) => decide({ kind, name: event.target.value.trim() });
  return h("div", { class: "card kind" },
    h("input", { value: nameOfKind(kind), placeholder: `Name kind ${prototype}`, "aria-label": `Name of kind ${prototype} of ${audit.names[label]}`, onchange }),
    row(members.slice(0, 8)),
    h("p", null, h("a", { href: link("browse", { class: label, kind }) }, counted(size, "picture")), " ",
      is_rare && h("span", { class: "tag" }, "rare"), " ", is_often_wrong && h("span", { class: "tag bad" }, counted(errors.length, "mistake"))));
}

function kindsView() {
  const list = h("div");
  function fill(text, most) {
    const found = [...kindsOf].filter(([label]) => audit.names[label].toLowerCase().includes(text.toLowerCase()));
    list.replaceChildren(h("div", null,
      found.slice(0, most).map(([label, kinds]) => h("section", null, h("h3", null, className(label)), h("div", { class: "kinds" }, kinds.map(kindCard)))),
      !found.length && h("p", null, "No class has that in its name."),
      found.length > most && h("p", { class: "actions" }, h("button", { onclick: () => fill(text, 2 * most) }, `Show more of the ${number(found.length)} classes`))));
  }
  fill("", 20);
  return [
    h("h2", null, "Kinds"),
    h("p", { class: "note" }, "A kind is a group of similar pictures inside a class. Name it, and the next model answers with that name. Give two kinds one name to merge them. To move or split off some pictures, select them in Browse and name them there; the next audit shows them as a kind."),
    kindsOf.size > 6 && h("p", { class: "actions" }, h("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class", oninput: (event) => fill(event.target.value, 20) })),
    list,
  ];
}
