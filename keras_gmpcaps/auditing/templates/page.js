"use strict";

const viewer = document.getElementById("viewer");
const filter = document.getElementById("filter");
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };
let viewed = null;

function neighbour(picture, step) {
  const pictures = [...picture.closest(".set").querySelectorAll(".picture")];
  return pictures.at((pictures.indexOf(picture) + step) % pictures.length);
}

function view(picture) {
  const small = picture.querySelector("img");
  const large = viewer.querySelector("img");
  viewed = picture;
  large.src = small.src;
  large.alt = document.getElementById("file").textContent = small.alt;
  large.classList.toggle("coarse", Math.max(small.naturalWidth, small.naturalHeight) <= 64);
  for (const field of viewer.querySelectorAll("[data-field]")) {
    field.textContent = picture.dataset[field.dataset.field];
  }
  if (!viewer.open) viewer.showModal();
}

function showClasses(text) {
  const classes = [...document.querySelectorAll(".class")];
  for (const each of classes) {
    each.hidden = !each.querySelector("h3").textContent.toLowerCase().includes(text.toLowerCase());
  }
  const none = classes.every((each) => each.hidden);
  document.getElementById("no-match").textContent = none ? "No class has that in its name." : "";
}

// A link may lead to a kind whose class is folded, or filtered out.
function reveal(hash) {
  const folded = document.getElementById(hash.slice(1))?.closest(".class");
  if (!folded) return;
  if (folded.hidden) showClasses((filter.value = ""));
  folded.open = true;
}

// Tab stops once in each set of pictures, since a page has thousands.
for (const set of document.querySelectorAll(".set")) {
  set.querySelectorAll(".picture").forEach((picture, place) => (picture.tabIndex = place ? -1 : 0));
}

document.addEventListener("click", ({ target }) => {
  if (target.closest(".picture")) view(target.closest(".picture"));
  else if (target.closest("a")) reveal(target.closest("a").hash);
  else if (target.dataset.step) view(neighbour(viewed, Number(target.dataset.step)));
  else if (target === viewer) viewer.close(); // its backdrop
});

document.addEventListener("keydown", (event) => {
  const step = STEPS[event.key];
  if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
  if (viewer.open) view(neighbour(viewed, step));
  else if (event.target.matches(".picture")) neighbour(event.target, step).focus();
  else return;
  event.preventDefault();
});

viewer.addEventListener("close", () => viewed.focus());
filter?.addEventListener("input", () => showClasses(filter.value.trim()));
reveal(location.hash);
