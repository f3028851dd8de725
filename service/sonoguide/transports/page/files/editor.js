// Shows one file of an exam at full size, and turns what a person does to it into corrections.

const FETUSES = [..."ABCDEFGH"];

class Editor {
  file = null;
  picture = null;

  #analysis;
  #mode = "calipers"; // or "placing" or "scale"
  #showsScreen = false; // the whole frame with its text, in place of the service's picture
  #scenes = null;
  #shown = {};

  constructor(analysis, onSelect) {
    this.#analysis = analysis;
    this.onSelect = onSelect;
    this.surface = new Surface({
      onMove: () => this.#renderReading(),
      onChange: (burst) => this.#calipersMoved(burst),
      onPlaced: () => this.#pointsPlaced(),
    });
    byId("surface").replaceWith(this.surface.root);
    this.#listen();
  }

  // Shows a picture of a file. It keeps the zoom and the tool in use if it is the same frame as before.
  show(file, picture) {
    const frameKey = `${file.key}/${picture && Object.values(viewOf(picture))}`;
    if (frameKey !== this.#shown.frameKey) {
      this.#shown = { frameKey };
      this.#mode = "calipers";
      this.#showsScreen = false;
      this.#scenes?.stop();
      this.#scenes = new SceneLoader(this.surface);
      this.surface.dragged = null;
    }
    Object.assign(this, { file, picture });
    this.render();
  }

