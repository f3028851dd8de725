// Starts the page, switches between its two modes, and takes the key.

const isPractising = () => location.hash === "#practise";

function showMode() {
  const mode = isPractising() ? "practise" : "analyse";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${mode}`;
    byId(`${link.hash.slice(1)}-mode`).hidden = link.hash !== `#${mode}`;
  }
  if (isPractising()) startPractice();
  else stopPractice();
}

// Once a key is accepted, in either mode, the analysis that was waiting for it goes on.
addEventListener("access", () => {
  if (!analysis.error?.needsKey) return;
  if (analysis.clips.length) analysis.start();
  else analysis.cancel();
});

for (const list of [form.elements.target, byId("practice-target")]) {
  list.append(...TARGETS.map((name) => new Option(capitalised(name), name)));
}
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  if (isPractising()) startPractice();
  else if (analysis.clips.length && !analysis.events) analysis.start();
  else
    checkAccess().then(
      () => analysis.error && analysis.cancel(),
      (error) => analysis.fail(error),
    );
};
addEventListener("hashchange", showMode);
render();
showMode();
if (!isPractising()) checkAccess().catch(() => {}); // asks for a key at once, if one is needed
