// Finds the files in what was dropped or chosen, and tells clips from logs by their content.

const SNIFFED_BYTES = 2 ** 16;
const SYSTEM_FILES = /(^|\/)(\.|__MACOSX\/|thumbs\.db$|desktop\.ini$)/i;

let lastFileId = 0;

const byPath = new Intl.Collator("en", { numeric: true }).compare;
const withPath = (file) => ({ file, path: file.webkitRelativePath || file.name });

// Returns the files of a drop, with those inside its folders. Call it during the drop, since the browser then empties
// `transfer`.
async function droppedFiles(transfer) {
  const found = [...transfer.items]
    .filter(({ kind }) => kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesUnder(entry) : withPath(item.getAsFile());
    });
  return (await Promise.all(found)).flat();
}

async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  // A folder is listed a hundred entries at a time.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length;) {
    found.push(...(await Promise.all(batch.map(filesUnder))).flat());
  }
  return found;
}

// Sorts the files by path, skips system files, and gives each a role: "clip", "imu", "gaze" or "unused".
async function withRoles(found) {
  const files = [];
  for (const { file, path } of found.toSorted((one, other) => byPath(one.path, other.path))) {
    // The chosen folder itself may have any name, even a hidden one.
    const isClutter = found.length > 1 && SYSTEM_FILES.test(path.slice(path.indexOf("/") + 1));
    if (!isClutter) files.push({ id: ++lastFileId, file, path, role: await roleOf(file), isZip: await isZip(file) });
  }
  return files;
}

const isZip = async (file) => ["PK\x03\x04", "PK\x05\x06"].includes(await file.slice(0, 4).text());

async function roleOf(file) {
  const bytes = new Uint8Array(await file.slice(0, SNIFFED_BYTES).arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)];
  const text = new TextDecoder(encoding).decode(bytes);
  // A PLUS sequence with no pixels is a tracker's log.
  if (/^(NRRD000|ObjectType *=|NDims *=)/m.test(text.slice(0, 512))) {
    return /^(DimSize *=|sizes:) *0 0/m.test(text) ? "imu" : "clip";
  }
  if (/[\0-\x08]/.test(text) || !(text || /\.(csv|tsv|txt)$/i.test(file.name))) return "clip";
  for (const line of text.toLowerCase().split(/[\r\n]+/, 100)) {
    const columns = line.split(/[,;\t|]/).map((cell) => cell.replaceAll('"', "").trim());
    const has = (pattern) => columns.some((column) => pattern.test(column));
    if (columns.length < 3 || !has(/time/)) continue;
    if (has(/^[lr]?gaze/)) return "gaze";
    if (has(/^(q|quat\w*)?[ ._]?w( element)?$|^q0$/)) return "imu";
    if (has(/^x$/) && has(/^y$/) && !has(/^z$/)) return "gaze";
  }
  return "unused";
}