  render() {
    if (this.#mode === "calipers" && this.surface.dragged === null) this.surface.setPoints(this.#calipers);
    this.#renderHeading();
    this.#renderControls();
    this.#renderReading();
    this.#scenes.show(this.file, this.picture, {
      isWholeScreen: this.#showsScreen || this.#mode === "scale" || !this.picture?.preview,
      withOutlines: this.#mode === "calipers" && !this.#taken.isExcluded,
      settings: this.#analysis.settings,
    });
  }

  get #taken() {
    return takenFor(this.#analysis.corrections, this.file, this.picture);
  }

  get #names() {
    return lengthsOn(this.#taken.label);
  }

  get #calipers() {
    const { calipers, isExcluded } = this.#taken;
    return (!isExcluded && (calipers ?? this.picture?.calipers[this.#names[0]])) || [];
  }

  // In a file with several pictures, a change is for the one on show.
  get #view() {
    return this.file.pictures.length > 1 ? viewOf(this.picture) : {};
  }

  #correct(change, view, burst) {
    this.#analysis.correct(withChange(this.#analysis.corrections, this.file, change, view), burst);
  }

  #toggleExclusion() {
    const { corrections } = this.#analysis;
    const exclusion = changeOf(corrections, this.file, "exclude", this.picture); // of the file, or of this view
    if (exclusion) this.#analysis.correct(corrections.filter((each) => each !== exclusion));
    else this.#correct({ exclude: true });
  }

  #listen() {
    const reset = () => this.#analysis.correct(this.#analysis.corrections.filter((each) => !isAbout(each, this.file)));
    const actions = {
      exclude: () => this.#toggleExclusion(),
      "exclude-view": () => this.#correct({ exclude: true }, viewOf(this.picture)),
      reset,
      "undo-here": () => this.#analysis.travel("undo"),
      "zoom-in": () => this.surface.zoomBy(1.5),
      "zoom-out": () => this.surface.zoomBy(1 / 1.5),
      remove: () => this.#analysis.remove(this.file.source),
      place: () => this.#use("placing"),
      "set-scale": () => this.#use("scale"),
      "stop-tool": () => this.#use("calipers"),
      "whole-screen": () => {
        this.#showsScreen = !this.#showsScreen;
        this.render();
      },
    };
    for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
    byId("plane").onchange = ({ target }) => this.#correct({ label: target.value }, this.#view, "plane");
    byId("fetus").onchange = ({ target }) => target.value && this.#correct({ fetus: target.value }, {}, "fetus");
    byId("ruler-cm").oninput = () => this.#renderReading();
    byId("scale-form").onsubmit = (event) => {
      event.preventDefault();
      this.#setScale();
    };
    byId("editor").onkeydown = ({ key }) => {
      if (key === "Escape" && this.#mode !== "calipers") this.#use("calipers");
    };
  }

  #use(mode) {
    const before = this.#mode;
    this.#mode = mode;
    byId("scale-form").reset();
    if (mode === "scale") this.surface.place(2);
    if (mode === "placing") this.surface.place(LENGTHS[this.#names[0]].along === "perimeter" ? 3 : 2);
    this.render();
    if (mode === "calipers") byId(before === "scale" ? "set-scale" : "place").focus({ preventScroll: true });
    else this.surface.root.scrollIntoView({ block: "nearest" });
  }

  #pointsPlaced() {
    const { points } = this.surface;
    const placed = points.length === 3 ? ellipseThrough(...points) : points;
    if (lengthAlong("short_axis", placed) < 1) return this.#use(this.#mode); // three points on a line
    this.surface.setPoints(placed);
    if (this.#mode === "scale") {
      this.#renderReading();
      return byId("ruler-cm").focus();
    }
    this.#mode = "calipers";
    this.#calipersMoved();
    this.surface.handles[0].focus({ preventScroll: true });
  }

  #calipersMoved(burst) {
    if (this.#mode !== "calipers") return;
    const calipers = this.surface.points.map(({ x, y }) => ({ x: Number(x.toFixed(2)), y: Number(y.toFixed(2)) }));
    this.#correct({ calipers, name: this.#names[0] }, viewOf(this.picture), burst);
  }

  // The pixel size that the two points on the ruler give, or NaN.
  get #rulerPixelSize() {
    const { points } = this.surface;
    return points.length === 2 ? (10 * typedNumber(byId("ruler-cm").value)) / distance(...points) : NaN;
  }

  #setScale() {
    const typed = byId("own-pixel-size").value.trim();
    const size = typed ? typedNumber(typed) : Number(this.#rulerPixelSize.toPrecision(5));
    if (!isWithin(size, RANGES.pixel_size_mm)) {
      const range = `A pixel must be from ${RANGES.pixel_size_mm.join(" to ")} mm.`;
      return setText(byId("hint"), size ? range : "Click two marks and give their distance, or type a pixel size.");
    }
    this.#correct({ pixel_size_mm: size }, this.#view);
    this.#use("calipers");
  }

  #renderHeading() {
    const { file, picture } = this;
    const taken = this.#taken;
    setText(byId("editor-title"), `${file.clip + 1}. ${fileName(file, this.#analysis.clips)}`);
    byId("editor-tags").replaceChildren(...statusTags(file, picture, taken), ...(picture ? [scaleTag(taken)] : []));
    showMessage(byId("changes"), taken.changes.length ? `✎ You changed its ${changesText(taken)}` : null);
    if (this.#shown.file === file && this.#shown.picture === picture) return;
    Object.assign(this.#shown, { file, picture });
    const inOrder = file.pictures.toSorted(({ frame: a }, { frame: b }) => a.pane - b.pane || a.time_us - b.time_us);
    const views = inOrder.map((each) => {
      const where = file.is_still ? `image ${each.frame.pane + 1}` : seconds(each.frame.time_us);
      const chip = button(
        "button.chip",
        () => this.onSelect(file, each),
        planeTitle(each.label),
        element("small", where),
      );
      return Object.assign(chip, { ariaPressed: each === picture });
    });
    replaceKeepingFocus(byId("views"), views.length > 1 ? views : []);
    const reasons = (picture?.withheld ?? []).map(({ reason }) => reason);
    if (picture?.cardiothoracic_ratio_withheld) reasons.push(picture.cardiothoracic_ratio_withheld);
    const notes = new Set([...file.notes, ...reasons, ...(picture?.remedies ?? [])]);
    byId("file-notes").replaceChildren(...[...notes].map((note) => element("li", aboutFiles(note, this.#analysis))));
  }

  #renderControls() {
    const { file, picture } = this;
    const { exam } = this.#analysis.review;
    const { label, fetus, isExcluded } = this.#taken;
    const planes = [...exam.planes.map((plane) => plane.label), "unknown"];
    setOptions(
      byId("plane"),
      planes.map((each) => [each, planeTitle(each)]),
      label,
    );
    const lastFetus = FETUSES.indexOf([fetus ?? "A", ...exam.fetuses.map(({ name }) => name)].toSorted().at(-1));
    const fetuses = FETUSES.slice(0, lastFetus + 2).map((name) => [name, name]);
    setOptions(byId("fetus"), fetus ? fetuses : [["", "–"], ...fetuses], fetus ?? "");

    const isIdle = this.#mode === "calipers";
    const canEdit = Boolean(picture) && !isExcluded;
    byId("file-tools").hidden = !isIdle;
    byId("scale-form").hidden = this.#mode !== "scale";
    byId("stop-tool").hidden = isIdle;
    for (const id of ["plane", "fetus", "set-scale"]) byId(id).disabled = !canEdit;
    byId("place").disabled = !canEdit || !this.#names.length;
    byId("exclude").hidden = !picture;
    setText(byId("exclude"), isExcluded ? "Include" : "Exclude");
    byId("exclude-view").hidden = !canEdit || file.pictures.length < 2;
    byId("reset").hidden = !this.#analysis.corrections.some((each) => isAbout(each, file));
    byId("undo-here").hidden = !this.#analysis.history.past.length;
    byId("remove").hidden = file.source.isZip;
    byId("whole-screen").hidden = !picture?.preview || this.#mode === "scale";
    byId("whole-screen").ariaPressed = this.#showsScreen;
  }

  // Writes the lengths under the picture as the calipers move, and says what to do next.
  #renderReading() {
    const { points, wanted, dragged } = this.surface;
    const { label, pixelSize, calipers, isExcluded } = this.#taken;
    const isOwn = Boolean(calipers) || dragged !== null;
    const lengths = this.#names.flatMap((name) => {
      const measured = this.picture?.measurements.find((each) => each.name === name);
      if (this.#mode !== "calipers" || !points.length || !pixelSize || !(isOwn || measured)) return [];
      const isFinal = measured && this.#analysis.events && dragged === null;
      const mm = isFinal ? measured.mm : lengthAlong(LENGTHS[name].along, points) * pixelSize;
      return element("span", `${name.toUpperCase()} `, element("b", `${mm.toFixed(1)} mm`));
    });
    const ratio = this.#mode === "calipers" && label === this.picture?.label && this.picture.cardiothoracic_ratio;
    if (ratio) lengths.push(element("span", "CTR ", element("b", ratio.value.toFixed(2))));
    byId("reading").replaceChildren(...lengths);

    let hint = "Drag a caliper, or move it with the arrow keys.";
    if (!this.picture) hint = "";
    else if (isExcluded) hint = "This is excluded, so the exam does not use it.";
    else if (this.#mode === "scale") hint = this.#scaleHint;
    else if (wanted)
      hint = ["Click one end.", "Click the other end.", "Click the edge, at either side."][points.length];
    else if (ratio) hint = "The ratio is of these two outlines' areas. If either is wrong, exclude the picture.";
    else if (!this.#names.length) hint = "Nothing is measured on this plane. If it is the wrong one, choose another.";
    else if (!points.length) hint = "There are no calipers here. Press Place calipers to measure it yourself.";
    else if (!pixelSize) hint = "This file has no scale, so it gives no length. Press Set scale.";
    setText(byId("hint"), hint);
  }

  get #scaleHint() {
    const { length } = this.surface.points;
    if (length < 2) return ["Click a mark on the ruler.", "Click another mark, far from the first."][length];
    const size = this.#rulerPixelSize;
    return size > 0 ? `That makes a pixel ${size.toPrecision(3)} mm.` : "Type how far apart the two marks are.";
  }
}

// Fills a list with [value, title] pairs. It leaves a list that has them already, which may be open.
function setOptions(list, options, value) {
  if ([...list.options].map((option) => option.value).join() !== options.map(([each]) => each).join()) {
    list.replaceChildren(...options.map(([each, title]) => new Option(title, each)));
  }
  if (list.value !== value) list.value = value;
}
