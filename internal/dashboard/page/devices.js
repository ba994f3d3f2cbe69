// A card for each GPU, or in a cluster for each pool.

import { h } from "./dom.js";
import { capitalized, count, duration, fraction, number, percent, size, sum, unix } from "./format.js";
import { badge, colorOf, deviceCount, deviceName, fact, identity, unknown } from "./parts.js";
import { drawing, spanOf } from "./plot.js";
import { href } from "./route.js";
import { lateness } from "./summary.js";
import { ordinaryBytes, regionSection } from "./swap.js";

/** @typedef {import("./types.js").Device} Device */
/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").Page} Page */

const maxCards = 12;

/** @type {import("./plot.js").Series[]} */
const computeSeries = [
  { label: "Used", kind: "used", valueOf: (point) => point.used },
  { label: "Requested", kind: "request", valueOf: (point) => point.requested },
];

/** @param {Page} page */
export function devicesSection(page) {
  const { view, transient, update } = page;
  /** @type {Map<string, Row[]>} */
  const tenantsOf = new Map(view.devices.map((device) => [device.id, []]));
  for (const row of view.tenants.filter(({ ended }) => !ended)) {
    row.device_ids.forEach((id) => tenantsOf.get(id)?.push(row));
  }
  // Cordons, late stats and thrashing change the order only where they could otherwise be hidden.
  const needsLook = (/** @type {Device} */ device) => device.cordon || lateness(device, view) || device.swap?.thrashing;
  const abridged = view.devices.length > maxCards && !transient.allDevices;
  const rank = (/** @type {Device} */ device) =>
    device.unhealthy ? 0 : device.offline ? 1 : abridged && needsLook(device) ? 2 : 3;
  const shown = view.devices.toSorted((a, b) => rank(a) - rank(b)).slice(0, abridged ? maxCards : undefined);
  return h(
    "section",
    { key: "gpus", id: "gpus" },
    h(
      "div",
      { class: "heading" },
      h("h2", {}, "GPUs"),
      h(
        "ul",
        { class: "keys" },
        [
          ["swatch granted", "Granted, in the tenant's color"],
          ["swatch stranded", "Stranded"],
          ["swatch free", "Free"],
          ["key used", "Utilization"],
          ["key request", "Compute requested"],
        ].map(([look, label]) => h("li", {}, h("span", { class: look }), label)),
      ),
    ),
    h(
      "div",
      { class: "gpus" },
      shown.map((device) => deviceCard(page, device, tenantsOf.get(device.id) ?? [])),
    ),
    view.devices.length > maxCards &&
      h(
        "button",
        { class: "more", onclick: () => update({ allDevices: !transient.allDevices }) },
        transient.allDevices ? "Show fewer" : `Show all ${number(view.devices.length)}`,
      ),
  );
}

