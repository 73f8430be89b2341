// Every picture, filtered. Only the rows in view exist, so that any number scrolls alike.

const selection = new Set();
let onScroll = null;

function filtered(options) {
  const text = (options.search ?? "").normalize().toLowerCase();
  const columns = Object.entries({ class: labels, kind: kindOf, look: looks, split: splits }).filter(([key]) => options[key]);
  const pool = options.finding === "decided" ? decided.keys() : (queues[options.finding]?.items.flat() ?? labels.keys());
  return [...pool].filter((x) => columns.every(([key, column]) => column[x] === Number(options[key]))
    && (!text || details.files[x].toLowerCase().includes(text)));
}

function filters(options, changed) {
  function menu(key, title, entries) {
    const onchange = (event) => changed({ [key]: event.target.value, ...(key === "class" && { kind: "" }) });
    const option = ([value, text]) => h("option", { value, selected: String(value) === options[key] && "" }, text);
    return entries.length > 1 && h("select", { id: key, "aria-label": title, onchange }, [["", `Any ${title.toLowerCase()}`], ...entries].map(option));
  }
  const findings = Object.entries(queues).filter(([, x]) => x.items.length).map(([key, x]) => [key, x.name]);
  const oninput = (event) => changed({ search: event.target.value }, true);
  return h("div", { class: "actions" },
    h("input", { id: "search", type: "search", placeholder: "File name", "aria-label": "File name", value: options.search, oninput }),
    menu("class", "Class", [...audit.names.entries()]),
    menu("kind", "Kind", (options.class ? (kindsOf.get(Number(options.class)) ?? []) : []).map((x) => [x, titleOfKind(x)])),
    menu("look", "Look", [...new Set(looks)].sort().map((x) => [x, `look ${x}`])),
    menu("split", "Split", [...audit.splitNames.entries()]),
    menu("finding", "Finding", [...findings, ["decided", "Decided"], ["all", "All pictures"]]));
}

function selectionBar(pictures, redraw) {
  function settle(...changes) {
    decide(...changes);
    selection.clear();
    redraw(true);
  }
  const chosen = [...selection];
  const kind = h("input", { id: "kind-name", placeholder: "Name their kind", "aria-label": "Name their kind", required: "" });
  const asSuggested = [...Map.groupBy(chosen.filter((x) => suggested[x] !== labels[x]), (x) => suggested[x])];
  const select = (some) => () => (selection.clear(), some.forEach((x) => selection.add(x)), redraw(true));
  return [
    h("span", { id: "count" }, chosen.length ? `${number(chosen.length)} selected` : counted(pictures.length, "picture")),
    h("button", { id: "select", onclick: select(chosen.length ? [] : pictures) }, chosen.length ? "Select none" : "Select all"),
    chosen.length > 0 && [
      h("button", { onclick: () => settle({ pictures: chosen, action: "keep" }) }, "Keep"),
      h("button", { onclick: () => settle({ pictures: chosen, action: "drop" }) }, "Drop"),
      asSuggested.length > 0 && h("button", { onclick: () => settle(...asSuggested.map(([label, own]) => ({ pictures: own, action: "relabel", label: audit.names[label] }))) }, "Relabel as suggested"),
      otherLabel((label) => settle({ pictures: chosen, action: "relabel", label })),
      h("form", { onsubmit: (event) => (event.preventDefault(), settle({ pictures: chosen, name: kind.value.trim() })) }, kind, h("button", null, "Name")),
    ],
  ].flat().filter(Boolean);
}

