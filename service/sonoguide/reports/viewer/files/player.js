// Plays a clip's steps, with a timeline of its skill scores and planes.

const PLANE_COLOURS = ["#60a5fa", "#f472b6", "#34d399", "#fbbf24", "#a78bfa", "#fb7185", "#22d3ee", "#a3e635"];
const NO_PLANE_COLOUR = "#475569";
const SEEK_KEYS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -6, PageUp: 6, Home: -Infinity, End: Infinity };

class Player {
  constructor(frames, summary, hasImu) {
    this.hasImu = hasImu;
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
      width: 1200,
      height: 160,
      tabIndex: 0,
      role: "slider",
      ariaLabel: "Skill and plane over time",
      ariaValueMin: 0,
      ariaValueMax: frames.length - 1,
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
      this.timer = setTimeout(
        () => {
          this.seek(this.index + 1);
          advance();
        },
        (next.step.time_us - this.frames[this.index].step.time_us) / 1000,
      );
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
    this.stage.show(frame, { hasImu: this.hasImu });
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
