// Puts the service's results and messages into the words that a person reads.

const LENGTHS = Object.assign({}, ...Object.values(ANATOMIES).map(({ measurements }) => measurements));
const ARROWS = { away: "↑", towards: "↓", right: "→", left: "←", clockwise: "↻", anticlockwise: "↺" };
const SCALE_SOURCES = { file: "from the file", ruler: "from the ruler", given: "as typed", set: "set by you" };
const NO_ADVICE = {
  ok: "No advice: no turn is known to help",
  frozen: "No advice: the image is frozen",
  unfamiliar_imagery: "No advice: the models do not know this imagery",
  mirrored: "No advice: the image is mirrored. Flip it left to right",
  no_imu: "No advice without an IMU log",
  warming_up: "Warming up",
  sweep_needed: "No advice: the probe has not moved enough to show the way",
};
const EXPLORING = "Exploring: the way is not known yet";

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const spaced = (name) => name.replaceAll("_", " ");
const seconds = (timeUs) => `${(timeUs / 1e6).toFixed(1)} s`;
const ratioRange = ({ low, high }) => `${low.toFixed(2)} to ${high.toFixed(2)}`;
const landmarkName = (name) => (/[aeiou]/.test(name) ? name : name.toUpperCase());
const scaleText = ({ pixelSize, scale }) =>
  pixelSize ? `${pixelSize.toPrecision(3)} mm, ${SCALE_SOURCES[scale]}` : "No scale";
// A release that took over after the page was opened may bring a plane that has no title here.
const planeTitle = (label) => PLANE_TITLES[label] ?? spaced(label);

function cueText({ status, cue }, hasImu) {
  if (!cue && status === "no_imu" && hasImu) return "No advice: the IMU log does not cover this moment";
  if (!cue) return NO_ADVICE[status] ?? "No advice";
  if (cue.manoeuvre === "hold") return "● Hold";
  const purpose = cue.manoeuvre === "rock" && !cue.explores ? " to centre it" : "";
  const turn = `${capitalised(cue.manoeuvre)} ${cue.direction} ${Math.round(cue.degrees)}°`;
  return `${ARROWS[cue.direction]} ${turn}${purpose}`;
}

// Returns the distance, unless it would contradict the cue, by the same rule as `reports/wording.py`.
function shownDistance({ cue, distance_deg: degrees }) {
  return cue && (cue.manoeuvre === "hold" || cue.degrees > MAX_CUE_PER_DISTANCE * degrees) ? null : degrees;
}

// Rewrites a message from the service. An API field becomes its control's label, and a plane's label becomes words.
function inWords(message) {
  return message
    .replace(/(?<=^|; )([a-z_]+)(?:\.\w+)*(?=: )/g, (text, name) => (controlTitle(name) ? `\`${name}\`` : text))
    .replace(/`([^`]+)`/g, (_, name) => `“${controlTitle(name) ?? spaced(name)}”`)
    .replace(/\w+_\w+/g, (word) => (Object.hasOwn(PLANE_TITLES, word) ? spaced(word) : word));
}

// Returns the label, without its unit, of the control or option that sets an API field or value.
function controlTitle(field) {
  const name = CSS.escape(field);
  const control = document.querySelector(
    `[data-fields~="${name}"], label:has([name="${name}"]), form [value="${name}"]`,
  );
  const texts = [...(control?.childNodes ?? [])].filter(({ nodeType }) => nodeType === Node.TEXT_NODE);
  return texts
    .map(({ data }) => data.trim())
    .find(Boolean)
    ?.split(",")[0];
}
