// Numbers and times as text.

export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

const withTenths = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
const withHundredths = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** Rounds to tenths. @param {number} value */
export const number = (value) => withTenths.format(value);

/** @param {number} value */
export const percent = (value) => `${number(value)}%`;

/** @param {number} bytes */
export function size(bytes) {
  bytes = Math.round(bytes / MiB) * MiB; // as in the plots, so that one amount never rounds in two ways
  if (bytes >= 1024 * GiB) return `${number(bytes / GiB / 1024)}\u00a0TiB`;
  return bytes >= GiB ? `${number(bytes / GiB)}\u00a0GiB` : `${Math.round(bytes / MiB)}\u00a0MiB`;
}

/** A cost, whose currency the catalogue does not name, or share-hours. @param {number} value */
export function hundredths(value) {
  if (value > 0 && value < 0.005) return "<0.01";
  return withHundredths.format(value);
}

/** @param {number} amount @param {string} one @param {string} [many] */
export const count = (amount, one, many = `${one}s`) => `${number(amount)} ${amount === 1 ? one : many}`;

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  if (whole < 120) return `${whole}\u00a0s`;
  if (whole < 2 * 3600) return `${Math.floor(whole / 60)}\u00a0min`;
  return whole < 48 * 3600 ? `${Math.floor(whole / 3600)}\u00a0h` : `${Math.floor(whole / 86400)}\u00a0d`;
}

/** Converts the server's timestamp to Unix time. @param {string} timestamp */
export const unix = (timestamp) => Date.parse(timestamp) / 1000;

/** The time of day in the browser's time zone. @param {number} seconds */
export const clock = (seconds) => new Date(seconds * 1000).toTimeString().slice(0, 8);

/** @param {string} timestamp */
export function dateTime(timestamp) {
  const day = new Date(timestamp).toLocaleDateString("en-US", { month: "short", day: "numeric" });
  return `${day}, ${clock(unix(timestamp))}`;
}

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A message as a sentence of its own, so that another can follow it. @param {string} text */
export const sentence = (text) => capitalized(text) + (/[.!?]$/.test(text) ? "" : ".");

/** @template T @param {T[]} items @param {(item: T) => number | undefined} valueOf */
export const sum = (items, valueOf) => items.reduce((total, item) => total + (valueOf(item) ?? 0), 0);

/**
 * A CSS length for a part of a whole.
 * @param {number} part
 * @param {number} whole
 */
export const fraction = (part, whole) => `${Math.min(Math.max((100 * part) / whole || 0, 0), 100).toFixed(2)}%`;
