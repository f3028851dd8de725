// A clip's result: the player, the summary and the downloads. A still has no player.

const PLANE_COLOURS = ["#60a5fa", "#f472b6", "#34d399", "#fbbf24", "#a78bfa", "#fb7185", "#22d3ee", "#a3e635"];
const NO_PLANE_COLOUR = "#475569";
const SEEK_KEYS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -6, PageUp: 6, Home: -Infinity, End: Infinity };
const STEP_COLUMNS = [
  "time_us", "plane.label", "skill.score", "skill.missing", "probe.status", "probe.distance_deg",
  "probe.cue.manoeuvre", "probe.cue.direction", "probe.cue.degrees", "probe.cue.confidence", "skill.faults",
];
const LENGTH_TITLES = Object.assign({}, ...Object.values(ANATOMIES).map(({ measurements }) => measurements));

const seconds = (timeUs) => `${(timeUs / 1e6).toFixed(1)} s`;
const section = (title, ...children) => element("section", element("h2", title), ...children);

class Viewer {
  constructor(parent, events) {
    this.summary = events.at(-1).summary;
    this.steps = events.filter(({ step }) => step).map(({ step }) => step);
    const { best, notes } = this.summary;
    // The summary has the best frame's measurements.
    this.frames = events.filter(({ step }) => step).map(({ step, preview }) => {
      return { step: step.time_us === best?.time_us ? { ...step, landmarks: best.landmarks } : step, preview };
    });
    this.best = this.frames.find(({ step }) => step.time_us === best?.time_us);
    const [main, sections] = this.frames.length === 1 ? this.still() : this.clip();
    parent.replaceChildren(
      ...notes.map((note) => element("p.card.note", note)),
      element("div.split", main, element("aside.card.summary", ...sections, this.downloads())),
    );
  }

  still() {
    const [frame] = this.frames;
    const stage = new Stage();
    stage.show(frame, { withCue: false });
    const toMend = findings(frame.step);
    const sections = [
      this.best ? this.lengths() : section("No good view of the target", this.otherPlanes()),
      ...this.skill("Skill"),
      section("To mend", toMend.length ? element("ul.findings", ...toMend) : element("p.quiet", "No fault was found.")),
    ];
    return [element("div.card.still", stage.root), sections];
  }

  clip() {
    const player = new Player(this.frames, this.summary);
    const sections = this.best
      ? [this.bestFrame(player), this.lengths()]
      : [section("No good view of the target", this.otherPlanes())];
    return [player.root, [...sections, ...this.skill("Skill over the clip", player), this.planes(player)]];
  }

  otherPlanes() {
    const labels = new Set(this.steps.map(({ plane }) => plane.label));
    const targets = Object.keys(ANATOMIES).filter((name) => ANATOMIES[name].planes.some((label) => labels.has(label)));
    const hint = targets.length ? ` It shows the ${targets.join(" and the ")}: is the target right?` : "";
    return element("p.quiet", `Nothing is measured.${hint}`);
  }

  bestFrame(player) {
    const { step, preview } = this.best;
    const picture = new Picture();
    picture.draw(preview, { landmarks: step.landmarks, description: "The best frame" });
    const link = button("button.best", () => player.goTo(step.time_us), picture.root);
    link.title = "Go to the best frame";
    link.ariaLabel = link.title;
    return section(`Best frame, at ${seconds(step.time_us)}`, link);
  }

  lengths() {
    const { measurements = [], withheld = [] } = this.best.step.landmarks ?? {};
    const term = (names) => element("dt", names.map((name) => LENGTH_TITLES[name] ?? name).join(", "));
    const list = element("dl.lengths");
    for (const { name, mm, low_mm, high_mm } of measurements) {
      const interval = element("small", `${low_mm.toFixed(1)} to ${high_mm.toFixed(1)}`);
      list.append(element("div", term([name]), element("dd", element("b.figure", `${mm.toFixed(1)} mm`), interval)));
    }
    for (const reason of new Set(withheld.map((each) => each.reason))) {
      const names = withheld.filter((each) => each.reason === reason).map(({ name }) => name);
      list.append(element("div.withheld", term(names), element("dd", `Not measured. ${reason}`)));
    }
    return section(measurements.length ? "Measurements, with 90% intervals" : "Measurements", list);
  }

