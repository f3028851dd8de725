// Small helpers that build the document's elements. Text always goes in as text, and never as HTML.

// Returns a new element. `kind` is a tag with any classes, as in "p.note". A child that is null or false is skipped.
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

const button = (kind, onclick, ...children) => Object.assign(element(kind, ...children), { type: "button", onclick });
const section = (title, ...children) => element("section", element("h2", title), ...children);

function coloured(made, colour) {
  made.style.setProperty("--colour", colour);
  return made;
}

function filled(bar, share) {
  bar.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  return bar;
}

// Writes the text only if it has changed, because a screen reader announces a live region after every write.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const jpegUrl = (preview) => `data:image/jpeg;base64,${preview.jpeg}`;

async function loadImage(src) {
  const image = Object.assign(new Image(), { src });
  await image.decode();
  return image;
}

// Saves text or a blob as a file.
function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(element("a"), { download: name, href }).click();
  URL.revokeObjectURL(href);
}