function browseView(options) {
  const [grid, bar, cells] = [h("div", { id: "grid" }), h("div", { class: "actions sticky" }), new Map()];
  let pictures = filtered(options);

  function cell(picture) {
    const onchange = () => (selection.delete(picture) || selection.add(picture), redraw(false));
    const box = h("input", { type: "checkbox", "aria-label": `Select ${details.files[picture]}`, checked: selection.has(picture) && "", onchange });
    return h("div", { class: "cell" }, tile(picture), box, h("small", null, named(audit.names[labels[picture]])));
  }

  function layOut() {
    const columns = Math.max(Math.floor(grid.clientWidth / 112), 3);
    const [width, top] = [grid.clientWidth / columns, -grid.getBoundingClientRect().top];
    const height = width + 22;
    grid.style.height = `${Math.ceil(pictures.length / columns) * height}px`;
    const first = Math.max(Math.floor(top / height) - 2, 0) * columns;
    const end = Math.min((Math.ceil((top + innerHeight) / height) + 2) * columns, pictures.length);
    for (const [place, element] of cells) if (place < first || place >= end) element.remove(), cells.delete(place);
    // From the end, so that the Tab key meets them in their order.
    for (let place = end - 1; place >= first; place--) {
      if (!cells.has(place)) cells.set(place, grid.insertBefore(cell(pictures[place]), cells.get(place + 1) ?? null));
      cells.get(place).style.cssText = `width: ${width}px; left: ${(place % columns) * width}px; top: ${Math.floor(place / columns) * height}px`;
    }
  }

  function redraw(withCells) {
    const hadFocus = bar.contains(document.activeElement);
    bar.replaceChildren(...selectionBar(pictures, redraw));
    if (hadFocus) bar.querySelector("#select").focus();
    if (withCells) cells.clear(), grid.replaceChildren(), layOut();
  }

  function changed(changes, isTyping) {
    Object.assign(options, changes);
    history.replaceState(null, "", link("browse", options));
    selection.clear();
    pictures = filtered(options);
    if (isTyping) redraw(true);
    else show(Object.keys(changes)[0]);
  }

  selection.clear();
  redraw(false);
  onScroll = layOut;
  return [h("h2", null, "Browse"), filters(options, changed), bar, grid];
}

// Each picture is a dot in its class's colour, near those that are like it.
function mapView(options) {
  const [side, canvas] = [1600, h("canvas", { id: "map", width: 1600, height: 1600, role: "img", "aria-label": "A map of all pictures. Browse lists the same." })];
  const context = canvas.getContext("2d");
  const at = (picture) => [0, 1].map((axis) => 60 + (details.places[2 * picture + axis] / 65535) * (side - 120));
  const colour = (label) => `oklch(65% .17 ${(label * 137.5 + 20) % 360})`;
  const dot = Math.max(3, Math.min(14, 500 / Math.sqrt(labels.length)));
  labels.forEach((label, picture) => {
    context.fillStyle = colour(label);
    context.fillRect(...at(picture), dot, dot);
  });
  const nearest = (x, y) => labels.reduce((best, _, n) => (distance(n, x, y) < distance(best, x, y) ? n : best), 0);
  const distance = (picture, x, y) => Math.hypot(at(picture)[0] - x, at(picture)[1] - y);
  canvas.onclick = (event) => go(link("picture", { n: nearest(...[event.offsetX, event.offsetY].map((v) => (v * side) / canvas.clientWidth)) }));
  const largest = [...audit.kinds.keys()].sort((a, b) => audit.kinds[b].size - audit.kinds[a].size).slice(0, 40);
  const pin = (kind) => {
    const { members, label } = audit.kinds[kind];
    const [left, top] = at(members[0]).map((v) => `${(100 * v) / side}%`);
    const title = `${audit.names[label]}, ${titleOfKind(kind)}`;
    return h("a", { class: "pin", href: link("browse", { class: label, kind }), title, "aria-label": title, style: `left: ${left}; top: ${top}; border-color: ${colour(label)}` }, thumbnail(members[0]));
  };
  const legend = [...kindsOf.keys()].slice(0, 30).map((label) => h("a", { href: link("browse", { class: label }) }, h("i", { style: `background: ${colour(label)}` }), named(audit.names[label])));
  return [h("h2", null, "Map"), h("p", { class: "note" }, "Similar pictures lie close together. Click a dot for its picture, or a small picture for its kind."),
    h("p", { class: "actions legend" }, legend), h("div", { class: "card map" }, canvas, largest.map(pin))];
}
