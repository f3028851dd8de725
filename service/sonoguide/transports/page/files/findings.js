// Shows what an exam found of each fetus: its flags, weight, age, measurements and checklist.

const AGE_SOURCES = {
  age: "as given",
  lmp: "by the last period",
  edd: "by the due date",
  dicom: "from the DICOM files",
};

const weeksAndDays = (days) => `${Math.floor(Math.round(days) / 7)} w ${Math.round(days) % 7} d`;
const grams = (weight) => Math.round(weight).toLocaleString("en-GB");
// The charts' tails are too uncertain for a figure.
const percentileText = (value) => (value < 1 ? "<1" : value > 99 ? ">99" : value.toFixed(0));
const changedMark = () => Object.assign(element("span.mark", "✎"), { role: "img", title: "Changed by a person" });

// Returns a card for each fetus. `goTo` shows a frame in the editor, and `reword` rewrites a message.
function fetusCards(exam, goTo, reword) {
  const noteCount = notesOf(exam).length;
  const showNotes = () => byId("notes").scrollIntoView({ block: "center" });
  return exam.fetuses.map((fetus) =>
    element(
      "section.card.fetus",
      element(
        "div.title",
        element("h2", exam.fetuses.length > 1 ? `Fetus ${fetus.name}` : "Findings"),
        noteCount > 0 && button("button.tag.poor", showNotes, `${counted(noteCount, "note")} to read`),
      ),
      headline(fetus, exam),
      element("ul.flags", ...fetus.flags.map(({ text }) => element("li.flag", reword(text)))),
      measurementTable(fetus, goTo, reword),
      element("div.checklist", ...fetus.planes.map((plane) => checklistItem(plane, goTo))),
    ),
  );
}

// Returns an exam's notes, but for those that a flag repeats.
const notesOf = ({ notes, flags }) => notes.filter((note) => !flags.some(({ text }) => text === note));

function headline(fetus, { given_age_days, given_age_source }) {
  const figure = (title, value, ...details) => {
    return element(
      "div",
      element("small", title),
      element("b", value),
      ...details.map((text) => element("small", text)),
    );
  };
  const weight = fetus.weight_g
    ? figure("Weight", `${grams(fetus.weight_g)} g`, `${grams(fetus.weight_low_g)} to ${grams(fetus.weight_high_g)} g`)
    : figure("Weight", "–", "not estimated");
  const age = fetus.age_days
    ? figure(
        "Age by size",
        weeksAndDays(fetus.age_days),
        [fetus.age_low_days, fetus.age_high_days].map(weeksAndDays).join(" to "),
      )
    : figure("Age by size", "–", "not estimated");
  weight.title = fetus.weight_formula ?? "";
  age.title = fetus.age_formula ?? "";
  const dates = given_age_days ? `${weeksAndDays(given_age_days)}, ${AGE_SOURCES[given_age_source]}` : "not given";
  return element("div.headline", weight, age, element("p", element("small", "Age by dates: "), dates));
}

function measurementTable(fetus, goTo, reword) {
  const rows = fetus.measurements.map((length) => {
    const { name, mm, low_mm, high_mm, convention, frame, corrected } = length;
    return element(
      "tr",
      element(
        "th",
        figureLink(name, frame, goTo),
        corrected && changedMark(),
        convention && element("small", convention),
      ),
      element(
        "td",
        element("b", `${mm.toFixed(1)} mm`),
        element("small", `${low_mm.toFixed(1)} to ${high_mm.toFixed(1)}`),
      ),
      ...percentileCells(length.percentile, length.percentile_low, length.percentile_high),
    );
  });
  const ratio = fetus.cardiothoracic_ratio;
  const thorax = fetus.planes.find(({ label }) => ANATOMIES.thorax.planes.includes(label))?.best;
  const ratioLink = figureLink("ctr", thorax, goTo, RATIO_TITLE);
  if (ratio) {
    const figure = element("td", element("b", ratio.value.toFixed(2)), element("small", ratioRange(ratio)));
    rows.push(element("tr", element("th", ratioLink, element("small", "by area")), figure, ...percentileCells(null)));
  }
  if (fetus.weight_percentile !== null) {
    const cells = percentileCells(fetus.weight_percentile, fetus.weight_percentile_low, fetus.weight_percentile_high);
    const title = Object.assign(element("th", "Weight", element("small", fetus.weight_chart)), { colSpan: 2 });
    rows.push(element("tr", title, ...cells));
  }
  const hasPercentiles = fetus.measurements.some(({ percentile }) => percentile !== null);
  const titles = ["", "90% interval", hasPercentiles ? "Percentile" : ""].map((title) =>
    element("td", element("small", title)),
  );
  titles.at(-1).colSpan = 2;
  const reasons = [...Map.groupBy(fetus.withheld, ({ reason }) => reason)].map(([reason, lengths]) => {
    const names = lengths.flatMap(({ name }) => [", ", figureLink(name, bestFrameFor(name, fetus), goTo)]).slice(1);
    return element("p.unmeasured", ...names, element("b", " not measured. "), reword(reason));
  });
  if (thorax && !ratio) {
    const reason = fetus.cardiothoracic_ratio_withheld;
    reasons.push(element("p.unmeasured", ratioLink, element("b", " not measured. "), reason));
  }
  return element("div", rows.length > 0 && element("table.biometry", element("tr", ...titles), ...rows), ...reasons);
}

// Returns a measurement's short name, as a link to its frame if it has one.
function figureLink(name, frame, goTo, title = LENGTHS[name].title) {
  const link = frame
    ? button("button.link", () => goTo(frame), name.toUpperCase())
    : element("abbr", name.toUpperCase());
  return Object.assign(link, { title });
}

// Returns the frame on which a length that was withheld could be measured.
function bestFrameFor(name, { planes }) {
  const { measuredPlanes } = Object.values(ANATOMIES).find(({ measurements }) => name in measurements);
  const shown = planes.filter(({ label, best }) => best && measuredPlanes.includes(label));
  return (shown.find(({ status }) => status === "good") ?? shown[0])?.best;
}

// Returns a percentile in figures, and on a track whose band is the 10th to the 90th.
function percentileCells(value, low, high) {
  if (value === null) return [element("td"), element("td")];
  const track = element(value < 10 || value > 90 ? "span.track.unusual" : "span.track");
  for (const [name, at] of Object.entries({ value, low, high })) track.style.setProperty(`--${name}`, `${at}%`);
  const [from, to] = [low, high].map(percentileText);
  const range = from === to ? "" : `${from} to ${to}`;
  return [element("td", element("b", percentileText(value)), element("small", range)), element("td", track)];
}

function checklistItem({ label, status, best, corrected }, goTo) {
  const sign = element("span.sign", { good: "✓", poor: "!", missing: "–" }[status]);
  const item = button(`button.chip.${status}`, () => goTo(best), sign, planeTitle(label), corrected && changedMark());
  const verdict = `${planeTitle(label)}: ${status}`;
  return Object.assign(item, { disabled: !best, ariaLabel: verdict, title: verdict });
}
