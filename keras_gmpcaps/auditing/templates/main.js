// The address says what is shown, so that Back and a reload keep the place.

const VIEWS = { start: startView, review: reviewView, picture: pictureView, browse: browseView, kinds: kindsView, map: mapView };
const main = document.querySelector("main");
const scrolled = new Map(); // by address
let shownAddress = null;

function show(focus) {
  const [name, query] = location.hash.slice(1).split("?");
  const view = Object.hasOwn(VIEWS, name) ? name : "start";
  if (view !== "start" && !details) return loaded.promise.then(() => show());
  scrolled.set(shownAddress, scrollY);
  [shownAddress, onScroll] = [location.hash, null];
  main.replaceChildren(h("div", null, VIEWS[view](Object.fromEntries(new URLSearchParams(query)))));
  document.querySelector("footer").hidden = view !== "start";
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${view}` ? "page" : null;
  (document.getElementById(focus) ?? main).focus({ preventScroll: true });
  onScroll?.();
  scrollTo(0, (view === "browse" && scrolled.get(shownAddress)) || 0);
}

// It draws at once: a second key may come before the browser reports the new address.
function go(address) {
  if (address !== location.hash) history.pushState(null, "", address || "#start");
  show();
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.id === "other") return main.focus({ preventScroll: true });
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input:not([type=checkbox]), select")) return;
  const key = event.key.length > 1 ? event.key : event.key.toLowerCase();
  const target = key === "u" ? document.getElementById("undo") : [...main.querySelectorAll("[data-key]")].find((x) => x.dataset.key === key);
  if (key === "l") document.getElementById("other")?.focus();
  else if (target?.hash) go(target.hash);
  else if (!target) return;
  else if (!event.repeat) target.click();
  event.preventDefault();
});
addEventListener("hashchange", () => shownAddress !== location.hash && show());
addEventListener("storage", restore);
for (const name of ["scroll", "resize"]) addEventListener(name, () => onScroll?.());
document.getElementById("undo").onclick = undo;
document.getElementById("save").onclick = save;
document.getElementById("classes").append(...audit.names.map((value) => h("option", { value })));
restore();
show();
