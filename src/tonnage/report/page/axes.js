// An axis is { low, high, ticks, share(value), tickText(value), text(value) }, where `share` runs
// from 0 to 1 along it.

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  ...[1, 5, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 4, 7, 14, 30, 90, 365].map((count) => count * DAY),
];

const numberFormat = (options) =>
  new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4, ...options }).format;
const [plainText, shareText] = [numberFormat({}), numberFormat({ style: "percent" })];
const compactText = numberFormat({ notation: "compact" });
const powerText = numberFormat({ notation: "scientific" });
const dayText = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" }).format;
const utcText = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");

function extent(values) {
  if (!values.length) return [1, 1];
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step || 0);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

function figureTexts({ share }) {
  if (share) return { text: shareText, tickText: shareText };
  const tickText = (value) =>
    (Math.abs(value) >= 1e5 ? compactText : value && Math.abs(value) < 1e-4 ? powerText : plainText)(value);
  return { text: plainText, tickText };
}

// With `rounded`, the axis ends on ticks.
function linearAxis(options, [low, high], count, rounded) {
  if (low === high) [low, high] = rounded ? [low, high + 1] : [low - 1, high + 1];
  const step = roundStep((high - low) / count);
  if (rounded) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step - 1e-9) * step];
  const share = (value) => (value - low) / (high - low);
  return { low, high, share, ticks: multiples(step, low, high), ...figureTexts(options) };
}

function logAxis(options, [least, most], count) {
  const low = Math.floor(Math.log10(least));
  const high = Math.max(Math.ceil(Math.log10(most)), low + 1);
  const ticks = multiples(Math.ceil((high - low) / count), low, high).map((power) => 10 ** power);
  const share = (value) => (Math.log10(value) - low) / (high - low);
  return { low: 10 ** low, high: 10 ** high, share, ticks, ...figureTexts(options) };
}

function timeAxis([low, high], count) {
  if (low === high) [low, high] = [low - HOUR, high + HOUR];
  const step = TIME_STEPS.find((each) => each >= (high - low) / count) ?? TIME_STEPS.at(-1);
  return {
    low,
    high,
    share: (time) => (time - low) / (high - low),
    ticks: multiples(step, low, high),
    tickText: (time) => (time % DAY ? utcText(time).slice(-5) : dayText(time)),
    text: (time) => `${utcText(time)} UTC`,
  };
}

// Its values are the indexes of the names.
function namedAxis(names, count) {
  const text = (index) => names[index];
  const ticks = multiples(Math.ceil(names.length / count), 0, names.length - 1);
  const share = (index) => (index + 0.5) / names.length;
  return { low: 0, high: names.length - 1, share, ticks, text, tickText: text };
}
