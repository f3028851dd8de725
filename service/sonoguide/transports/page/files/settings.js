// Reads the settings as people type them, or says what is wrong in the form's own words.

class SettingError extends Error {
  constructor(setting, message) {
    super(message);
    this.setting = setting;
  }
}

// With a decimal point or comma. NaN for anything else.
function typedNumber(text) {
  const plain = text.trim().replace(",", ".").replace("−", "-");
  return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(plain) ? Number(plain) : NaN;
}

const isWithin = (value, [least, most]) => value >= least && value <= most;

function numberField(settings, name, wanted) {
  if (!settings[name]?.trim()) return {};
  const value = typedNumber(settings[name]);
  if (!isWithin(value, RANGES[name])) throw new SettingError(name, wanted.replace("…", RANGES[name].join(" to ")));
  return { [name]: value };
}

function mountingField({ mounting = "" }) {
  if (!mounting.trim()) return {};
  const parts = mounting.trim().split(/\s*,\s*|\s+/).map(typedNumber);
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

// The request's fields. What was left blank is not sent.
function fieldsOf(settings, isExam) {
  const scale = numberField(settings, "pixel_size_mm", "The pixel size must be a number from … mm.");
  if (isExam) return { ...scale, ...ageField(settings) };
  const chosen = ["target", "flipped", "upside_down", "imu_convention"].filter((name) => settings[name]);
  return {
    ...scale,
    ...numberField(settings, "frame_rate", "The frame rate must be a number from … Hz."),
    ...numberField(settings, "imu_offset_s", "The IMU offset must be a number of seconds."),
    ...numberField(settings, "gaze_offset_s", "The gaze offset must be a number of seconds."),
    ...mountingField(settings),
    ...Object.fromEntries(chosen.map((name) => [name, settings[name]])),
  };
}
