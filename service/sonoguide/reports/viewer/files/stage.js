// Draws one step of a scan: its picture, with the gaze map, the landmarks, the calipers and the cue.

const CANVAS_WIDTH = 1120;
const LANDMARK_COLOURS = ["#5eead4", "#93c5fd", "#f0abfc", "#86efac"]; // in the anatomy's order
const CALIPER_COLOUR = "#fde047";
const GAZE_COLOUR = "#fb923c";
const NO_PICTURE = "No picture: the echoes could not be told from printed text.";

// Returns the anatomy that is outlined. Failing that, it is the plane's, and then the target's.
function anatomyOf({ landmarks, plane, skill }) {
  const having = (part, name) => Object.values(ANATOMIES).find((anatomy) => anatomy[part].includes(name));
  return (
    having("landmarks", landmarks?.outlines[0]?.name) ??
    having("planes", plane.label) ??
    having("landmarks", skill.missing[0])
  );
}

// Returns a list item whose first sentence, which says what is wrong, is bold.
function remedyItem(text) {
  const [what, ...remedy] = text.split(/(?<=\.) /);
  return element("li", element("b", what), ` ${remedy.join(" ")}`);
}

// Returns a list item for each thing to fix in a step's frame.
function findings({ skill, notes }) {
  const faults = skill.faults.map((fault) => remedyItem(REMEDIES[fault] ?? `${fault}.`));
  const missing = skill.missing.length ? [`Not seen: ${skill.missing.map(landmarkName).join(", ")}.`] : [];
  return [...faults, ...[...missing, ...notes.map(inWords)].map((text) => element("li", text))];
}

// Shows a frame with its drawings, or says why there is no picture.
class Picture {
  constructor() {
    this.canvas = Object.assign(element("canvas"), { width: 560, height: 400, role: "img" });
    this.blank = Object.assign(element("span.blank"), { hidden: true });
    this.root = element("span.picture", this.canvas, this.blank);
  }

  clear(reason) {
    this.latest = null;
    this.canvas.getContext("2d").reset();
    this.canvas.ariaLabel = reason;
    this.blank.hidden = false;
    this.blank.textContent = reason;
  }

  async draw(preview, { landmarks, centres, description }) {
    if (!preview) return this.clear(NO_PICTURE);
    const loading = (this.latest = loadImage(jpegUrl(preview)));
    const image = await loading;
    if (loading !== this.latest) return;

    const [left, top, right, bottom] = preview.window;
    const height = Math.round((CANVAS_WIDTH * image.height) / image.width);
    Object.assign(this.canvas, { width: CANVAS_WIDTH, height, ariaLabel: description });
    this.blank.hidden = true;
    const pen = this.canvas.getContext("2d");
    pen.drawImage(image, 0, 0, CANVAS_WIDTH, height);
    // From here on, positions are in the original frame's pixels.
    pen.scale(CANVAS_WIDTH / (right - left), height / (bottom - top));
    pen.translate(-left, -top);
    for (const centre of centres ?? []) drawGaussian(pen, centre, preview.frame);
    pen.lineWidth = (1.75 * (right - left)) / Math.max(this.canvas.clientWidth, 320); // the same on any screen
    pen.shadowColor = "#000"; // so that a line shows on bright bone
    pen.shadowBlur = 4;
    for (const outline of landmarks?.outlines ?? []) drawOutline(pen, outline);
    drawCalipers(pen, landmarks?.measurements ?? []);
  }
}

// Shows a picture with its cue, its lengths, a caption and a legend.
class Stage {
  constructor() {
    this.picture = new Picture();
    this.cue = Object.assign(element("span.cue"), { hidden: true });
    this.readout = element("span.readout");
    this.caption = element("p.caption");
    this.legend = element("ul.legend");
    this.picture.root.append(this.cue, this.readout);
    this.root = element("div.stage", this.picture.root, element("div.under", this.caption, this.legend));
  }

  clear(reason) {
    this.picture.clear(reason);
    this.cue.hidden = true;
    for (const part of [this.cue, this.readout, this.caption, this.legend]) part.replaceChildren();
  }