  skill(title, player) {
    const { skill } = this.summary;
    if (!skill) return [];
    const bar = filled(element("span.bar"), skill.score);
    const made = section(title, element("p.gauge", element("b.figure", skill.score.toFixed(2)), bar));
    const moments = (player ? skill.best_windows.slice(0, 3) : []).map(({ start_us, score }) => {
      return button("button.chip", () => player.goTo(start_us), `${seconds(start_us)}: ${score.toFixed(2)}`);
    });
    if (moments.length) made.append(element("div.chips", element("small", "Best moments"), ...moments));
    return [made];
  }

  // Each leads to the frame that is likeliest to be that plane.
  planes(player) {
    const links = [...player.colours].map(([label, colour]) => {
      const steps = this.steps.filter(({ plane }) => plane.label === label);
      const chance = ({ plane }) => plane.probabilities[label];
      const surest = steps.reduce((one, other) => (chance(other) > chance(one) ? other : one));
      const time = element("small", seconds(steps.length * STEP_US));
      return coloured(button("button.chip.plane", () => player.goTo(surest.time_us), planeName(label), time), colour);
    });
    return section("Planes shown", element("div.chips", ...links));
  }

  downloads() {
    const json = () => JSON.stringify({ steps: this.steps, ...this.summary });
    return element(
      "div.row",
      button("button", () => download("result.json", json()), "Download JSON"),
      button("button", () => download("result.csv", csv(this.steps, this.summary)), "Download CSV"),
    );
  }
}

class Player {
  constructor(frames, summary) {
    this.frames = frames;
    this.summary = summary;
    this.endUs = frames.at(-1).step.time_us + STEP_US;
    const labels = new Set(frames.map(({ step }) => step.plane.label));
    const hasNoPlane = labels.delete("unknown");
    this.colours = new Map([...labels].map((label, index) => [label, PLANE_COLOURS[index % PLANE_COLOURS.length]]));
    if (hasNoPlane) this.colours.set("unknown", NO_PLANE_COLOUR);

    this.stage = new Stage();
    this.toggle = button("button.play", () => (this.timer ? this.pause() : this.play()), "Play");
    this.time = element("span.time");
    this.timeline = Object.assign(element("canvas.timeline"), {
      width: 1200, height: 160, tabIndex: 0, role: "slider",
      ariaLabel: "Skill and plane over time", ariaValueMin: 0, ariaValueMax: frames.length - 1,
    });
    this.findings = element("ul.findings");
    const key = summary.skill ? "The line is skill, from 0 to 1. The band is the plane." : "The band is the plane.";
    const controls = element("div.controls", this.toggle, this.timeline, this.time, element("small", key));
    this.root = element("section.card.player", this.stage.root, controls, this.findings);
    this.root.ariaLabel = "Player";
    this.listen();
    this.seek(0);
  }

  listen() {
    const { timeline } = this;
    const scrub = ({ pointerId, offsetX }) => {
      if (timeline.hasPointerCapture(pointerId)) this.seekTime((offsetX / timeline.clientWidth) * this.endUs);
    };
    timeline.onpointermove = scrub;
    timeline.onpointerdown = (event) => {
      timeline.setPointerCapture(event.pointerId);
      this.pause();
      scrub(event);
    };
    timeline.onkeydown = (event) => {
      if (event.key in SEEK_KEYS) this.seek(this.index + SEEK_KEYS[event.key]);
      else if (event.key === " ") this.toggle.click();
      else return;
      event.preventDefault();
    };
  }

