// One tenant's own view, which also works after it has ended.

import { h } from "./dom.js";
import { GiB, MiB, capitalized, count, dateTime, duration, hundredths, percent, size, unix } from "./format.js";
import {
  breakable,
  conditions,
  deviceCount,
  deviceName,
  emptyState,
  identity,
  shortLife,
  statusBadges,
  swatch,
  tile,
  unknown,
} from "./parts.js";
import { plot, spanOf, ticksUpTo } from "./plot.js";
import { href } from "./route.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").Page} Page */
/** @typedef {import("./plot.js").Series} Series */

/** @param {Page} page @param {string} back the address of the overview */
export function tenantView(page, back) {
  const { view } = page;
  const row = view.tenants[0];
  const backLink = h("a", { id: "back", href: back }, "← All tenants");
  if (!row) {
    const scope = view.cluster ? ", in namespaces that your token may read" : "";
    return [
      backLink,
      h(
        "div",
        { class: "card" },
        emptyState(
          "Tenant not found",
          h(
            "p",
            {},
            `The dashboard lists only the latest tenants that ended in the last day${scope}. ` +
              "For an older one, run prorata explain on its host.",
          ),
        ),
      ),
    ];
  }
  const now = unix(view.time);
  const life = row.ended
    ? `ended ${duration(now - unix(row.ended))} ago`
    : row.started && `started ${duration(now - unix(row.started))} ago`;
  return [
    backLink,
    h(
      "header",
      { class: "subject" },
      h("h1", { tabindex: -1 }, swatch(row), h("span", {}, breakable(row.name))),
      statusBadges(row),
      h(
        "p",
        { class: "note" },
        [identity(row), view.devices.map(deviceName).join(", "), life].filter(Boolean).join(" · "),
      ),
    ),
    diagnosis(row),
    figures(row, now),
    plots(page, row),
    h("div", { class: "pair" }, events(row), details(view, row)),
  ];
}

/** Says what is wrong, and for a lack of memory what to do. @param {Row} row */
function diagnosis(row) {
  const problems = (row.conditions ?? []).filter(({ kind, level }) => level !== "notice" && kind !== "warning");
  const lines = [
    ...problems.map(({ kind, level }) => ({ level, text: `${conditions[kind]?.help ?? kind} ${fixFor(kind, row)}` })),
    ...(row.warnings ?? []).map((warning) => ({ level: "warning", text: capitalized(warning) })),
  ];
  return (
    lines.length > 0 &&
    h(
      "section",
      { key: "attention", id: "attention", class: `card ${lines[0].level}` },
      h("h2", {}, "Needs attention"),
      h(
        "ul",
        {},
        lines.map(({ level, text }) => h("li", { class: level }, text)),
      ),
    )
  );
}

/** @param {string} kind @param {Row} row */
function fixFor(kind, row) {
  const recommended = row.recommended_shares ?? 0;
  if (!["out_of_memory", "killed"].includes(kind) || recommended <= row.shares) return "";
  const memory = size(recommended * (row.share_bytes ?? 0));
  return `Fix: request at least ${recommended} shares (${memory}), or use less memory.`;
}

/** @param {Row} row @param {number} now */
function figures(row, now) {
  const brief = shortLife(row, now);
  const or = (/** @type {number | undefined} */ value, /** @type {(value: number) => string} */ format) =>
    value === undefined ? unknown() : format(value);
  const each = deviceCount(row) > 1 ? ` on each of ${deviceCount(row)} GPUs` : "";
  const limit = row.compute_limit_percent;
  const recommended = row.recommended_shares;
  return h(
    "dl",
    { id: "figures", class: "tiles card" },
    tile(
      "Size",
      count(row.shares, "share"),
      `${size(row.memory_limit_bytes)}${each}`,
      `${percent(row.compute_request_percent)} compute` + (limit ? `, limit ${percent(limit)}` : ""),
    ),
    tile(
      "Recommended size",
      or(recommended, (shares) => count(shares, "share")),
      recommended !== undefined && `${size(recommended * (row.share_bytes ?? 0))}${each}`,
      row.recommendation,
      recommended !== undefined && brief && `from only ${brief} of usage`,
    ),
    tile(
      "Peak memory",
      or(row.peak_memory_bytes, size),
      `limit ${size(row.memory_limit_bytes)}`,
      !row.ended && ["now ", or(row.memory_used_bytes, size)],
    ),
    tile(
      "Peak compute",
      or(row.peak_compute_percent, percent),
      "mean of its busiest minute",
      !row.ended && ["now ", or(row.compute_used_percent, percent)],
    ),
    tile(
      "Throttled",
      row.grant ? duration(row.throttled_seconds ?? 0) : unknown(),
      "by a limit, time-slicing or a pause",
    ),
    tile(
      row.ended ? "Cost" : "Cost so far",
      or(row.cost, hundredths),
      row.share_hours !== undefined && `${hundredths(row.share_hours)} share-hours`,
      row.cost_per_hour !== undefined
        ? `${hundredths(row.cost_per_hour)} per hour`
        : row.share_hours !== undefined && "no costPerHour in the catalog",
    ),
  );
}

