// Names an exam's files, and what each was taken for. File names stay in the browser, and are only ever text.

const MAX_NAMES_IN_MESSAGE = 6;
const CHANGE_TITLES = { label: "plane", fetus: "fetus", pixel_size_mm: "scale", calipers: "calipers" };

const listed = (words) => new Intl.ListFormat("en-GB").format(words);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const tag = (kind, text) => element(`span.tag.${kind}`, text);

// Returns a file's path, without the folder that all of these files share.
function pathAmong({ path }, entries) {
  const folder = path.slice(0, path.indexOf("/") + 1);
  return entries.every((entry) => entry.path.startsWith(folder)) ? path.slice(folder.length) : path;
}

function fileName({ source, member }, clips) {
  return pathAmong(source, clips) + (source.isZip ? `, image ${member + 1}` : "");
}

// Returns the name of the file at a position in the request. With no review, a zip hides what lies in and after it.
function nameAt(position, { clips, review }) {
  if (clips.length === 1 && clips[0].isZip) return null; // its images have only their numbers, which cannot change
  const file = review?.files.find(({ clip }) => clip === position);
  if (file) return fileName(file, clips);
  const isKnown = position < clips.length && !clips.slice(0, position + 1).some(({ isZip }) => isZip);
  return isKnown ? pathAmong(clips[position], clips) : null;
}

// Rewrites a message in the page's words, with files by name. Their numbers change when one is removed.
function aboutFiles(message, known) {
  return inWords(message).replace(/\bfiles? (\d+(?:(?:, | and )\d+\b(?!\.\d| mm))*)/gi, (text, numbers) => {
    const names = numbers.match(/\d+/g).map((number) => nameAt(number - 1, known));
    const canName =
      names.every(Boolean) && new Set(names).size === names.length && names.length <= MAX_NAMES_IN_MESSAGE;
    return canName ? listed(names.map((name) => `“${name}”`)) : text;
  });
}

// Returns the tags that say how good a file's picture is, and whether the exam uses it.
function statusTags(file, picture, taken) {
  if (file.status === "unreadable") return [tag("poor", "unreadable")];
  if (taken.isExcluded) return [tag("changed", "excluded")];
  const quality = typeof picture?.quality === "number" ? ` ${picture.quality.toFixed(2)}` : "";
  const verdict = picture?.status && tag(picture.status, picture.status + quality);
  if (verdict) verdict.title = "The view's quality, from 0 to 1. From 0.5 it is good.";
  return [verdict, file.status === "unused" && tag("plain", "not used")].filter(Boolean);
}

// A picture that has no lengths needs no scale.
function scaleTag(taken) {
  if (taken.pixelSize) return tag("plain", `pixel ${scaleText(taken)}`);
  return tag(lengthsOn(taken.label).length ? "poor" : "plain", "no scale");
}

const changesText = ({ changes }) => listed(changes.map((kind) => CHANGE_TITLES[kind]));
