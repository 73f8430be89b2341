// The reviewer's work is a list of steps, so that any can be undone. The browser keeps it.

const STORE = `gmpcaps-review-${audit.id}`;
const steps = [];
const decided = new Map(); // by picture: { action, label }
const kindNames = new Map(); // by kind
const pictureKinds = new Map(); // by picture, where its kind was named by itself
let isKept = true;

function replay() {
  for (const map of [decided, kindNames, pictureKinds]) map.clear();
  for (const change of steps.flatMap((step) => step.changes)) {
    if ("kind" in change) kindNames.set(change.kind, change.name);
    for (const picture of change.pictures ?? []) {
      if ("name" in change) pictureKinds.set(picture, change.name);
      else if (change.action) decided.set(picture, change);
      else decided.delete(picture);
    }
  }
  const total = decided.size + kindNames.size + pictureKinds.size;
  const warning = isKept ? "" : ". Save before you leave: this browser does not keep them";
  document.getElementById("status").textContent = total ? counted(total, "decision") + warning : "";
  document.getElementById("undo").disabled = !steps.length;
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    isKept = false;
  }
  replay();
}

// Another tab may have added steps.
const restore = () => withStorage((storage) => steps.splice(0, Infinity, ...JSON.parse(storage.getItem(STORE) ?? "[]")));
const remember = () => withStorage((storage) => storage.setItem(STORE, JSON.stringify(steps)));

function decide(...changes) {
  steps.push({ changes, place: location.hash });
  remember();
}

function undo() {
  const step = steps.pop();
  remember();
  if (step) go(step.place);
}

const nameOfKind = (kind) => kindNames.get(kind) ?? audit.kinds[kind].name;
const titleOfKind = (kind) => nameOfKind(kind) || `kind ${audit.kinds[kind].prototype}`;
const isSettled = (pictures) => pictures.every((picture) => decided.has(picture));

function verdict(picture) {
  const { action, label } = decided.get(picture) ?? {};
  return { keep: "kept", drop: "dropped", relabel: `now ${label}` }[action];
}

// The rows of an earlier decisions file stay, so that the new file replaces it.
function rows() {
  const all = new Map(audit.earlier.map((row) => [row[0], row]));
  details.files.forEach((file, picture) => {
    let [, , action = "", label = "", kind = ""] = all.get(file) ?? [];
    const now = decided.get(picture);
    if (now && !(now.action === "keep" && action === "relabel")) [action, label] = [now.action, now.label ?? ""];
    // A kind belongs to its class, which a relabelled picture has left.
    kind = pictureKinds.get(picture) ?? (now?.action === "relabel" ? "" : (kindNames.get(kindOf[picture]) ?? kind));
    if (action || kind) all.set(file, [file, details.hashes[picture], action, label, action === "drop" ? "" : kind]);
    else all.delete(file);
  });
  return [["file", "sha256", "action", "label", "kind"], ...all.values()];
}

// An apostrophe keeps a spreadsheet from running a cell as a formula. Reading removes it.
function cell(text) {
  const isFormula = /^([\t\r\n]|\s*[=+\-@＝＋－＠])/.test(text) && !/^-[0-9]+(\.[0-9]+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

async function save() {
  await loaded.promise;
  const text = rows().map((row) => `${row.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  h("a", { href, download: "decisions.csv" }).click();
}

// A field for any label. A class that the data lacks needs a second word, since it may be a typo.
function otherLabel(relabel) {
  const field = h("input", { list: "classes", id: "other", placeholder: "Another label", "aria-label": "Another label", required: "" });
  function onsubmit(event) {
    event.preventDefault();
    const label = audit.names.includes(field.value) ? field.value : field.value.trim();
    const isKnown = audit.names.includes(label) || [...decided.values()].some((x) => x.label === label);
    if (label && (isKnown || confirm(`There is no class “${label}”. Add it? It needs three pictures.`))) relabel(label);
  }
  return h("form", { onsubmit }, field, h("button", null, "Relabel"));
}
