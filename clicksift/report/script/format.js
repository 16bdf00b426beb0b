// Formats numbers, times and sentences for display. All times are in UTC, as in the other results.

const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const FIRST_WIDE_CHARACTER = "\u2e80"; // Characters from this code point on are about twice as wide.
const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const formatNumber = (value) => NUMBER_FORMAT.format(roundHalfEven(value, 1));
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const sumValues = (values) => values.reduce((total, value) => total + value, 0);
const capitalizeText = (text) => text[0].toUpperCase() + text.slice(1);

/** Round `value` to 0 or 1 `digits` as Python does: a value exactly between two results takes the even one. */
function roundHalfEven(value, digits) {
  const isTie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  return isTie ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : Number(value.toFixed(digits));
}

/** Format `numerator / denominator` as a percentage, with one decimal below 10% and above 99%. */
function formatPercent(numerator, denominator = 1) {
  const ratio = numerator / denominator;
  if (!Number.isFinite(ratio)) return "–";
  if (ratio > 0 && ratio < 0.001) return "<0.1%";
  if (ratio > 0.999 && ratio < 1) return ">99.9%";
  const needsDecimal = (ratio > 0 && ratio < 0.1) || (ratio > 0.99 && ratio < 1);
  return `${formatNumber(roundHalfEven(100 * ratio, needsDecimal ? 1 : 0))}%`;
}

const formatResponseTime = (ms) =>
  ms < 995 ? `${formatNumber(Number(ms.toPrecision(2)))} ms` : `${formatNumber(ms / 1000)} s`;

function formatDate(time) {
  const date = new Date(time);
  return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]}`;
}

const formatTime = (time) => new Date(time).toISOString().slice(11, 16);
const formatDateTime = (time) => `${formatDate(time)}, ${formatTime(time)}`;

const formatInputTime = (time) => new Date(time).toISOString().slice(0, 16);

/** Format the period between the times `start` and `end`. A repeated date is omitted. */
function formatPeriod(start, end) {
  const formatFullDate = (time) => `${formatDate(time)} ${new Date(time).getUTCFullYear()}, `;
  const endDate = formatFullDate(start) === formatFullDate(end) ? "" : formatFullDate(end);
  return `${formatFullDate(start)}${formatTime(start)} to ${endDate}${formatTime(end)} UTC`;
}

function formatDuration(seconds) {
  if (seconds === null) return "–";
  const minutes = roundHalfEven(seconds / 60, 0);
  if (seconds < 120) return `${roundHalfEven(seconds, 0)} s`;
  if (minutes < 120) return `${minutes} min`;
  return minutes < 48 * 60 ? `${formatNumber(minutes / 60)} h` : `${formatNumber(minutes / 1440)} days`;
}

/** Shorten `text` to `width` columns by eliding its middle. The end of a path is more specific, so it gets two thirds. */
function truncateMiddle(text, width) {
  const characters = [...text];
  const wideCount = characters.filter((character) => character >= FIRST_WIDE_CHARACTER).length;
  if (characters.length + wideCount <= width) return text;
  const maxLength = Math.floor(width / (1 + wideCount / characters.length));
  const prefixLength = Math.floor(maxLength / 3);
  return `${characters.slice(0, prefixLength).join("")}…${characters.slice(prefixLength + 1 - maxLength).join("")}`;
}

const insertSeparators = (items, separator) =>
  items.flatMap((item, index) => (index ? [separator, item] : [item]));
