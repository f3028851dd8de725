// Shows a clip's result: the player, the summary and the downloads. A still has no player.

class Viewer {
  // `hasImu` says that an IMU log was given, which the steps cannot tell if the log misses all of them.
  // `target` is the anatomy that was judged. If it is null, the clip shows none, and no skill score is shown.
  constructor(parent, events, { hasImu = false, target } = {}) {
    this.target = target;
    this.summary = events.at(-1).summary;
    this.steps = events.filter(({ step }) => step).map(({ step }) => step);
    const withImu = ["mirrored", "warming_up", "sweep_needed", "ok"];
    this.hasImu = hasImu || this.steps.some(({ probe }) => withImu.includes(probe.status));
    const { best, notes } = this.summary;
    // The summary has the best frame's measurements.
    this.frames = events
      .filter(({ step }) => step)
      .map(({ step, preview }) => {
        const landmarks = step.time_us === best?.time_us ? best.landmarks : step.landmarks;
        const skill = target === null ? { ...step.skill, score: null, missing: [] } : step.skill;
        return { step: { ...step, landmarks, skill }, preview };
      });
    this.best = this.frames.find(({ step }) => step.time_us === best?.time_us);
    const [main, sections] = this.frames.length === 1 ? this.still() : this.clip();
    parent.replaceChildren(
      ...notes.map((note) => element("p.card.note", inWords(note))),
      element("div.split", main, element("aside.card.summary", ...sections, this.downloads())),
    );
  }

  still() {
    const [frame] = this.frames;
    const stage = new Stage();
    stage.show(frame, { withCue: false });
    const toFix = findings(frame.step);
    const sections = [
      this.best ? this.lengths() : this.noGoodView(),
      ...this.skill("Skill"),
      section("To fix", toFix.length ? element("ul.findings", ...toFix) : element("p.quiet", "No fault was found.")),
    ];
    const why = element("p.quiet", "A still gives no advice on moving the probe. Advice needs a clip.");
    return [element("div.card.still", stage.root, why), sections];
  }

  clip() {
    const player = new Player(this.frames, this.target === null ? {} : this.summary, this.hasImu);
    const sections = this.best ? [this.bestFrame(player), this.lengths()] : [this.noGoodView()];
    return [player.root, [...sections, ...this.skill("Skill over the clip", player), this.planes(player)]];
  }

  noGoodView() {
    const labels = new Set(this.steps.map(({ plane }) => plane.label));
    const isShown = (name) => ANATOMIES[name].planes.some((label) => labels.has(label));
    const others = Object.keys(ANATOMIES).filter((name) => name !== this.target && isShown(name));
    const hint = others.length ? ` It shows the ${others.join(" and the ")}: is the target right?` : "";
    const title = this.target === null ? "No plane that is measured" : `No good view of the ${this.target ?? "target"}`;
    return section(title, element("p.quiet", `Nothing is measured.${hint}`));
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
    const { measurements = [], withheld = [], pixel_size_mm, scale, ...rest } = this.best.step.landmarks ?? {};
    const { cardiothoracic_ratio: ratio, cardiothoracic_ratio_withheld: noRatio } = rest;
    const term = (names, convention) => {
      return element(
        "dt",
        names.map((name) => LENGTHS[name].title).join(", "),
        convention && element("small", `, ${convention}`),
      );
    };
    const list = element("dl.lengths");
    for (const { name, mm, low_mm, high_mm, convention } of measurements) {
      const interval = element("small", `${low_mm.toFixed(1)} to ${high_mm.toFixed(1)}`);
      list.append(
        element("div", term([name], convention), element("dd", element("b.figure", `${mm.toFixed(1)} mm`), interval)),
      );
    }
    if (ratio) {
      const figure = element("dd", element("b.figure", ratio.value.toFixed(2)), element("small", ratioRange(ratio)));
      list.append(element("div", element("dt", RATIO_TITLE), figure));
    } else if (noRatio) {
      list.append(element("div.withheld", element("dt", RATIO_TITLE), element("dd", `Not measured. ${noRatio}`)));
    }
    for (const reason of new Set(withheld.map((each) => each.reason))) {
      const names = withheld.filter((each) => each.reason === reason).map(({ name }) => name);
      list.append(element("div.withheld", term(names), element("dd", `Not measured. ${inWords(reason)}`)));
    }
    const source =
      scale && element("p", element("small", `A pixel is ${scaleText({ pixelSize: pixel_size_mm, scale })}.`));
    return section(measurements.length || ratio ? "Measurements, with 90% intervals" : "Measurements", list, source);
  }

  skill(title, player) {
    const { skill } = this.summary;
    if (!skill || this.target === null) return [];
    const bar = filled(element("span.bar"), skill.score);
    const made = section(
      this.target ? `${title}, for the ${this.target}` : title,
      element("p.gauge", element("b.figure", skill.score.toFixed(2)), bar),
    );
    const moments = (player ? skill.best_windows.slice(0, 3) : []).map(({ start_us, score }) => {
      return button("button.chip", () => player.goTo(start_us), `${seconds(start_us)}: ${score.toFixed(2)}`);
    });
    if (moments.length) made.append(element("div.chips", element("small", "Best moments"), ...moments));
    return [made];
  }

  // Lists the planes shown. A click on one goes to the frame that is likeliest to be that plane.
  planes(player) {
    const links = [...player.colours].map(([label, colour]) => {
      const steps = this.steps.filter(({ plane }) => plane.label === label);
      const chance = ({ plane }) => plane.probabilities[label];
      const surest = steps.reduce((one, other) => (chance(other) > chance(one) ? other : one));
      const time = element("small", seconds(steps.length * STEP_US));
      return coloured(
        button("button.chip.plane", () => player.goTo(surest.time_us), planeTitle(label), time),
        colour,
      );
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

// Returns one row for each step. It is the same table as `sonoguide analyze` writes.
function csv(steps, { best, skill }) {
  const rows = steps.map((step) => {
    const isBest = step.time_us === best?.time_us;
    const measured = (isBest && best.landmarks?.measurements) || [];
    return [
      ...STEP_COLUMNS.map((column) => column.split(".").reduce((part, name) => part?.[name], step)),
      skill?.score,
      Number(isBest),
      ...LENGTH_COLUMNS.map(([name, end]) => measured.find((each) => each.name === name)?.[end]),
      ...Object.values(RATIO_COLUMNS).map((field) => (isBest ? best.landmarks?.cardiothoracic_ratio?.[field] : null)),
    ];
  });
  const header = [...STEP_COLUMNS, "clip_skill_score", "best_frame", ...LENGTH_COLUMNS.map((parts) => parts.join("_"))];
  header.push(...Object.keys(RATIO_COLUMNS));
  const table = [header.map((column) => column.replaceAll(".", "_")), ...rows];
  return table.map((row) => `${row.map(csvCell)}\r\n`).join("");
}

// Keeps text from running as a formula, by the same rule as `reports/spreadsheets.py`.
function csvCell(value) {
  const cell = Array.isArray(value) ? value.join(" ") : (value ?? "");
  if (typeof cell !== "string") return cell;
  const text = cell.replace(/(?:^|[,;|\t\r\n])(?=[\s"]*[=+@-])| (?="*[=+@-]\S)/g, "$&'");
  return /[,;|\t\r\n"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
