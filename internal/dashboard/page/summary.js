// The top of the overview: what needs attention, and the totals.

import { h } from "./dom.js";
import { count, duration, hundredths, number, percent, size, sum, unix } from "./format.js";
import { conditions, deviceName, tenantLink, tile, unknown } from "./parts.js";
import { href } from "./route.js";

/** @typedef {import("./types.js").View} View */
/** @typedef {import("./types.js").Device} Device */
/** @typedef {{key: string, level: string, content: any[]}} Problem */

const maxNames = 3;
const maxLinesOfOneKind = 4;
// A busy node's plugin reports every 20 s, and the operator asks every 5 s.
const lateStatsSeconds = 30;

/**
 * The age of a cluster device's readings, if they are late.
 * @param {Device} device
 * @param {View} view
 */
export function lateness(device, view) {
  const age = device.sampled ? unix(view.time) - unix(device.sampled) : 0;
  return age > lateStatsSeconds ? duration(age) : "";
}

/** @param {Problem[]} problems @param {string} what @returns {Problem[]} */
function abridged(problems, what) {
  if (problems.length <= maxLinesOfOneKind + 1) return problems;
  const rest = problems.slice(maxLinesOfOneKind);
  const more = h(
    "details",
    {},
    h("summary", {}, `${rest.length} more ${what}`),
    rest.map(({ key, content }) => h("p", { key }, content)),
  );
  return [...problems.slice(0, maxLinesOfOneKind), { key: what, level: rest[0].level, content: [more] }];
}

/** @param {View} view @returns {Problem[]} */
function deviceProblems(view) {
  const problems = view.devices.flatMap((device) => {
    const late = lateness(device, view);
    const states = [device.unhealthy, device.cordon, late && `not reporting: its last stats are ${late} old`];
    const text = states.filter(Boolean).join(", and ");
    const link = h("a", { href: href({ gpu: device.id }) }, h("b", {}, deviceName(device)));
    return text
      ? [{ key: device.id, level: device.unhealthy ? "critical" : "warning", content: [link, ` is ${text}`] }]
      : [];
  });
  return abridged(problems.sort(bySeverity), "GPUs");
}

/** @param {View} view @returns {Problem[]} */
function tenantProblems(view) {
  return Object.entries(conditions).flatMap(([kind, { summary }]) => {
    const isProblem = (/** @type {{kind: string, level: string}} */ each) =>
      each.kind === kind && each.level !== "notice";
    const rows = view.tenants.filter((row) => row.conditions?.some(isProblem));
    const level = rows[0]?.conditions?.find(isProblem)?.level;
    if (!level) return [];
    const names = rows.slice(0, maxNames).map((row, i) => [i > 0 && ", ", tenantLink(row)]);
    const more = rows.length > maxNames && [
      " and ",
      h("a", { href: href({ show: kind }) }, `${rows.length - maxNames} more`),
    ];
    return [{ key: kind, level, content: [h("b", {}, count(rows.length, "tenant")), ` ${summary}: `, names, more] }];
  });
}

/** @param {Problem} a @param {Problem} b */
const bySeverity = (a, b) => Number(b.level === "critical") - Number(a.level === "critical");

/** @param {View} view */
export function attention(view) {
  const notes = [...new Set(view.notes)].map((note) => ({ key: note, level: "warning", content: [note] }));
  const problems = [...deviceProblems(view), ...tenantProblems(view), ...abridged(notes, "warnings")].sort(bySeverity);
  if (problems.length === 0) {
    return (
      view.devices.length > 0 &&
      h("section", { key: "attention", id: "attention", class: "card ok" }, h("h2", {}, "No problems"))
    );
  }
  return h(
    "section",
    { key: "attention", id: "attention", class: `card ${problems[0].level}` },
    h("h2", {}, "Needs attention"),
    h(
      "ul",
      {},
      problems.map(({ key, level, content }) => h("li", { key, class: level }, content)),
    ),
  );
}

/** @param {View} view */
export function totals({ devices, tenants }) {
  const gpus = (/** @type {(device: Device) => any} */ matches) =>
    sum(devices.filter(matches), (device) => device.count ?? 1);
  const active = tenants.filter((row) => !row.ended && !row.aggregate);
  const ended = tenants.filter((row) => row.ended);
  const measured = devices.filter((device) => device.busy_percent !== undefined);
  const busy = sum(measured, (device) => (device.busy_percent ?? 0) * (device.count ?? 1));
  const requested = sum(devices, (device) => device.compute_percent * (device.count ?? 1));
  const all = gpus(() => true);
  const unmeasured = gpus((device) => device.busy_percent === undefined);
  const outages = [
    [devices.filter((device) => device.unhealthy).length, "unhealthy"],
    [devices.filter((device) => device.cordon).length, "cordoned"],
  ]
    .filter(([amount]) => amount)
    .map((words) => words.join("\u00a0"));
  const open = devices.filter((device) => (!device.unhealthy && !device.cordon) || device.count);
  const stranded = sum(devices, (device) => device.stranded);
  const priced = tenants.some((row) => row.cost !== undefined);

  return h(
    "dl",
    { id: "totals", class: "tiles card" },
    tile("GPUs", number(all), outages.join(", ") || "all healthy"),
    tile("Active tenants", number(active.length), ended.length > 0 && `${number(ended.length)} ended recently`),
    tile(
      "Free shares",
      number(sum(devices, (device) => device.free)),
      `of ${number(sum(devices, (device) => device.shares))}` + (stranded ? `, ${number(stranded)} stranded` : ""),
    ),
    tile(
      "Free memory",
      size(sum(open, (device) => device.free_memory_bytes)),
      `of ${size(sum(devices, (device) => device.memory_bytes))}`,
    ),
    tile(
      "Utilization",
      measured.length > 0 ? percent(Math.round(busy / (all - unmeasured))) : unknown(),
      `${percent(Math.round(requested / all))} requested`,
      measured.length > 0 && unmeasured > 0 && `unknown on ${count(unmeasured, "GPU")}`,
    ),
    tile(
      "Cost per hour",
      priced ? hundredths(sum(active, (row) => row.cost_per_hour)) : "–",
      priced ? "of active tenants" : active.length > 0 && "no price is known",
    ),
  );
}
