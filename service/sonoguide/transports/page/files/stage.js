// Draws one step: its picture, the gaze map, the landmarks and the cue.

const LANDMARK_COLOURS = { head: "#5eead4", csp: "#fde047", ventricle: "#f0abfc" };
const LANDMARK_NAMES = { head: "head", csp: "CSP", ventricle: "ventricle" };
const ARROWS = { away: "↑", towards: "↓", right: "→", left: "←", clockwise: "↻", anticlockwise: "↺" };
const WITHHELD = {
  frozen: "No advice: the image is frozen",
  unfamiliar_imagery: "No advice: the models do not know this imagery",
  no_imu: "No advice without an IMU log",
  warming_up: "Warming up",
};

const planeName = (label) => label.replace("brain_", "").replaceAll("_", " ");
const landmarkNames = (names) => names.map((name) => LANDMARK_NAMES[name]).join(", ");

function cueText({ status, cue }) {
  if (!cue) return WITHHELD[status];
  if (cue.manoeuvre === "sweep") return "↕ Sweep a little";
  if (cue.manoeuvre === "hold") return "● Hold";
  const verb = cue.manoeuvre[0].toUpperCase() + cue.manoeuvre.slice(1);
  return `${ARROWS[cue.direction]} ${verb} ${cue.direction} ${Math.round(cue.degrees)}°`;
}

class Stage {
  constructor(parent) {
    parent.insertAdjacentHTML(
      "afterbegin",
      `<div class="stage"><canvas role="img" width="560" height="400"></canvas><div class="cue" hidden></div></div>
       <p class="caption"></p>`,
    );
    [this.canvas, this.cue, this.caption] = ["canvas", ".cue", ".caption"].map((part) => parent.querySelector(part));
  }

  show({ step, preview }) {
    this.cue.hidden = false;
    this.cue.textContent = cueText(step.probe);
    this.cue.dataset.kind = step.probe.cue?.manoeuvre ?? "none";
    const { score, missing } = step.skill;
    this.caption.textContent = [
      `Plane: ${planeName(step.plane.label)}`,
      score !== null && `skill ${score.toFixed(2)}`,
      step.probe.distance_deg !== null && `about ${Math.round(step.probe.distance_deg)}° off`,
      missing.length > 0 && `not seen: ${landmarkNames(missing)}`,
    ].filter(Boolean).join(" · ");
    this.draw(preview, step.landmarks, step.gaze.centres, this.caption.textContent);
  }

  async draw(preview, landmarks, centres, description) {
    const image = (this.latest = new Image());
    image.src = `data:image/jpeg;base64,${preview.jpeg}`;
    await image.decode();
    if (image !== this.latest) return;

    const [left, top, right, bottom] = preview.window;
    const width = (this.canvas.width = 840);
    const height = (this.canvas.height = Math.round((width * image.height) / image.width));
    this.canvas.setAttribute("aria-label", description);
    const pen = this.canvas.getContext("2d");
    pen.drawImage(image, 0, 0, width, height);
    // From here on, positions are in the original frame's pixels.
    pen.scale(width / (right - left), height / (bottom - top));
    pen.translate(-left, -top);
    for (const centre of centres ?? []) drawGaussian(pen, centre, preview.frame);
    pen.lineWidth = (2.5 * (right - left)) / width;
    for (const { name, points } of landmarks?.outlines ?? []) {
      pen.beginPath();
      for (const { x, y } of points) pen.lineTo(x, y);
      pen.closePath();
      pen.strokeStyle = LANDMARK_COLOURS[name];
      pen.stroke();
    }
  }
}

function drawGaussian(pen, { mean, covariance: [[xx, xy], [, yy]], weight }, [width, height]) {
  pen.save();
  pen.scale(width, height);
  // The covariance's Cholesky factor turns a round blob into this Gaussian.
  pen.transform(Math.sqrt(xx), xy / Math.sqrt(xx), 0, Math.sqrt(yy - (xy * xy) / xx), mean.x, mean.y);
  const glow = pen.createRadialGradient(0, 0, 0, 0, 0, 3);
  for (let step = 0; step <= 6; step++) {
    glow.addColorStop(step / 6, `rgb(251 146 60 / ${step < 6 ? 0.6 * Math.sqrt(weight) * Math.exp(-(step ** 2) / 8) : 0})`);
  }
  pen.fillStyle = glow;
  pen.fillRect(-3, -3, 6, 6);
  pen.restore();
}
