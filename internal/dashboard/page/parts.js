// Small pieces that both views use.

import { h } from "./dom.js";
import { count, duration, unix } from "./format.js";
import { href } from "./route.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").Device} Device */

/**
 * For each kind of condition: its badge, how the summary says it of some tenants, and what it means.
 * Those marked `swap` apply only to swappable tenants.
 * @type {Record<string, {label: string, summary: string, help: string, swap?: boolean}>}
 */
export const conditions = {
  killed: {
    label: "Killed",
    summary: "killed by the enforcer",
    help: "It exceeded its memory limit, and the enforcer killed one of its processes.",
  },
  out_of_memory: {
    label: "Out of memory",
    summary: "ran out of GPU memory",
    help: "It asked for more GPU memory than its limit allows, and got a CUDA out-of-memory (OOM) error.",
  },
  over_limit: {
    label: "Over limit",
    summary: "over the memory limit",
    help: "It holds more than its memory limit: it bypassed the stub, or its grant was made smaller.",
  },
  violation: {
    label: "Was over limit",
    summary: "exceeded the memory limit",
    help: "The enforcer found it over its memory limit, and killed nothing.",
  },
  failed: { label: "Failed", summary: "failed", help: "Nomad reports its allocation as failed or lost." },
  device_unhealthy: {
    label: "GPU unhealthy",
    summary: "on an unhealthy GPU",
    help: "One of its GPUs has failed or is not responding.",
  },
  offline: {
    label: "Not reporting",
    summary: "not reporting",
    help: "Its node or its hypervisor is not responding. Tenants keep running while a hypervisor is down.",
  },
  paused: { label: "Paused", summary: "paused", help: "Its GPU work is paused, until prorata thaw resumes it." },
  at_limit: { label: "At limit", summary: "at the memory limit", help: "It uses 95% or more of its memory limit." },
  warning: { label: "Warning", summary: "with a warning", help: "The hypervisor has a warning about its grant." },
  throttled: {
    label: "Throttled",
    summary: "throttled",
    help: "Its compute limit or time-slicing is delaying its kernels.",
  },
  swap_slowed: {
    label: "Slowed by swapping",
    summary: "slowed by swapping",
    help: "It waited for GPU memory over a quarter of the last minute. Guaranteed shares are never swapped out.",
    swap: true,
  },
  swapping_out: {
    label: "Swapping out",
    summary: "being swapped out",
    help: "Its GPU memory is moving to host RAM.",
    swap: true,
  },
  swapped_out: {
    label: "Swapped out",
    summary: "swapped out",
    help: "It is idle, and some or all of its memory is only in host RAM. Its next CUDA call swaps it in.",
    swap: true,
  },
  swap_waiting: {
    label: "Waiting for memory",
    summary: "waiting for GPU memory",
    help: "One of its CUDA calls is blocked until other tenants have been swapped out.",
    swap: true,
  },
  swapping_in: {
    label: "Swapping in",
    summary: "being swapped in",
    help: "Its memory is being copied back to the GPU.",
    swap: true,
  },
};

/** @param {string} level @param {string} label @param {string} [title] */
export const badge = (level, label, title) => h("span", { key: label, class: `badge ${level}`, title }, label);

/** @param {Row} row */
export const needsAttention = (row) => (row.conditions ?? []).some(({ level }) => level !== "notice");

/** @param {Row} row */
export function statusBadges(row) {
  const badges = (row.conditions ?? []).map(({ kind, level }) => {
    const { label, help } = conditions[kind] ?? { label: kind };
    return badge(level, label, help);
  });
  if (row.ended) badges.push(badge("ended", "Ended"));
  else if (badges.length === 0 && !row.aggregate) badges.push(badge("ok", "Active"));
  return h("span", { class: "badges" }, badges);
}

/** @param {Row} row */
export const colorOf = (row) => (row.aggregate ? "others" : `c${row.color}`);

/** @param {Row} row */
export const swatch = (row) => h("span", { class: `swatch ${colorOf(row)}` });

/** A name that may wrap after each slash, but not inside a word. @param {string} name */
export const breakable = (name) => name.split(/(?<=\/)/).map((part, i) => [i > 0 && h("wbr", {}), part]);

/** @param {Row} row */
export function tenantLink(row) {
  if (row.aggregate) return h("span", {}, row.name);
  return h(
    "a",
    { key: row.id, href: href({ tenant: row.id }), title: row.name, "data-tenant": row.id },
    breakable(row.name),
  );
}

/** What tells a tenant from others of the same name. @param {Row} row */
export function identity(row) {
  if (row.members) return count(row.members, "tenant");
  if (row.allocation) return [`alloc ${row.allocation.slice(0, 8)}`, row.group].filter(Boolean).join(" · ");
  if (row.pid) return `pid ${row.pid} · ${row.user}`;
  return row.grant ? `grant ${row.grant}` : "";
}

/** @param {Device} device */
export const deviceName = (device) => (device.node ? `${device.node} ${device.label}` : device.label);

/** The number of GPUs that a tenant holds a part of. @param {Row} row */
export const deviceCount = (row) => row.uuids?.length ?? 1;

/** A tenant's size as a job asks for it. A swappable one is charged for fewer shares. @param {Row} row */
export const fullShares = (row) => row.swap?.shares ?? row.shares;

/**
 * How long a tenant has run, if that is too short for its peaks to say how much it needs. Otherwise undefined.
 * @param {Row} row
 * @param {number} now
 */
export function shortLife(row, now) {
  const seconds = row.started ? (row.ended ? unix(row.ended) : now) - unix(row.started) : Infinity;
  return seconds < 60 ? duration(seconds) : undefined;
}

export const unknown = () => h("span", { class: "unknown" }, "unknown");

/** @param {string} label @param {any} value @param {...any} notes */
export function tile(label, value, ...notes) {
  return h(
    "div",
    { key: label, class: "tile" },
    h("dt", {}, label),
    h("dd", { class: "figure" }, value),
    notes.filter(Boolean).map((note) => h("dd", { class: "note" }, note)),
  );
}

/** One figure of a GPU's card. @param {string} label @param {any} value @param {...any} notes */
export function fact(label, value, ...notes) {
  return h(
    "div",
    { key: label },
    h("dt", {}, label),
    h(
      "dd",
      {},
      h("b", {}, value),
      notes.map((note) => note && h("div", { class: "note" }, note)),
    ),
  );
}

/** @param {string} title @param {...any} content */
export const emptyState = (title, ...content) => h("div", { class: "empty" }, h("h3", {}, title), content);
