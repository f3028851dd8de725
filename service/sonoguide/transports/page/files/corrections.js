// Builds the list of a person's corrections. No function here changes the list that it is given.
//
// A correction is the API's, except that it names its file by `source` and `member` instead of `clip`. So it stays with
// its file when another is removed.

const isAbout = (correction, file) => correction.source === file.source && correction.member === file.member;
const viewOf = ({ frame: { time_us, pane } }) => ({ time_us, pane });
const isSameView = (one, other) => one.time_us === other.time_us && one.pane === other.pane;
const covers = (correction, view) => correction.time_us === undefined || isSameView(correction, view);

// Returns the names of a plane's measurements. The first one's calipers give the others too.
function lengthsOn(label) {
  const anatomy = Object.values(ANATOMIES).find(({ measuredPlanes }) => measuredPlanes.includes(label));
  return Object.keys(anatomy?.measurements ?? {});
}

// Returns the corrections as the API takes them.
function numbered(corrections, clips) {
  const firstClip = (source) =>
    clips.slice(0, clips.indexOf(source)).reduce((sum, { members = 1 }) => sum + members, 0);
  return corrections.map(({ source, member, ...change }) => ({ clip: firstClip(source) + member, ...change }));
}

// Adds a change, in place of an earlier one of the same kind. With no `view`, it is for the whole file.
function withChange(corrections, file, change, view = {}) {
  const [kind] = Object.keys(change);
  // Calipers say which anatomy a frame shows, so they go when it is given another's plane.
  const isMisplaced = (each) => each.calipers && covers(view, each) && !lengthsOn(change.label).includes(each.name);
  const isOutdated = (each) => (kind in each && isSameView(each, view)) || (kind === "label" && isMisplaced(each));
  const kept = corrections.filter((each) => !(isAbout(each, file) && isOutdated(each)));
  return [...kept, { source: file.source, member: file.member, ...view, ...change }];
}

// Returns the last correction of a kind that applies to a file, or to one of its pictures.
function changeOf(corrections, file, kind, picture) {
  const view = picture ? viewOf(picture) : {};
  return corrections.findLast((each) => isAbout(each, file) && kind in each && covers(each, view));
}

// Returns what a file's picture is taken for. It includes corrections that the service has not answered yet.
function takenFor(corrections, file, picture) {
  const changed = (kind) => changeOf(corrections, file, kind, picture)?.[kind];
  const pixelSize = changed("pixel_size_mm");
  return {
    label: changed("label") ?? picture?.label ?? file.label,
    fetus: changed("fetus") ?? file.fetus,
    isExcluded: Boolean(changed("exclude")),
    pixelSize: pixelSize ?? picture?.pixel_size_mm,
    scale: pixelSize ? "set" : picture?.scale,
    calipers: changed("calipers"),
    changes: Object.keys(CHANGE_TITLES).filter(changed),
  };
}
