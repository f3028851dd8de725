// Draws one step: its picture, the gaze map, the landmarks, the calipers and the cue, and what is wrong with it.

// A report has no service to ask for these two, so they are copies. A test holds them equal to the service's.
const ANATOMIES = {
  head: {
    planes: ["brain_transventricular", "brain_transthalamic", "brain_transcerebellar"],
    landmarks: ["head", "csp", "ventricle"],
    measurements: { hc: "Head circumference", bpd: "Biparietal diameter", ofd: "Occipitofrontal diameter" },
  },
  abdomen: { planes: ["abdomen"], landmarks: ["abdomen", "stomach"], measurements: { ac: "Abdominal circumference" } },
  femur: { planes: ["femur"], landmarks: ["femur"], measurements: { fl: "Femur length" } },
};
const REMEDIES = {
  shadow: "A shadow hides part of the image. Add gel, and slide the probe past whatever casts it.",
  blur: "The image is blurred. Hold the probe still, and set the focus at the anatomy's depth.",
  too_bright: "The image is too bright. Turn the gain down until fluid is black.",
  too_dark: "The image is too dark. Turn the gain up.",
  too_small: "The anatomy is too small. Zoom in, or lessen the depth, until it fills a third of the image.",
  cut_off: "Part of the anatomy is outside the image. Zoom out, or bring it to the middle.",
  too_far_left: "The anatomy lies to the left. Slide the probe towards the image's left to centre it.",
  too_far_right: "The anatomy lies to the right. Slide the probe towards the image's right to centre it.",
  oblique: "The midline or the bone slopes. Rock the probe, heel to toe, until it lies level.",
};

const STEP_US = 1e6 / 6;
const CANVAS_WIDTH = 1120;
const LANDMARK_COLOURS = ["#5eead4", "#93c5fd", "#f0abfc"]; // in the anatomy's order
const CALIPER_COLOUR = "#fde047";
const GAZE_COLOUR = "#fb923c";
const ARROWS = { away: "↑", towards: "↓", right: "→", left: "←", clockwise: "↻", anticlockwise: "↺" };
const NO_ADVICE = {
  frozen: "No advice: the image is frozen",
  unfamiliar_imagery: "No advice: the models do not know this imagery",
  no_imu: "No advice without an IMU log",
  warming_up: "Warming up",
};
const NO_PICTURE = "No picture: the echoes could not be told from printed text.";

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const landmarkName = (name) => (/[aeiou]/.test(name) ? name : name.toUpperCase());

function planeName(label) {
  if (label === "unknown") return "No standard plane";
  return capitalised(label.split("_").map((word) => (/^\d/.test(word) ? word.toUpperCase() : word)).join(" "));
}

// `kind` is a tag with any classes, as in "p.note". Children that are strings stay text.
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

const button = (kind, onclick, ...children) => Object.assign(element(kind, ...children), { type: "button", onclick });

function coloured(made, colour) {
  made.style.setProperty("--colour", colour);
  return made;
}

function filled(bar, share) {
  bar.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  return bar;
}

// A screen reader announces a live region again whenever it is written to.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function cueText({ status, cue }) {
  if (!cue) return NO_ADVICE[status] ?? "No advice";
  if (cue.manoeuvre === "sweep") return "↕ Sweep a little";
  if (cue.manoeuvre === "hold") return "● Hold";
  const purpose = cue.confidence > 0.5 ? "" : " to see more";
  return `${ARROWS[cue.direction]} ${capitalised(cue.manoeuvre)} ${cue.direction} ${Math.round(cue.degrees)}°${purpose}`;
}

// The anatomy that is outlined, or else that of the plane, or else the target, whose landmarks are missing.
function anatomyOf({ landmarks, plane, skill }) {
  const having = (part, name) => Object.values(ANATOMIES).find((anatomy) => anatomy[part].includes(name));
  return (
    having("landmarks", landmarks?.outlines[0]?.name) ??
    having("planes", plane.label) ??
    having("landmarks", skill.missing[0])
  );
}

// What to mend in a frame, as the items of a list.
function findings({ skill, notes }) {
  const faults = skill.faults.map((fault) => {
    const [what, ...remedy] = (REMEDIES[fault] ?? `${fault}.`).split(/(?<=\.) /);
    return element("li", element("b", what), ` ${remedy.join(" ")}`);
  });
  const missing = skill.missing.length ? [`Not seen: ${skill.missing.map(landmarkName).join(", ")}.`] : [];
  return [...faults, ...[...missing, ...notes].map((text) => element("li", text))];
}

// A frame with what is drawn on it, or the reason why there is none.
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
    const image = new Image();
    this.latest = image;
    image.src = `data:image/jpeg;base64,${preview.jpeg}`;
    await image.decode();
    if (image !== this.latest) return;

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
    pen.lineWidth = (1.75 * (right - left)) / Math.max(this.canvas.clientWidth, 320); // alike on any screen
    pen.shadowColor = "#000"; // or a line would vanish on bone
    pen.shadowBlur = 4;
    for (const outline of landmarks?.outlines ?? []) drawOutline(pen, outline);
    drawCalipers(pen, landmarks?.measurements ?? []);
  }
}

// A picture with its cue, its lengths, a caption and a legend.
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

  show({ step, preview }, { withCue = true } = {}) {
    const { plane, skill, probe, gaze, landmarks } = step;
    this.cue.hidden = !withCue;
    this.cue.textContent = cueText(probe);
    this.cue.dataset.kind = probe.cue?.manoeuvre ?? "none";
    const lengths = landmarks?.measurements ?? [];
    this.readout.textContent = lengths.map(({ name, mm }) => `${name.toUpperCase()} ${mm.toFixed(1)} mm`).join("\n");
    this.caption.replaceChildren(element("b", planeName(plane.label)));
    if (skill.score !== null) this.caption.append(` · skill ${skill.score.toFixed(2)}`);
    if (probe.distance_deg !== null) this.caption.append(` · about ${Math.round(probe.distance_deg)}° off`);

    const names = (landmarks && anatomyOf(step)?.landmarks) ?? [];
    const entries = names.map((name) => [landmarkName(name), landmarkColour(name)]);
    if (lengths.length) entries.push(["calipers", CALIPER_COLOUR]);
    if (gaze.centres?.length) entries.push(["where to look", GAZE_COLOUR]);
    this.legend.replaceChildren(...(preview ? entries : []).map(([name, colour]) => coloured(element("li", name), colour)));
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

// As a scanner draws them: a cross at each end, and dots between.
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
    glow.addColorStop(step / 6, GAZE_COLOUR + Math.round(255 * opacity).toString(16).padStart(2, "0"));
  }
  pen.fillStyle = glow;
  pen.fillRect(-3, -3, 6, 6);
  pen.restore();
}