  show({ step, preview }, { withCue = true, hasImu = false } = {}) {
    const { plane, skill, probe, gaze, landmarks } = step;
    this.cue.hidden = !withCue;
    this.cue.textContent = cueText(probe, hasImu);
    if (probe.cue?.explores) this.cue.append(element("small", EXPLORING));
    this.cue.dataset.kind = probe.cue?.explores ? "explore" : (probe.cue?.manoeuvre ?? "none");
    const lengths = landmarks?.measurements ?? [];
    const figures = lengths.map(({ name, mm }) => `${name.toUpperCase()} ${mm.toFixed(1)} mm`);
    if (landmarks?.cardiothoracic_ratio) figures.push(`CTR ${landmarks.cardiothoracic_ratio.value.toFixed(2)}`);
    this.readout.textContent = figures.join("\n");
    this.caption.replaceChildren(element("b", planeTitle(plane.label)));
    if (skill.score !== null) this.caption.append(` · skill ${skill.score.toFixed(2)}`);
    const distance = shownDistance(probe);
    if (distance !== null) this.caption.append(` · about ${Math.round(distance)}° off`);

    const names = (landmarks && anatomyOf(step)?.landmarks) ?? [];
    const entries = names.map((name) => [landmarkName(name), landmarkColour(name)]);
    if (lengths.length) entries.push(["calipers", CALIPER_COLOUR]);
    if (gaze.centres?.length) entries.push(["where to look", GAZE_COLOUR]);
    this.legend.replaceChildren(
      ...(preview ? entries : []).map(([name, colour]) => coloured(element("li", name), colour)),
    );
    this.picture.draw(preview, { landmarks, centres: gaze.centres, description: this.caption.textContent });
  }
}

function landmarkColour(name) {
  const position = Math.max(0, ...Object.values(ANATOMIES).map(({ landmarks }) => landmarks.indexOf(name)));
  return LANDMARK_COLOURS[position % LANDMARK_COLOURS.length];
}

function drawOutline(pen, { name, points }) {
  pen.beginPath();
  for (const { x, y } of points) pen.lineTo(x, y);
  pen.closePath();
  pen.strokeStyle = landmarkColour(name);
  pen.stroke();
}

// Draws calipers as a scanner does, with a cross at each end and dots between.
function drawCalipers(pen, measurements) {
  const arm = 4 * pen.lineWidth;
  const crosses = new Path2D();
  const spans = new Path2D();
  for (const { calipers } of measurements) {
    calipers.forEach(({ x, y }, index) => {
      crosses.addPath(new Path2D(`M${x - arm} ${y}h${2 * arm}M${x} ${y - arm}v${2 * arm}`));
      spans[index % 2 ? "lineTo" : "moveTo"](x, y);
    });
  }
  pen.strokeStyle = CALIPER_COLOUR;
  pen.stroke(crosses);
  pen.setLineDash([pen.lineWidth, arm]);
  pen.stroke(spans);
}

function drawGaussian(pen, { mean, covariance: [[xx, xy], [, yy]], weight }, [width, height]) {
  pen.save();
  pen.scale(width, height);
  // The covariance's Cholesky factor turns a round blob into this Gaussian.
  pen.transform(Math.sqrt(xx), xy / Math.sqrt(xx), 0, Math.sqrt(yy - (xy * xy) / xx), mean.x, mean.y);
  const glow = pen.createRadialGradient(0, 0, 0, 0, 0, 3);
  for (let step = 0; step <= 6; step++) {
    const opacity = step < 6 ? 0.6 * Math.sqrt(weight) * Math.exp(-(step ** 2) / 8) : 0;
    glow.addColorStop(
      step / 6,
      GAZE_COLOUR +
        Math.round(255 * opacity)
          .toString(16)
          .padStart(2, "0"),
    );
  }
  pen.fillStyle = glow;
  pen.fillRect(-3, -3, 6, 6);
  pen.restore();
}