  play() {
    this.toggle.textContent = "Pause";
    this.seek(this.index === this.frames.length - 1 ? 0 : this.index);
    const advance = () => {
      const next = this.frames[this.index + 1];
      if (!next || !this.root.isConnected) return this.pause();
      this.timer = setTimeout(() => {
        this.seek(this.index + 1);
        advance();
      }, (next.step.time_us - this.frames[this.index].step.time_us) / 1000);
    };
    advance();
  }

  pause() {
    clearTimeout(this.timer);
    this.timer = null;
    this.toggle.textContent = "Play";
  }

  goTo(timeUs) {
    this.pause();
    this.seekTime(timeUs);
    this.root.scrollIntoView({ block: "nearest" });
  }

  seekTime(timeUs) {
    this.seek(this.frames.findLastIndex(({ step }) => step.time_us <= timeUs));
  }

  seek(index) {
    this.index = Math.min(Math.max(index, 0), this.frames.length - 1);
    const frame = this.frames[this.index];
    this.stage.show(frame);
    this.findings.replaceChildren(...findings(frame.step));
    this.time.textContent = seconds(frame.step.time_us);
    this.timeline.ariaValueNow = this.index;
    this.timeline.ariaValueText = this.time.textContent;
    this.drawTimeline();
  }

  drawTimeline() {
    const { width, height } = this.timeline;
    const pen = this.timeline.getContext("2d");
    const x = (timeUs) => (timeUs / this.endUs) * width;
    const floor = height - 34;
    pen.clearRect(0, 0, width, height);
    pen.fillStyle = "#5eead41f";
    for (const { start_us, end_us } of this.summary.skill?.best_windows.slice(0, 1) ?? []) {
      pen.fillRect(x(start_us), 0, x(end_us - start_us + STEP_US), floor);
    }
    pen.beginPath();
    this.frames.forEach(({ step }, index) => {
      const end = this.frames[index + 1]?.step.time_us ?? this.endUs;
      pen.fillStyle = this.colours.get(step.plane.label);
      pen.fillRect(x(step.time_us), floor + 6, x(end - step.time_us) + 1, height);
      if (step.skill.score !== null) pen.lineTo(x((step.time_us + end) / 2), 4 + (floor - 4) * (1 - step.skill.score));
    });
    pen.lineWidth = 4;
    pen.lineJoin = "round";
    pen.strokeStyle = "#e8eef5";
    pen.stroke();
    pen.fillStyle = "#5eead4";
    pen.fillRect(x(this.frames[this.index].step.time_us + STEP_US / 2) - 3, 0, 6, height);
  }
}

// One row for each step. It is the same table as `sonoguide analyze` writes.
function csv(steps, { best, skill }) {
  const lengths = Object.keys(LENGTH_TITLES).flatMap((name) => ["mm", "low_mm", "high_mm"].map((end) => [name, end]));
  const rows = steps.map((step) => {
    const isBest = step.time_us === best?.time_us;
    const measured = (isBest && best.landmarks?.measurements) || [];
    return [
      ...STEP_COLUMNS.map((column) => column.split(".").reduce((part, name) => part?.[name], step)),
      skill?.score,
      Number(isBest),
      ...lengths.map(([name, end]) => measured.find((each) => each.name === name)?.[end]),
    ];
  });
  const header = [...STEP_COLUMNS, "clip_skill_score", "best_frame", ...lengths.map((parts) => parts.join("_"))];
  const table = [header.map((column) => column.replaceAll(".", "_")), ...rows];
  return table.map((row) => `${row.map(csvCell)}\r\n`).join("");
}

function csvCell(value) {
  const text = Array.isArray(value) ? value.join(" ") : (value ?? "");
  if (typeof text !== "string" || /^[a-z0-9]\w*$|^$/i.test(text)) return text;
  // A spreadsheet would run a label that starts like a formula.
  return `"${text.replace(/^(?=[^\p{L}\p{N}])/u, "'").replaceAll('"', '""')}"`;
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(element("a"), { download: name, href }).click();
  URL.revokeObjectURL(href);
}
