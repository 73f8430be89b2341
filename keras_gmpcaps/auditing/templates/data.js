// What the audit found. Pictures, classes and kinds are known by their numbers.

const audit = JSON.parse(document.getElementById("overview").textContent);

function unpack(text, Type) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = letters.charCodeAt(n);
  return new Type(bytes.buffer);
}

const [labels, suggested, kindOf] = [audit.labels, audit.suggested, audit.kindOf].map((x) => unpack(x, Int32Array));
const [percents, splits, looks] = [audit.percent, audit.splits, audit.looks].map((x) => unpack(x, Uint8Array));
const kindsOf = Map.groupBy(audit.kinds.keys(), (kind) => audit.kinds[kind].label);

// The first screen does without the details, which a large audit loads from beside the page.
let details = null;
const loaded = Promise.withResolvers();
function gotDetails(given) {
  details = { ...given, similar: unpack(given.similar, Int32Array), places: unpack(given.places, Uint16Array) };
  loaded.resolve();
}
function lostDetails() {
  document.querySelector("main").before(h("p", { class: "card", role: "alert" }, "The folder “thumbnails” is missing. Keep it beside this page."));
}

function similarTo(picture) {
  const count = details.similar.length / labels.length;
  return [...details.similar.subarray(count * picture, count * (picture + 1))];
}

function typicalOf(label, without) {
  const kinds = (kindsOf.get(label) ?? []).map((kind) => audit.kinds[kind].members);
  const inTurn = [...Array(12).keys()].flatMap((rank) => kinds.map((members) => members[rank]));
  return inTurn.filter((x) => x !== undefined && x !== without).slice(0, 4);
}

// Each queue's items are lists of pictures, in the order of review.
const alone = (pictures) => pictures.map((picture) => [picture]);
const isGrave = (group) => group.labels_differ || group.is_leak;
const queues = {
  shortcuts: { name: "Against a shortcut", items: alone(audit.findings.shortcuts.pictures) },
  conflicts: { name: "Copies that conflict or leak", items: audit.copies.filter(isGrave).map((x) => x.members) },
  labels: { name: "Wrong labels", items: alone(audit.findings.labels.pictures) },
  outliers: { name: "Pictures that do not belong", items: alone(audit.findings.outliers.pictures) },
  quality: { name: "Spoiled pictures", items: alone(audit.findings.quality.pictures) },
  copies: { name: "Copies", items: audit.copies.filter((x) => !isGrave(x)).map((x) => x.members) },
  errors: { name: "Mistakes on a weak kind", items: alone(audit.kinds.filter((x) => x.is_often_wrong).flatMap((x) => x.open)) },
};

// Builds an element. Text is only ever added as text.
function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element[key] = value;
    else if (value !== false && value !== undefined) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === ""));
  return element;
}

const named = (text) => h("bdi", null, text);
const className = (label) => h("b", null, named(audit.names[label]));
const number = (count) => count.toLocaleString("en");
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const percent = (share) => `${share < 1 ? Math.min(Math.round(100 * share), 99) : 100}%`;
const link = (view, options) => `#${view}?${new URLSearchParams(options)}`;
