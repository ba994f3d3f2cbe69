// The table of tenants, with its search and filters.

import { h } from "./dom.js";
import { count, duration, fraction, hundredths, number, percent, size, unix } from "./format.js";
import {
  deviceCount,
  deviceName,
  emptyState,
  fullShares,
  identity,
  needsAttention,
  shortLife,
  statusBadges,
  swatch,
  tenantLink,
  unknown,
} from "./parts.js";
import { filterFor, filters, parseSort, search, sorted } from "./query.js";
import { href } from "./route.js";
import { swapHistory } from "./swap.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").Page} Page */
/** @typedef {{now: number, devices: Map<string, import("./types.js").Device>}} Context */

const maxRows = 100;

const note = (/** @type {any[]} */ ...content) => h("div", { class: "note" }, content);

/**
 * Columns of amounts sort with the largest first.
 * @type {{key: string, label: string, amount?: boolean, cell: (row: Row, context: Context) => any}[]}
 */
const columns = [
  {
    key: "name",
    label: "Tenant",
    cell: (row) => [h("div", { class: "who" }, swatch(row), tenantLink(row)), note(identity(row))],
  },
  { key: "status", label: "Status", cell: (row) => [statusBadges(row), swapHistory(row)] },
  { key: "gpu", label: "GPU", cell: deviceCell },
  { key: "shares", label: "Shares", amount: true, cell: sharesCell },
  { key: "memory", label: "Memory", amount: true, cell: memoryCell },
  { key: "compute", label: "Compute", amount: true, cell: computeCell },
  { key: "cost", label: "Cost", amount: true, cell: (row) => (row.cost === undefined ? "–" : hundredths(row.cost)) },
  { key: "age", label: "Age", cell: ageCell },
];

/** @param {Row} row @param {Context} context */
function deviceCell(row, { devices }) {
  const node = devices.get(row.device_ids[0])?.node;
  return [
    row.device_ids.map((id) => devices.get(id)?.label ?? "removed").join(", ") || "not assigned",
    node && h("div", { class: "note node", title: node }, node),
  ];
}

/** @param {Row} row @param {Context} context */
function sharesCell(row, { now }) {
  const shares = fullShares(row);
  const recommended = row.recommended_shares ?? shares;
  const worthSaying = recommended > shares || (recommended < Math.floor(shares) && !shortLife(row, now));
  const need = row.exceeds_device ? "a larger GPU" : worthSaying && String(recommended);
  return [
    number(shares) + (deviceCount(row) > 1 ? ` × ${deviceCount(row)}` : ""),
    row.swap && h("div", { class: "note", title: `Charged as ${count(row.shares, "share")}` }, "swappable"),
    need && h("div", { class: "note", title: `Recommended size: ${row.recommendation}` }, `needs ${need}`),
  ];
}

/**
 * @param {number | undefined} value
 * @param {number} whole
 * @param {Record<string, number | undefined>} marks
 * @param {string} [level]
 * @param {number} [swapped] the part of the value that is swapped out
 */
function meter(value, whole, marks, level = "", swapped = 0) {
  if (value === undefined) return h("div", { key: "meter", class: "meter blank" });
  return h(
    "div",
    { key: "meter", class: `meter ${level}` },
    h(
      "span",
      { class: "fill", style: { width: fraction(value, whole) } },
      swapped > 0 && h("span", { class: "swapped", style: { width: fraction(swapped, value) } }),
    ),
    Object.entries(marks).map(
      ([kind, at]) => at !== undefined && h("span", { class: kind, style: { left: fraction(at, whole) } }),
    ),
  );
}

/** @param {Row} row */
function memoryCell(row) {
  const used = row.ended ? row.peak_memory_bytes : row.memory_used_bytes;
  const limit = size(row.memory_limit_bytes);
  if (used === undefined) return [unknown(), meter(undefined, 1, {}), note(`limit ${limit}`)];
  const level = { at_limit: "warning", over_limit: "critical" };
  const condition = row.conditions?.find(({ kind }) => kind in level);
  const swap = !row.ended && row.swap?.swapped_bytes ? row.swap : undefined;
  const peak = row.peak_memory_bytes !== undefined && `peak ${size(row.peak_memory_bytes)}`;
  return [
    h("b", {}, size(used)),
    h("span", { class: "note" }, ` of ${limit}`),
    meter(
      used,
      row.memory_limit_bytes,
      { peak: (row.peak_memory_bytes ?? 0) > used ? row.peak_memory_bytes : undefined },
      condition?.level,
      swap?.swapped_bytes,
    ),
    swap
      ? [note(`${size(swap.resident_bytes)} resident`), note(`${size(swap.swapped_bytes)} swapped out`)]
      : note(row.ended ? "at its peak" : peak),
    deviceCount(row) > 1 && note("on its fullest GPU"),
  ];
}

/** @param {Row} row */
function computeCell(row) {
  const used = row.ended ? row.peak_compute_percent : row.compute_used_percent;
  const limit = row.compute_limit_percent;
  return [
    used === undefined
      ? unknown()
      : [
          h("b", {}, percent(Math.round(used))),
          h("span", { class: "note" }, row.ended ? " at its peak" : " of the GPU"),
        ],
    meter(used, 100, { request: row.compute_request_percent, limit }),
    note(
      `request\u00a0${percent(row.compute_request_percent)}`,
      limit !== undefined && `, limit\u00a0${percent(limit)}`,
    ),
  ];
}

/** @param {Row} row @param {Context} context */
function ageCell(row, { now }) {
  if (row.ended)
    return [
      `${duration(now - unix(row.ended))} ago`,
      row.started && note(`ran ${duration(unix(row.ended) - unix(row.started))}`),
    ];
  return row.started ? duration(now - unix(row.started)) : "–";
}