/** @type {Series[]} */
const memorySeries = [
  { label: "Used", kind: "used", valueOf: (point) => point.memory_used_mib },
  { label: "Limit", kind: "limit", valueOf: (point) => point.memory_limit_mib },
];

/** @type {Series[]} */
const computeSeries = [
  { label: "Used", kind: "used", valueOf: (point) => point.used },
  { label: "Request", kind: "request", valueOf: (point) => point.requested },
  { label: "Limit", kind: "limit", valueOf: (point) => point.limit },
];

/** @param {Page} page @param {Row} row */
function plots(page, row) {
  const points = page.view.history ?? [];
  if (points.length === 0) {
    return h(
      "div",
      { class: "card" },
      emptyState(
        row.ended ? "No history" : "No history yet",
        h(
          "p",
          {},
          row.ended
            ? "The dashboard has no samples of it. Its peaks and events come from the hypervisor's records."
            : "The dashboard takes a sample every 5 s.",
        ),
      ),
    );
  }
  const span = spanOf(points, unix(row.ended ?? page.view.time));
  const highest = (/** @type {Series[]} */ all) =>
    1.05 * Math.max(1, ...points.flatMap((point) => all.map(({ valueOf }) => valueOf(point) ?? 0)));
  const unit = highest(memorySeries) >= 1024 ? GiB / MiB : 1;
  return h(
    "div",
    { class: "pair plots" },
    plot(page, {
      title: "Memory",
      points,
      span,
      series: memorySeries,
      format: (mebibytes) => size(mebibytes * MiB),
      ticks: ticksUpTo(highest(memorySeries) / unit).map((tick) => tick * unit),
      marks: (row.events ?? []).map((event) => ({ time: unix(event.time), title: describe(event) })),
    }),
    plot(page, {
      title: "Compute, in % of the GPU",
      points,
      span,
      series: computeSeries,
      format: percent,
      ticks: ticksUpTo(Math.min(highest(computeSeries), 100)),
    }),
  );
}

/** @param {import("./types.js").TenantEvent} event */
function describe({ kind, count: times, used_bytes: used, limit_bytes: limit }) {
  const what =
    {
      out_of_memory: count(times, "CUDA out-of-memory error"),
      violation: "The enforcer found it over its memory limit",
      kill: `The enforcer killed ${count(times, "process", "processes")}`,
    }[kind] ?? kind;
  return `${what}, with ${used ? `${size(used)} in use and ` : ""}a limit of ${size(limit)}`;
}

/** @param {Row} row */
function events(row) {
  const entries = [
    row.started && { time: row.started, level: "", text: "Started" },
    ...(row.events ?? []).map((event) => ({ time: event.time, level: "critical", text: describe(event) })),
    row.ended && { time: row.ended, level: "", text: `Ended: ${row.end_reason}` },
  ]
    .flatMap((entry) => entry || [])
    .reverse()
    .sort((a, b) => unix(b.time) - unix(a.time));
  const counts = [
    count(row.oom_errors ?? 0, "out-of-memory error"),
    count(row.violations ?? 0, "limit violation"),
    count(row.kills ?? 0, "kill"),
  ];
  return h(
    "section",
    { key: "events", id: "events", class: "card" },
    h("h2", {}, "Events"),
    h("p", { class: "note" }, row.grant ? `In total: ${counts.join(", ")}` : "Its node has not reported any."),
    h(
      "ol",
      {},
      entries.map(({ time, level, text }) =>
        h("li", { key: time + text, class: level }, h("time", { datetime: time }, dateTime(time)), h("span", {}, text)),
      ),
    ),
  );
}

/** @param {import("./types.js").View} view @param {Row} row */
function details(view, row) {
  const code = (/** @type {string | undefined} */ text) => text && h("code", {}, text);
  const devices = view.devices.map((device) =>
    h("div", {}, h("a", { href: href({ gpu: device.id }) }, deviceName(device)), ` ${device.model}`),
  );
  const facts = [
    ["GPU", devices.length > 0 && devices],
    ["Process", row.pid && `pid ${row.pid}, user ${row.user}`],
    ["Allocation", code(row.allocation)],
    ["Group", row.group],
    ["Container", code(row.container)],
    ["Grant", code(row.grant)],
    ["QoS", row.details?.qos],
    ["Requested", row.details?.requested],
    ["Placement", row.details?.placement],
    ["Enforcer", row.details?.enforcer],
    ["On its host", row.grant && code(`prorata explain ${row.grant}`)],
  ];
  return h(
    "section",
    { key: "details", id: "details", class: "card" },
    h("h2", {}, "Details"),
    h(
      "dl",
      {},
      facts
        .filter(([, value]) => value)
        .map(([term, value]) => h("div", { key: term }, h("dt", {}, term), h("dd", {}, value))),
    ),
  );
}
