// Which tenants the table lists, and in which order.

import { unix } from "./format.js";
import { conditions, fullShares, needsAttention } from "./parts.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {(row: Row) => string} DeviceNames */

const minIDPrefix = 4;

/** By the route's `show`. @type {Record<string, {label: string, matches: (row: Row) => boolean}>} */
export const filters = {
  "": { label: "All", matches: () => true },
  active: { label: "Active", matches: (row) => !row.ended },
  attention: { label: "Needs attention", matches: needsAttention },
  ended: { label: "Ended", matches: (row) => Boolean(row.ended) },
};

/** @param {string} show */
export function filterFor(show) {
  if (Object.hasOwn(filters, show)) return filters[show];
  if (!Object.hasOwn(conditions, show)) return filters[""];
  const matches = (/** @type {Row} */ row) => (row.conditions ?? []).some(({ kind }) => kind === show);
  return { label: conditions[show].label, matches };
}

/**
 * Keeps the rows that have every word of a search.
 * @param {Row[]} rows
 * @param {string} query
 * @param {DeviceNames} where
 * @param {(row: Row) => import("./types.js").Device[]} devicesOf
 */
export function search(rows, query, where, devicesOf) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return rows;
  return rows.filter((row) => {
    const status = (row.conditions ?? []).map(({ kind }) => conditions[kind]?.label);
    const text = [row.name, row.pid && `pid ${row.pid}`, row.user, row.group, where(row), ...status]
      .concat(row.oom_errors ? "oom" : [], row.swap ? "swappable" : [])
      .join(" ")
      .toLowerCase();
    const models = devicesOf(row).map(({ model }) => model.toLowerCase());
    const uuids = [...(row.uuids ?? []), ...devicesOf(row).map(({ uuid }) => uuid ?? "")]
      .map((uuid) => uuid.toLowerCase())
      .flatMap((uuid) => [uuid, uuid.replace(/^[a-z]+-/, "")]);
    const ids = [row.id, row.grant, row.allocation, row.container, ...uuids];
    return words.every((word) => {
      // A short word would match random IDs, and the 1 of "gpu 1" would match most pids.
      if (/^\d\d?$/.test(word)) return text.split(/\D+/).includes(word);
      if (text.includes(word) || models.some((model) => model.includes(word))) return true;
      return word.length >= minIDPrefix && ids.some((id) => id?.startsWith(word));
    });
  });
}

/** Problems come first, then active tenants, then ended ones. @param {Row} row */
function urgency(row) {
  if (needsAttention(row)) return row.conditions?.[0].level === "critical" ? 0 : 1;
  return row.ended ? 4 : row.aggregate ? 3 : 2;
}

/** @type {Record<string, (row: Row, where: DeviceNames) => string | number | undefined>} */
const sortKeys = {
  name: (row) => row.name,
  status: urgency,
  gpu: (row, where) => where(row),
  shares: fullShares,
  memory: (row) => (row.ended ? row.peak_memory_bytes : row.memory_used_bytes),
  compute: (row) => (row.ended ? row.peak_compute_percent : row.compute_used_percent),
  cost: (row) => row.cost,
  age: (row) => (row.started ? -unix(row.ended ?? row.started) : undefined),
};

/** @param {string} sort */
export function parseSort(sort) {
  const column = sort.replace(/^-/, "");
  return Object.hasOwn(sortKeys, column)
    ? { column, descending: sort !== column }
    : { column: "status", descending: false };
}

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Unknown values come last in both directions.
 * @param {Row[]} rows
 * @param {string} sort
 * @param {DeviceNames} where
 */
export function sorted(rows, sort, where) {
  const { column, descending } = parseSort(sort);
  const compare = (/** @type {any} */ a, /** @type {any} */ b) => {
    if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
    return (descending ? -1 : 1) * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
  const endOf = (/** @type {Row} */ row) => (row.ended ? unix(row.ended) : Number.MAX_SAFE_INTEGER);
  return rows
    .map((row) => ({ row, key: sortKeys[column](row, where) }))
    .sort(
      (a, b) =>
        compare(a.key, b.key) ||
        endOf(b.row) - endOf(a.row) ||
        collator.compare(a.row.name, b.row.name) ||
        (a.row.pid ?? 0) - (b.row.pid ?? 0) ||
        collator.compare(a.row.id, b.row.id),
    )
    .map(({ row }) => row);
}
