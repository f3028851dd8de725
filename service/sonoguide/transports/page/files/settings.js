// Reads the settings as people type them, or says what is wrong in the form's own words.

class SettingError extends Error {
  constructor(setting, message) {
    super(message);
    this.setting = setting;
  }
}

// Reads a number with a decimal point or comma. Returns NaN for anything else.
function typedNumber(text) {
  const plain = text.trim().replace(",", ".").replace("−", "-");
  return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(plain) ? Number(plain) : NaN;
}

const isWithin = (value, [min, max]) => value >= min && value <= max;

function numberField(settings, name, wanted) {
  if (!settings[name]?.trim()) return {};
  const value = typedNumber(settings[name]);
  if (!isWithin(value, RANGES[name])) throw new SettingError(name, wanted.replace("…", RANGES[name].join(" to ")));
  return { [name]: value };
}

function mountingField({ mounting = "" }) {
  if (!mounting.trim()) return {};
  const parts = mounting
    .trim()
    .split(/\s*,\s*|\s+/)
    .map(typedNumber);
  if (parts.length !== 4 || !(Math.abs(Math.hypot(...parts) - 1) <= QUATERNION_NORM_ERROR)) {
    const wanted = "four numbers, w,x,y,z, of unit length, such as 1,0,0,0. “sonoguide mounting” finds them";
    throw new SettingError("mounting", `The IMU mounting must be ${wanted}.`);
  }
  return { mounting: parts.join() };
}

function ageField({ weeks = "", days = "" }) {
  if (!weeks.trim() && !days.trim()) return {};
  const oddDays = typedNumber(days.trim() || "0");
  if (!Number.isInteger(oddDays) || !isWithin(oddDays, [0, 6])) {
    throw new SettingError("days", "The age's days must be a whole number from 0 to 6.");
  }
  const age = 7 * typedNumber(weeks) + oddDays;
  if (!Number.isInteger(typedNumber(weeks)) || !isWithin(age, RANGES.age_days)) {
    const range = RANGES.age_days.map((limit) => limit / 7).join(" to ");
    throw new SettingError("weeks", `The age must be ${range} weeks, in whole weeks and days.`);
  }
  return { age_days: age };
}

function dateField(settings, name) {
  if (settings[name] < "1900") throw new SettingError(name, `\`${name}\` needs a year of four digits.`);
  return { [name]: settings[name] };
}

function regionField({ region = "" }) {
  if (!region.trim()) return {};
  const sides = region.trim().split(/\s*,\s*|\s+/);
  if (sides.length !== 4 || !sides.every((side) => /^\d+$/.test(side))) {
    throw new SettingError("region", "The image's region must be four whole numbers of pixels: left,top,right,bottom.");
  }
  return { region: sides.join() };
}

// Returns the request's fields, or throws a SettingError. What was left blank is not sent.
function fieldsOf(settings, isExam) {
  const given = (...names) => names.filter((name) => settings[name]);
  const shared = {
    ...numberField(settings, "pixel_size_mm", "The pixel size must be a number from … mm."),
    ...regionField(settings),
    ...only(settings, given("upside_down")),
  };
  if (isExam) {
    return Object.assign(
      shared,
      ageField(settings),
      ...given("lmp", "edd", "exam_date").map((name) => dateField(settings, name)),
    );
  }
  return {
    ...shared,
    ...numberField(settings, "frame_rate", "The frame rate must be a number from … Hz."),
    ...numberField(settings, "imu_offset_s", "The IMU offset must be a number of seconds."),
    ...numberField(settings, "gaze_offset_s", "The gaze offset must be a number of seconds."),
    ...mountingField(settings),
    ...only(settings, given("flipped", "imu_convention")),
  };
}

function areValidForExam(settings) {
  try {
    return Boolean(fieldsOf(settings, true));
  } catch {
    return false;
  }
}
