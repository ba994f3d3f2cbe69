// The top of the overview: what needs attention, and the totals.

import { h } from "./dom.js";
import { count, duration, hundredths, number, percent, sentence, size, sum, unix } from "./format.js";
import { conditions, deviceName, tenantLink, tile, unknown } from "./parts.js";
import { href } from "./route.js";
import { ordinaryBytes } from "./swap.js";

/** @typedef {import("./types.js").View} View */
/** @typedef {import("./types.js").Device} Device */
/** @typedef {{key: string, level: string, content: any[]}} Problem */

const maxNames = 3;
const maxLinesOfOneKind = 4;
// A busy node's plugin reports every 20 s, and the operator asks every 5 s.
const lateStatsSeconds = 30;
const nothingShared = "No GPU is shared. Add a deviceSharing rule that matches one to the hypervisor's config file.";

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
    const [first, second] = [device.unhealthy, device.cordon].filter(Boolean);
    if (!first) return [];
    const link = h("a", { href: href({ gpu: device.id }) }, h("b", {}, deviceName(device)));
    const text = second ? ` is ${first.replace(/\.$/, "")}. It is also ${second}` : ` is ${first}`;
    return [{ key: device.id, level: device.unhealthy ? "critical" : "warning", content: [link, text] }];
  });
  return abridged(problems.sort(bySeverity), "GPUs");
}

/** One line for each node that does not report, whatever its number of GPUs. @param {View} view @returns {Problem[]} */
function nodeProblems(view) {
  const silent = view.devices.filter((device) => device.offline || lateness(device, view));
  const problems = [...Map.groupBy(silent, ({ node }) => node)].map(([node, [device]]) => {
    const cause = sentence(device.offline ?? `its last stats are ${lateness(device, view)} old`);
    return {
      key: `node ${node}`,
      level: device.offline ? "critical" : "warning",
      content: ["Node ", h("b", {}, node), ` is not reporting. ${cause}`],
    };
  });
  return abridged(problems.sort(bySeverity), "nodes");
}

/** @param {View} view @returns {Problem[]} */
function tenantProblems(view) {
  return Object.entries(conditions).flatMap(([kind, { summary }]) => {
    const isProblem = (/** @type {{kind: string, level: string}} */ each) =>
      each.kind === kind && each.level !== "notice";
    const rows = view.tenants.filter((row) => row.conditions?.some(isProblem));
    const level = rows[0]?.conditions?.find(isProblem)?.level;
    if (!level) return [];
    const names = rows.slice(0, maxNames).map((row, i) => [i > 0 && ", ", tenantLink(row), row.ended && " (ended)"]);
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
  const unshared = view.devices.length > 0 && view.devices.every(({ shares, swap }) => shares === 0 && !swap);
  const notes = [...new Set(view.notes), ...(unshared ? [nothingShared] : [])].map((note) => ({
    key: note,
    level: "warning",
    content: [note],
  }));
  const problems = [nodeProblems(view), deviceProblems(view), tenantProblems(view), abridged(notes, "warnings")]
    .flat()
    .sort(bySeverity);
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
export function totals({ devices, tenants, totals: counts }) {
  if (!counts) return undefined;
  const gpus = (/** @type {(device: Device) => any} */ matches) =>
    sum(devices.filter(matches), (device) => device.count ?? 1);
  const ended = tenants.filter((row) => row.ended);
  const measured = devices.filter((device) => device.busy_percent !== undefined);
  const busy = sum(measured, (device) => (device.busy_percent ?? 0) * (device.count ?? 1));
  const requested = sum(devices, (device) => device.compute_percent * (device.count ?? 1));
  const all = gpus(() => true);
  const unmeasured = gpus((device) => device.busy_percent === undefined);
  const outages = [
    [counts.unhealthy, "unhealthy"],
    [counts.cordoned, "cordoned"],
    [counts.offline, "not reporting"],
  ]
    .filter(([amount]) => amount)
    .map((words) => words.join("\u00a0"));
  const stranded = sum(devices, (device) => device.stranded);
  const { cost_per_hour: cost, unknown_cost: uncosted } = counts;

  return h(
    "dl",
    { id: "totals", class: "tiles card" },
    tile("GPUs", number(all), outages.join(", ") || "all healthy"),
    tile(
      "Active tenants",
      number(counts.active),
      counts.unnamed > 0 && `${number(counts.unnamed)} not listed by name`,
      ended.length > 0 && `${number(ended.length)} ended recently`,
    ),
    tile(
      "Free shares",
      number(sum(devices, (device) => device.free)),
      `of ${number(sum(devices, (device) => device.shares))}` + (stranded ? `, ${number(stranded)} stranded` : ""),
    ),
    tile(
      "Free memory",
      size(sum(devices, (device) => device.free_memory_bytes)),
      `of ${size(sum(devices, ordinaryBytes))}`,
      devices.some(({ swap }) => swap) && "outside swap regions",
    ),
    tile(
      "Utilization",
      measured.length > 0 ? percent(Math.round(busy / (all - unmeasured))) : unknown(),
      `${percent(Math.round(requested / all))} requested`,
      measured.length > 0 && unmeasured > 0 && `unknown on ${count(unmeasured, "GPU")}`,
    ),
    tile(
      "Cost per hour",
      cost !== undefined ? hundredths(cost) : uncosted > 0 ? unknown() : "–",
      cost !== undefined && `of ${count(counts.active - uncosted, "active tenant")}`,
      uncosted > 0 && `${cost === undefined ? "" : "unknown "}for ${count(uncosted, "tenant")}`,
    ),
  );
}