/** @param {Page} page */
export function tenantsSection(page) {
  const { view, route, transient, update } = page;
  const names = new Map(view.devices.map((device) => [device.id, deviceName(device)]));
  const where = (/** @type {Row} */ row) => row.device_ids.map((id) => names.get(id) ?? "removed").join(", ");
  const context = { now: unix(view.time), devices: new Map(view.devices.map((device) => [device.id, device])) };
  const found = search(
    view.tenants.filter((row) => !route.gpu || row.device_ids.includes(route.gpu)),
    route.q,
    where,
    (row) => row.device_ids.flatMap((id) => context.devices.get(id) ?? []),
  );
  const rows = sorted(found.filter(filterFor(route.show).matches), route.sort, where);
  const shown = transient.allRows ? rows : rows.slice(0, maxRows);

  return h(
    "section",
    { key: "tenants", id: "tenants" },
    h("div", { class: "heading" }, h("h2", {}, "Tenants"), view.tenants.length > 0 && toolbar(page, found, names)),
    h(
      "div",
      { class: "card" },
      rows.length === 0
        ? nothingToList(page)
        : h(
            "table",
            { class: "tenants" },
            h(
              "thead",
              {},
              h(
                "tr",
                {},
                columns.map((column) => columnHeader(route, column)),
              ),
            ),
            h(
              "tbody",
              {},
              shown.map((row) => tenantRow(row, context)),
            ),
          ),
    ),
    shown.length < rows.length &&
      h(
        "button",
        { class: "more", onclick: () => update({ allRows: true }) },
        `Show all ${count(rows.length, "tenant")}`,
      ),
  );
}

/** @param {Row} row @param {Context} context */
function tenantRow(row, context) {
  const level = needsAttention(row) ? row.conditions?.[0].level : "";
  // A click anywhere in the row follows its link, unless it was on that link or has selected text.
  const onclick = (/** @type {MouseEvent} */ event) => {
    const onLink = /** @type {Element} */ (event.target).closest("a");
    if (!onLink && getSelection()?.isCollapsed)
      /** @type {Element} */ (event.currentTarget).querySelector("a")?.click();
  };
  return h(
    "tr",
    { key: row.id, class: `${level} ${row.ended ? "ended" : ""}`, onclick },
    columns.map(({ key, label, cell }) => h("td", { class: `col-${key}`, "data-label": label }, cell(row, context))),
  );
}

/** @param {import("./route.js").Route} route @param {typeof columns[number]} column */
function columnHeader(route, { key, label, amount }) {
  const { column, descending } = parseSort(route.sort);
  const nextDescending = column === key ? !descending : amount;
  return h(
    "th",
    { class: `col-${key}`, scope: "col", "aria-sort": column === key && (descending ? "descending" : "ascending") },
    h("a", { href: href({ ...route, sort: nextDescending ? `-${key}` : key }) }, label),
  );
}

/** @param {Page} page @param {Row[]} found @param {Map<string, string>} deviceNames */
function toolbar({ route, search: setSearch }, found, deviceNames) {
  const current = filterFor(route.show);
  const removable = (/** @type {string} */ label, /** @type {string} */ key) =>
    h(
      "a",
      { key, class: "chip", "aria-current": true, title: "Remove this filter", href: href({ ...route, [key]: "" }) },
      `${label} ×`,
    );
  return h(
    "div",
    { class: "toolbar" },
    h(
      "nav",
      { "aria-label": "Filters" },
      Object.entries(filters).map(([show, filter]) =>
        h(
          "a",
          { key: `show ${show}`, class: "chip", "aria-current": filter === current, href: href({ ...route, show }) },
          `${filter.label} `,
          h("span", {}, number(found.filter(filter.matches).length)),
        ),
      ),
      !Object.values(filters).includes(current) && removable(current.label, "show"),
      route.gpu && removable(deviceNames.get(route.gpu) ?? "Unknown GPU", "gpu"),
    ),
    h("input", {
      id: "search",
      type: "search",
      value: route.q,
      autocomplete: "off",
      spellcheck: "false",
      placeholder: "Search by name, user, pid, GPU or ID",
      "aria-label": "Search tenants",
      oninput: (/** @type {Event} */ event) => setSearch(/** @type {HTMLInputElement} */ (event.target).value),
    }),
  );
}

/** @param {Page} page */
function nothingToList({ view }) {
  if (view.tenants.length > 0)
    return emptyState("No tenant matches", h("a", { href: "#" }, "Clear the search and filters"));
  const shares = Math.max(0, ...view.devices.map((device) => device.shares));
  const swappable = shares > 0 ? 0 : Math.max(0, ...view.devices.map(({ swap }) => swap?.shares ?? 0));
  if (shares + swappable === 0)
    return emptyState("No tenants", h("p", {}, "A GPU must be shared before it can have any."));
  const example = Math.ceil(shares / 4 + swappable / 10);
  const resource = swappable ? "nvidia/swap" : shares === 1 ? "nvidia/gpu" : "nvidia/share";
  return emptyState(
    "No tenants yet",
    h(
      "p",
      {},
      "A tenant is a Nomad task, container or command that holds a part of a GPU. " +
        "To start one, add this to the resources of a task:",
    ),
    h("pre", {}, `device "${resource}" { count = ${example} }`),
    !view.cluster && [
      h("p", {}, "Or run a command on this host:"),
      h("pre", {}, `prorata run ${swappable ? "--swappable " : ""}--shares ${example} -- python train.py`),
    ],
  );
}
