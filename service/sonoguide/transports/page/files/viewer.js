// A clip's result: the player, the timeline, the best frame and the downloads.

const PLANE_COLOURS = ["#60a5fa", "#a78bfa", "#f472b6", "#34d399", "#fbbf24", "#fb7185", "#22d3ee", "#a3e635"];
const STEP_US = 1e6 / 6;
const CSV_COLUMNS = [
  "time_us", "plane.label", "skill.score", "skill.missing", "probe.status", "probe.distance_deg",
  "probe.cue.manoeuvre", "probe.cue.direction", "probe.cue.degrees", "probe.cue.confidence",
];

const seconds = (timeUs) => `${(timeUs / 1e6).toFixed(1)} s`;

class Viewer {
  constructor(root, events) {
    this.frames = events.filter((event) => event.step);
    this.summary = events.at(-1).summary;
    this.endUs = this.frames.at(-1).step.time_us + STEP_US;
    root.innerHTML = `
      <p class="card notes" hidden></p>
      <div class="split">
        <section class="card player" aria-label="Player">
          <div class="timeline">
            <button class="play">Play</button>
            <canvas width="1200" height="180" tabindex="0" role="slider" aria-label="Skill and plane over time"
                    aria-valuemin="0" aria-valuemax="${this.frames.length - 1}"></canvas>
            <span class="time"></span>
            <ul class="legend"></ul>
          </div>
        </section>
        <aside class="card">
          <h2 class="best-title"></h2>
          <div class="best"></div>
          <ul class="legend drawings"></ul>
          <dl></dl>
          <div class="row"><button class="json">Download JSON</button><button class="csv">Download CSV</button></div>
        </aside>
      </div>`;
    this.find = (selector) => root.querySelector(selector);
    this.stage = new Stage(this.find(".player"));
    this.timeline = this.find(".timeline canvas");
    this.showSummary();
    this.showLegend();
    this.listen();
    this.seek(0);
  }

  listen() {
    this.find(".play").onclick = () => (this.timer ? this.pause() : this.play());
    this.find(".json").onclick = () => {
      download("result.json", JSON.stringify({ steps: this.frames.map(({ step }) => step), ...this.summary }));
    };
    this.find(".csv").onclick = () => download("result.csv", csv(this.frames.map(({ step }) => step)));
    this.timeline.onpointerdown = this.timeline.onpointermove = (event) => {
      if (event.buttons) this.seekTime((event.offsetX / this.timeline.clientWidth) * this.endUs);
    };
    this.timeline.onkeydown = (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1, PageDown: -6, PageUp: 6, Home: -Infinity, End: Infinity }[event.key];
      if (move) this.seek(this.index + move);
      else if (event.key === " ") this.find(".play").click();
      else return;
      event.preventDefault();
    };
  }

  play() {
    this.find(".play").textContent = "Pause";
    this.seek(this.index === this.frames.length - 1 ? 0 : this.index);
    const advance = () => {
      const [now, next] = [this.frames[this.index], this.frames[this.index + 1]];
      if (!next || !this.timeline.isConnected) return this.pause();
      this.timer = setTimeout(() => {
        this.seek(this.index + 1);
        advance();
      }, (next.step.time_us - now.step.time_us) / 1000);
    };
    advance();
  }

  pause() {
    clearTimeout(this.timer);
    this.timer = null;
    this.find(".play")?.replaceChildren("Play");
  }

  seekTime(timeUs) {
    this.seek(this.frames.findLastIndex(({ step }) => step.time_us <= timeUs));
  }

  seek(index) {
    this.index = Math.min(Math.max(index, 0), this.frames.length - 1);
    const time = seconds(this.frames[this.index].step.time_us);
    this.stage.show(this.frames[this.index]);
    this.find(".time").textContent = time;
    this.timeline.setAttribute("aria-valuenow", this.index);
    this.timeline.setAttribute("aria-valuetext", time);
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
      if (step.skill.score !== null) pen.lineTo(x((step.time_us + end) / 2), floor * (1 - step.skill.score));
    });
    pen.lineWidth = 4;
    pen.strokeStyle = "#e8eef5";
    pen.stroke();
    pen.fillStyle = "#5eead4";
    pen.fillRect(x(this.frames[this.index].step.time_us + STEP_US / 2) - 2, 0, 4, height);
  }

  showLegend() {
    const labels = Object.keys(this.frames[0].step.plane.probabilities).sort();
    this.colours = new Map(labels.map((label, index) => [label, PLANE_COLOURS[index % PLANE_COLOURS.length]]));
    this.colours.set("unknown", "#475569");
    const seen = new Set(this.frames.map(({ step }) => step.plane.label));
    const entries = [...seen].map((label) => [planeName(label), this.colours.get(label)]);
    if (this.summary.skill) entries.unshift(["skill, from 0 to 1", "#e8eef5"]);
    const drawings = Object.entries(LANDMARK_COLOURS).map(([name, colour]) => [LANDMARK_NAMES[name], colour]);
    for (const [list, items] of [[".timeline .legend", entries], [".drawings", [...drawings, ["gaze", "#fb923c"]]]]) {
      for (const [name, colour] of items) {
        this.find(list).appendChild(element("li", name)).style.setProperty("--colour", colour);
      }
    }
  }

  showSummary() {
    const { best, skill, notes } = this.summary;
    const list = (term, value, className = "") => {
      this.find("dl").append(element("dt", term), Object.assign(element("dd", ...value), { className }));
    };
    Object.assign(this.find(".notes"), { hidden: notes.length === 0, textContent: notes.join(" ") });
    this.find(".best-title").textContent = best ? `Best frame, at ${seconds(best.time_us)}` : "No frame shows the target";
    if (best) {
      const { preview } = this.frames.find(({ step }) => step.time_us === best.time_us);
      const stage = new Stage(this.find(".best"));
      stage.draw(preview, best.landmarks, [], "The best frame");
      const missing = best.landmarks?.missing;
      if (missing) stage.caption.textContent = missing.length ? `Not seen: ${landmarkNames(missing)}` : "Head, CSP and ventricle seen";
      if (best.head_circumference_mm) list("Head circumference", [`${best.head_circumference_mm.toFixed(1)} mm`], "figure");
      else if (missing) list("Head circumference", ["Needs a pixel size, and a whole head on a brain plane"]);
    }
    if (!skill) return;
    list("Skill over the clip", [skill.score.toFixed(2)], "figure");
    const windows = skill.best_windows.slice(0, 3).map(({ start_us, score }) => {
      return Object.assign(element("button", `${seconds(start_us)}: ${score.toFixed(2)}`), { onclick: () => this.seekTime(start_us) });
    });
    if (windows.length && this.frames.length > 1) list("Best moments", windows, "windows");
  }
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function csv(steps) {
  const cell = (step, column) => {
    const value = column.split(".").reduce((part, name) => part?.[name], step) ?? "";
    const text = Array.isArray(value) ? value.join(" ") : value;
    // A spreadsheet would run a label that starts like a formula.
    return typeof text === "string" && /\W/.test(text) ? `"${text.replace(/^(?=\W)/, "'").replaceAll('"', '""')}"` : text;
  };
  const rows = steps.map((step) => CSV_COLUMNS.map((column) => cell(step, column)));
  return [CSV_COLUMNS.map((column) => column.replaceAll(".", "_")), ...rows].join("\r\n") + "\r\n";
}

function download(name, text) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([text])) });
  link.click();
  URL.revokeObjectURL(link.href);
}
