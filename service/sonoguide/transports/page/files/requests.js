// Makes the service's requests from an analysis's inputs. No request holds a file's name, which may be a patient's.

function formOf(fields, files) {
  if (!files.some(({ role }) => role === "clip")) throw new Error("Choose a clip or a still first.");
  const body = new FormData();
  for (const field of Object.entries(fields)) body.set(...field);
  for (const { file, role } of files) {
    if (role in LOGS && body.has(role)) throw new Error(`There is more than one ${LOGS[role]}. Keep the clip's own.`);
    if (role !== "unused") body.append(role, file, role);
  }
  return body;
}

// Returns a clip's events. With no target chosen, a clip that mostly shows another anatomy is sent again for that one.
async function runClip({ settings, files }, signal, onProgress) {
  const fields = { ...fieldsOf(settings, false), previews: true };
  const send = (target) => upload("v1/clips", formOf({ ...fields, target }, files), signal, onProgress);
  const target = settings.target || Object.keys(ANATOMIES)[0];
  const events = await send(target);
  const wanted = settings.target || (anatomyShown(events) ?? target);
  return wanted === target ? events : send(wanted);
}

// Returns the name of the release's anatomy whose planes the most steps show, if any do.
function anatomyShown(events) {
  const count = (name) => events.filter(({ step }) => ANATOMIES[name].planes.includes(step?.plane.label)).length;
  return TARGETS.filter(count).toSorted((one, other) => count(other) - count(one))[0];
}

function examForm({ settings, clips, corrections, study }, more = {}) {
  const fields = { ...fieldsOf(settings, true), ...more };
  if (corrections.length) fields.corrections = JSON.stringify(numbered(corrections, clips));
  if (study === "joined") fields.join_studies = true;
  else if (study !== null) fields.study = study;
  return formOf(fields, clips);
}

function runExam(analysis, signal, onProgress) {
  return upload("v1/exams", examForm(analysis, { previews: true }), signal, onProgress);
}

// Returns an exam's result, where each file also knows its `source` in the browser and its `member` within a zip.
function reviewOf({ exam, html, csv }, clips) {
  const byUpload = Map.groupBy(exam.files, ({ upload }) => upload);
  clips.forEach((source, upload) => (source.members = byUpload.get(upload)?.length ?? 0));
  const files = exam.files.map((file) => {
    const [source, member] = [clips[file.upload], byUpload.get(file.upload).indexOf(file)];
    return { ...file, source, member, key: `${source.id}/${member}` };
  });
  return { exam, html, csv, files };
}

// Returns the DICOM structured report, as a blob.
async function fetchStructuredReport(analysis) {
  const headers = { accept: "application/dicom" };
  return (await call("v1/exams", { method: "POST", body: examForm(analysis), headers })).blob();
}

// Returns a picture's whole frame with all that the scanner printed, as an image.
async function wholeFrame(file, picture, settings, signal) {
  if (file.is_still && !file.source.isZip) {
    const url = URL.createObjectURL(file.source.file);
    const own = await loadImage(url).catch(() => null); // a browser cannot decode DICOM or HEIC
    URL.revokeObjectURL(url);
    if (own && [own.naturalWidth, own.naturalHeight].join() === picture.frame_size.join()) return own;
  }
  const corrections = file.is_still ? [] : [{ ...viewOf(picture), source: file.source, member: file.member }];
  const inputs = {
    settings: only(settings, ["region", "upside_down"]),
    clips: [file.source],
    corrections,
    study: "joined",
  };
  const events = await upload("v1/exams", examForm(inputs, { whole_frame: file.member }), signal, () => {});
  return loadImage(jpegUrl(events.at(-1).whole_frame));
}
