// One tenant's own view, which also works after it has ended.

import { h } from "./dom.js";
import { describe, events, need } from "./events.js";
import { GiB, MiB, capitalized, count, duration, hundredths, number, percent, size, unix } from "./format.js";
import {
  breakable,
  conditions,
  deviceCount,
  deviceName,
  emptyState,
  fullShares,
  identity,
  shortLife,
  statusBadges,
  swatch,
  tile,
  unknown,
} from "./parts.js";
import { plot, spanOf, ticksUpTo } from "./plot.js";
import { href } from "./route.js";
import { swapFigures } from "./swap.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").Page} Page */
/** @typedef {import("./plot.js").Series} Series */

/** @param {string} address that of the overview */
export const backLink = (address) => h("a", { id: "back", href: address }, "← All tenants");

/** @param {Page} page @param {string} back the address of the overview */
export function tenantView(page, back) {
  const { view } = page;
  const row = view.tenants[0];
  if (!row) {
    const scope = view.cluster ? ", in namespaces that your token may read" : "";
    return [
      backLink(back),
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
    backLink(back),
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
    swapFigures(row),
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

/** An older plugin does not report the memory, only that of a share. @param {Row} row */
const recommendedBytes = (row) => row.recommended_bytes ?? (row.recommended_shares ?? 0) * (row.share_bytes ?? 0);

/** As for a tenant whose shares are set by its compute request, or that was made smaller. @param {Row} row */
const isLimitBelowShares = (row) =>
  !row.sliced && row.memory_limit_bytes < 0.99 * fullShares(row) * (row.share_bytes ?? 0);

/** @param {string} kind @param {Row} row */
function fixFor(kind, row) {
  if (!["out_of_memory", "killed"].includes(kind)) return "";
  const recommended = row.recommended_shares ?? 0;
  const memory = size(recommendedBytes(row));
  let fix = "";
  if (row.exceeds_device) fix = "Fix: use a GPU with more memory, or use less memory.";
  else if (row.swap?.exceeds_region) fix = `Fix: request ${recommended} guaranteed shares, or use less memory.`;
  else if (recommended > fullShares(row)) fix = `Fix: request ${recommended} shares (${memory}), or use less memory.`;
  else if (isLimitBelowShares(row) && recommendedBytes(row) > row.memory_limit_bytes)
    fix = `Fix: raise its memory limit to ${memory}, or use less memory.`;
  return [kind === "out_of_memory" && need(row), fix].filter(Boolean).join(" ");
}

/** @param {Row} row @param {number} now */
function figures(row, now) {
  const brief = shortLife(row, now);
  const or = (/** @type {number | undefined} */ value, /** @type {(value: number) => string} */ format) =>
    value === undefined ? unknown() : format(value);
  const each = deviceCount(row) > 1 ? ` on each of ${deviceCount(row)} GPUs` : "";
  const limit = row.compute_limit_percent;
  const recommended = row.exceeds_device ? undefined : row.recommended_shares;
  return h(
    "dl",
    { id: "figures", class: "tiles card" },
    tile(
      "Size",
      count(fullShares(row), "share"),
      row.swap ? `swappable, and charged as\u00a0${number(row.shares)}${each}` : `reserved and charged${each}`,
      `memory limit ${size(row.memory_limit_bytes)}`,
      isLimitBelowShares(row) && `its shares would allow ${size(fullShares(row) * (row.share_bytes ?? 0))}`,
      `compute request ${percent(row.compute_request_percent)}` + (limit ? `, limit ${percent(limit)}` : ""),
    ),
    tile(
      "Recommended size",
      row.exceeds_device ? "a larger GPU" : or(recommended, (shares) => count(shares, "share")),
      recommended !== undefined && `memory limit ${size(recommendedBytes(row))}${each}`,
      row.recommendation,
      recommended !== undefined && brief && `from only ${brief} of usage`,
    ),
    tile(
      "Peak memory",
      or(row.peak_memory_bytes, size),
      deviceCount(row) > 1 && "on its fullest GPU",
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
        : row.share_hours !== undefined && "no costPerHour in the catalogue",
    ),
  );
}

/** @type {Series[]} */
const memorySeries = [
  { label: "Used", kind: "used", valueOf: (point) => point.memory_used_mib },
  { label: "Limit", kind: "limit", valueOf: (point) => point.memory_limit_mib },
];

/** @type {Series} */
const swappedSeries = { label: "Swapped out", kind: "swapped", valueOf: (point) => point.swapped_mib ?? 0 };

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
      title: deviceCount(row) > 1 ? "Memory, on its fullest GPU" : "Memory",
      points,
      span,
      series: row.swap ? [...memorySeries, swappedSeries] : memorySeries,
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

/** @param {import("./types.js").View} view @param {Row} row */
function details(view, row) {
  const code = (/** @type {string | undefined} */ text) => text && h("code", {}, text);
  const devices = view.devices.map((device) =>
    h("div", {}, h("a", { href: href({ gpu: device.id }) }, deviceName(device)), ` ${device.model}`),
  );
  const uuids = (row.uuids ?? []).map((uuid) => h("div", {}, code(uuid)));
  const facts = [
    ["GPU", devices.length > 0 && devices],
    ["UUID", uuids.length > 0 && uuids],
    ["Process", row.pid && `pid ${row.pid}, user ${row.user}`],
    ["Allocation", code(row.allocation)],
    ["Group", row.group],
    ["Container", code(row.container)],
    ["Grant", code(row.grant)],
    ["QoS", row.details?.qos],
    ["Requested", row.details?.requested],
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
