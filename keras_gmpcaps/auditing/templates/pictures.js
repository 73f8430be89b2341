// Thumbnails are cut from sheets. A large picture comes from the page, or from its own file.

const sheetAddresses = new Map();

function sheetOf(picture) {
  const sheet = Math.floor(picture / audit.across ** 2);
  if (!audit.sheets) return `thumbnails/${sheet}.jpg`;
  if (!sheetAddresses.has(sheet)) {
    const bytes = unpack(audit.sheets[sheet].split(",")[1], Uint8Array);
    sheetAddresses.set(sheet, URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" })));
  }
  return sheetAddresses.get(sheet);
}

function thumbnail(picture) {
  const { across } = audit;
  const [x, y] = [picture % across, Math.floor(picture / across) % across].map((n) => (100 * n) / (across - 1));
  const style = `background: url("${sheetOf(picture)}") ${x}% ${y}% / ${100 * across}%`;
  return h("span", { class: "thumbnail", style });
}

function tile(picture, href = link("picture", { n: picture })) {
  const name = details?.files[picture] ?? `A picture of ${audit.names[labels[picture]]}`;
  const mark = verdict(picture);
  return h("a", { class: "tile", href, title: name, "aria-label": mark ? `${name}, ${mark}` : name },
    thumbnail(picture), mark && h("span", { class: `mark ${decided.get(picture).action}` }, mark));
}

const row = (pictures, href) => h("div", { class: "row" }, pictures.map((picture) => tile(picture, href)));

function large(picture) {
  const path = details.paths?.[picture].split("/").map((part) => encodeURIComponent(part.toWellFormed())).join("/");
  const src = details.sharp[picture]?.address ?? path;
  const small = h("span", { role: "img", "aria-label": details.files[picture] }, thumbnail(picture));
  const frame = h("div", { class: "large" }, small);
  // The thumbnail stays if the file has moved, or if a browser cannot show its format.
  const image = h("img", { alt: details.files[picture], onload: () => frame.replaceChildren(image) });
  if (src) image.src = src;
  return frame;
}

// The picture in grey, under orange where it speaks for the suggested class.
function evidenceMap(picture) {
  const { address, evidence, box } = details.sharp[picture] ?? {};
  if (!evidence) return null;
  const cells = h("canvas", { width: evidence[0].length, height: evidence.length });
  const orange = evidence.flat().flatMap((value) => [255, 110, 0, 200 * (value / 99) ** 0.7]);
  cells.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(orange), cells.width), 0, 0);
  const canvas = h("canvas", { role: "img", "aria-label": "The evidence map" });
  const image = h("img", { src: address });
  image.onload = () => {
    const [width, height] = ([canvas.width, canvas.height] = [image.width, image.height]);
    const context = canvas.getContext("2d");
    context.drawImage(image, 0, 0);
    context.globalCompositeOperation = "saturation";
    context.fillRect(0, 0, width, height);
    context.globalCompositeOperation = "source-over";
    context.drawImage(cells, box[0] * width, box[1] * height, (box[2] - box[0]) * width, (box[3] - box[1]) * height);
  };
  return h("figure", { class: "evidence" }, canvas, h("figcaption", null, "Orange: where it looks like ", className(suggested[picture])));
}