/** @param {Page} page @param {Device} device @param {Row[]} tenants */
function deviceCard({ view, route }, device, tenants) {
  const selected = route.gpu === device.id;
  const late = lateness(device, view);
  const thrashing = device.swap?.thrashing;
  const state = device.unhealthy || device.offline ? "critical" : device.cordon || late || thrashing ? "warning" : "";
  const outage = [device.unhealthy, device.cordon].filter(Boolean);
  const reasons = device.problem === outage.join("; ") ? outage : [...outage, device.problem];
  const readings = [
    device.temperature_celsius !== undefined && `${device.temperature_celsius} °C`,
    device.power_watts !== undefined && `${device.power_watts} W`,
  ];
  const ordinary = tenants.filter((row) => !row.swap);
  const swappable = tenants.filter((row) => row.swap);

  return h(
    "article",
    { key: device.id, class: `gpu card ${state} ${selected ? "selected" : ""}` },
    h(
      "header",
      {},
      h(
        "h3",
        {},
        h(
          "a",
          {
            href: href({ ...route, gpu: selected ? "" : device.id }),
            title: selected ? "List the tenants of all GPUs" : "List only this GPU's tenants",
          },
          deviceName(device),
        ),
      ),
      h(
        "span",
        { class: "badges" },
        device.unhealthy && badge("critical", "Unhealthy"),
        device.cordon && badge("warning", "Cordoned"),
        device.offline && badge("critical", "Not reporting"),
        late && !device.offline && badge("warning", `Stats ${late} old`),
        thrashing && badge("warning", "Thrashing", "It spent over 10% of the last minute swapping."),
        device.time_sliced && badge("notice", "Time-sliced", "Its tenants contend for compute."),
        !state && badge("ok", "Healthy"),
      ),
    ),
    h("p", { class: "note" }, [device.model, ...readings].filter(Boolean).join(" · ")),
    device.shares > 0 && shareBar(device, ordinary),
    h(
      "dl",
      { class: "facts" },
      capacityFacts(device),
      fact(
        "Utilization",
        device.busy_percent === undefined ? unknown() : percent(device.busy_percent),
        `${percent(Math.round(device.compute_percent))} requested`,
      ),
    ),
    device.swap && regionSection(device.swap, swappable),
    reasons.map((reason) => reason?.includes(" ") && h("p", { class: "reason" }, capitalized(reason))),
    history(device, unix(view.time)),
  );
}

/** @param {Device} device */
function capacityFacts(device) {
  const used = device.memory_used_bytes;
  if (device.swap && device.shares === 0) {
    return [
      fact("Shares", "only swappable"),
      fact("Memory used", used === undefined ? unknown() : size(used), `of ${size(device.memory_bytes)}`),
    ];
  }
  return [
    fact(
      "Free shares",
      number(device.free),
      `of ${number(device.shares)}`,
      device.stranded > 0 && `${number(device.stranded)} stranded`,
    ),
    fact(
      "Free memory",
      size(device.free_memory_bytes),
      `of ${size(ordinaryBytes(device))}`,
      used === undefined ? "use unknown" : `${size(used)} used${device.swap ? " on the whole GPU" : ""}`,
    ),
  ];
}

/** @param {Device} device @param {Row[]} tenants */
function shareBar(device, tenants) {
  const sharesOf = (/** @type {Row} */ row) => (row.shares * deviceCount(row)) / row.device_ids.length;
  // A tenant with more of one resource than of the other overlaps the stranded shares, so tenants are scaled to fit.
  const granted = device.shares - device.free - device.stranded;
  const scale = Math.min(1, granted / sum(tenants, sharesOf));
  const label = `${number(granted)} shares granted, ${number(device.stranded)} stranded, ${number(device.free)} free`;
  return h(
    "div",
    { class: `bar ${tenants.length > 50 ? "dense" : ""}`, role: "img", "aria-label": label },
    // The table has the same links for the keyboard.
    tenants.map((row) =>
      h("a", {
        key: row.id,
        class: colorOf(row),
        tabindex: -1,
        href: !row.aggregate && href({ tenant: row.id }),
        title: [row.name, identity(row), count(sharesOf(row), "share")].filter(Boolean).join(" · "),
        style: { width: fraction(sharesOf(row) * scale, device.shares) },
      }),
    ),
    device.stranded > 0 &&
      h("span", {
        class: "stranded",
        title: count(device.stranded, "stranded share"),
        style: { width: fraction(device.stranded, device.shares) },
      }),
  );
}

/** @param {Device} device @param {number} now */
function history(device, now) {
  const points = device.history ?? [];
  const span = spanOf(points, now);
  const length = duration(span.end - span.start);
  return h(
    "div",
    { class: "spark" },
    drawing(points, computeSeries, span, 100, `Utilization and compute requested, 0 to 100%, in the last ${length}`),
    h("div", { class: "times" }, h("span", {}, `${length} ago`), h("span", {}, "0–100%"), h("span", {}, "now")),
  );
}
