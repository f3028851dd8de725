// Lays out an exam for review: a thumbnail for each file, the chosen file's editor, the findings and the documents.

class Review {
  #analysis;
  #chosen = {}; // the file's key, and the view of its picture
  #shown = {};

  constructor(analysis) {
    this.#analysis = analysis;
    this.editor = new Editor(analysis, (file, picture) => this.#choose(file, picture));
    this.documents = new ExamDocuments(analysis);
  }

  render() {
    const { review, events, corrections, files } = this.#analysis;
    byId("review").hidden = !review;
    if (!review) {
      this.documents.reset();
      this.#shown = {};
      this.#chosen = {};
      return;
    }
    const state = { review, events, corrections, files, chosen: this.#chosen };
    if (Object.entries(state).every(([name, value]) => this.#shown[name] === value)) return;
    byId("review").ariaBusy = !events;
    if (review !== this.#shown.review) {
      const reword = (message) => aboutFiles(message, this.#analysis);
      const goTo = (frame) => this.#goTo(frame);
      replaceKeepingFocus(byId("findings"), fetusCards(review.exam, goTo, reword));
      byId("note-list").replaceChildren(...notesOf(review.exam).map((note) => element("li", reword(note))));
    }
    this.#shown = state;
    this.#renderFiles();
    this.documents.render();
  }

  #renderFiles() {
    const { review, clips } = this.#analysis;
    // A file that was removed goes at once, and a file of another study is not part of this exam.
    const files = review.files.filter(({ source, status }) => clips.includes(source) && status !== "other_study");
    const isMeasured = ({ status, pictures }) => status === "used" && Object.keys(pictures[0].calipers).length;
    const chosen = files.find(({ key }) => key === this.#chosen.key) ?? files.find(isMeasured) ?? files[0];
    replaceKeepingFocus(
      byId("thumbnails"),
      files.map((file) => this.#thumbnail(file, file === chosen)),
    );
    byId("editor").hidden = !chosen;
    if (!chosen) return;
    if (!this.#chosen.key) this.#revealThumbnail();
    const view = chosen.key === this.#chosen.key && this.#chosen.view;
    const picture = chosen.pictures.find((each) => view && isSameView(viewOf(each), view)) ?? chosen.pictures[0];
    // The choice is remembered, so that a correction cannot move the editor to another file.
    Object.assign(this.#chosen, { key: chosen.key, view: picture && viewOf(picture) });
    this.editor.show(chosen, picture);
  }

  #thumbnail(file, isChosen) {
    const { review, corrections, clips } = this.#analysis;
    const [picture] = file.pictures;
    const taken = takenFor(corrections, file, picture);
    const isChanged = !taken.isExcluded && corrections.some((each) => isAbout(each, file));
    const image =
      picture?.preview && Object.assign(element("img"), { src: jpegUrl(picture.preview), alt: "", loading: "lazy" });
    const fetus = review.exam.fetuses.length > 1 && taken.fetus && tag("plain", `fetus ${taken.fetus}`);
    const others = new Set(file.pictures.map(({ label }) => label)).size - 1;
    const thumbnail = button(
      taken.isExcluded ? "button.thumbnail.excluded" : "button.thumbnail",
      () => this.#choose(file, picture),
      element(
        "span.image",
        image,
        element("span.number", `${file.clip + 1}`),
        element("span.tags", fetus, ...statusTags(file, picture, taken), isChanged && tag("changed", "✎ changed")),
      ),
      element("b", picture ? planeTitle(taken.label) : "No picture", others > 0 && ` and ${others} more`),
      picture && element("small.scale", scaleText(taken)),
      element("small.name", fileName(file, clips)),
    );
    return Object.assign(thumbnail, { ariaPressed: isChosen });
  }

  // Scrolls the list alone, and not the page.
  #revealThumbnail() {
    const list = byId("thumbnails");
    const { offsetLeft, offsetTop, offsetWidth, offsetHeight } = list.querySelector("[aria-pressed=true]");
    list.scrollTo(
      offsetLeft - (list.clientWidth - offsetWidth) / 2,
      offsetTop - (list.clientHeight - offsetHeight) / 2,
    );
  }

  #choose(file, picture) {
    this.#chosen = { key: file.key, view: picture && viewOf(picture) };
    this.render();
  }

  #goTo(frame) {
    const file = this.#analysis.review.files.find(({ clip }) => clip === frame.clip);
    this.#choose(file, { frame });
    this.#revealThumbnail();
    this.editor.surface.root.scrollIntoView({ block: "nearest" });
  }
}

// Replaces an element's children. If one of its buttons had the focus, the button now in that place gets it.
function replaceKeepingFocus(parent, children) {
  const position = [...parent.querySelectorAll("button")].indexOf(document.activeElement);
  parent.replaceChildren(...children);
  parent.querySelectorAll("button")[position]?.focus({ preventScroll: true });
}
