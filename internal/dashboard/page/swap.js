// Swap regions and swappable tenants. A page that has neither shows nothing of this.

import { h } from "./dom.js";
import { count, duration, fraction, number, percent, size, sum } from "./format.js";
import { colorOf, deviceCount, fact, identity, tile, unknown } from "./parts.js";
import { href } from "./route.js";

/** @typedef {import("./types.js").Row} Row */
/** @typedef {import("./types.js").SwapRegion} SwapRegion */
/** @typedef {import("./types.js").View} View */

export const swapTerms = [
  [
    "Swap region",
    "The part of a GPU that swappable tenants share. Their limits may add up to more than it has, because the " +
      "memory of idle ones moves to host RAM. Its bar shows what each has resident. Free shares and free memory " +
      "leave it out.",
  ],
  ["Resident", "On the GPU. A swappable tenant's memory use is what is resident plus what is swapped out."],
  ["Thrashing", "The GPU spent over 10% of the last minute swapping tenants in and out."],
];

/** @param {View} view */
export const hasSwap = (view) => view.devices.some(({ swap }) => swap);

/** The memory that a device's free memory is a part of. @param {import("./types.js").Device} device */
export const ordinaryBytes = ({ memory_bytes: all, swap }) => Math.max(all - (swap?.size_bytes ?? 0), 0);

/** Waits are often fractions of a second. @param {number} seconds */
const waited = (seconds) => (seconds < 120 ? `${number(seconds)}\u00a0s` : duration(seconds));

/** @param {View} view */
export function swapTotals({ devices, tenants, totals }) {
  const regions = devices.flatMap(({ swap }) => swap ?? []);
  if (regions.length === 0) return undefined;
  const total = (/** @type {(region: SwapRegion) => number} */ valueOf) => sum(regions, valueOf);
  const measured = (/** @type {(region: SwapRegion) => number} */ valueOf) =>
    regions.some((region) => region.measured) ? size(total(valueOf)) : unknown();
  const unmeasured = regions.filter((region) => !region.measured).length;
  const partial = unmeasured > 0 && `unknown on ${count(unmeasured, "GPU")}`;
  const active = tenants.filter((row) => row.swap && !row.ended);
  const inState = (/** @type {string[]} */ ...states) =>
    active.filter((row) => !row.aggregate && states.includes(row.swap?.state ?? "")).length;
  const regionBytes = total((region) => region.size_bytes);
  const grantedBytes = total((region) => region.granted_bytes);
  const host = totals?.swap_memory;
  return h(
    "dl",
    { key: "swap", id: "swap", class: "tiles card" },
    tile(
      "Swappable tenants",
      number(sum(active, (row) => (row.aggregate ? row.members : 1))),
      `${number(inState("swapped-out"))} swapped out`,
      `${number(inState("waiting", "swapping-in"))} waiting`,
    ),
    tile("Free swappable shares", number(total(({ free }) => free)), `of ${number(total(({ shares }) => shares))}`),
    tile(
      "Granted as swappable",
      size(grantedBytes),
      `${percent(Math.round((100 * grantedBytes) / regionBytes))} of the swap regions`,
    ),
    tile("Resident", measured((region) => region.resident_bytes), `of ${size(regionBytes)} in swap regions`, partial),
    tile("Swapped out", measured((region) => region.swapped_bytes), "only in host RAM", partial),
    tile(
      "Host RAM in use",
      host ? size(host.used_bytes) : unknown(),
      host && `swapMemory is ${size(host.limit_bytes)}`,
    ),
  );
}

/** The part of a GPU's card for its swap region. @param {SwapRegion} region @param {Row[]} tenants */
export function regionSection(region, tenants) {
  const or = (/** @type {string} */ value) => (region.measured ? value : unknown());
  return h(
    "div",
    { key: "region", class: "region" },
    h("p", { class: "note" }, `Swap region of ${size(region.size_bytes)}, by resident memory`),
    residentBar(region, tenants),
    h(
      "dl",
      { class: "facts" },
      fact(
        "Swappable shares",
        `${number(region.free)} free`,
        `of ${number(region.shares)}`,
        `${size(region.granted_bytes)} granted`,
      ),
      fact("Resident", or(size(region.resident_bytes)), `of ${size(region.size_bytes)}`),
      fact(
        "Swapped out",
        or(size(region.swapped_bytes)),
        region.measured && `${percent(Math.round(region.swapping_percent))} of the time swapping`,
      ),
    ),
  );
}

/**
 * The tenants' limits would not fit in a bar, but what is resident does.
 * @param {SwapRegion} region
 * @param {Row[]} tenants
 */
function residentBar(region, tenants) {
  const bytesOf = (/** @type {Row} */ row) => row.swap?.resident_bytes ?? 0;
  // A tenant of several GPUs reports its fullest, so tenants are scaled to the region's own figure.
  const scale = Math.min(1, region.resident_bytes / sum(tenants, bytesOf));
  const label = `${size(region.resident_bytes)} of ${size(region.size_bytes)} resident`;
  return h(
    "div",
    { class: `bar ${tenants.length > 50 ? "dense" : ""}`, role: "img", "aria-label": label },
    tenants.map((row) =>
      h("a", {
        key: row.id,
        class: colorOf(row),
        tabindex: -1,
        href: !row.aggregate && href({ tenant: row.id }),
        title: [row.name, identity(row), `${size(bytesOf(row))} resident`].filter(Boolean).join(" · "),
        style: { width: fraction(bytesOf(row) * scale, region.size_bytes) },
      }),
    ),
  );
}

/** The line under a tenant's status in the table. @param {Row} row */
export function swapHistory({ swap }) {
  if (!swap || swap.swap_ins + swap.wait_seconds === 0) return undefined;
  return h("div", { class: "note" }, `${count(swap.swap_ins, "swap-in")}, waited\u00a0${waited(swap.wait_seconds)}`);
}

/** The second row of figures in a swappable tenant's own view. @param {Row} row */
export function swapFigures(row) {
  const { swap } = row;
  if (!swap) return undefined;
  const now = (/** @type {number} */ bytes) => (row.ended ? "–" : swap.state ? size(bytes) : unknown());
  const where = deviceCount(row) > 1 && "on its fullest GPU";
  return h(
    "dl",
    { key: "swap", id: "swap", class: "tiles card" },
    tile("Resident", now(swap.resident_bytes), where || "on the GPU"),
    tile("Swapped out", now(swap.swapped_bytes), "only in host RAM"),
    tile("Unswappable", now(swap.unswappable_bytes), "always resident, such as its contexts"),
    tile(
      "Guaranteed part",
      swap.factor ? size(row.memory_limit_bytes / swap.factor) : now(swap.guaranteed_bytes),
      swap.factor && `its limit divided by ${number(swap.factor)}`,
    ),
    tile("Swap-ins", row.grant ? number(swap.swap_ins) : unknown(), row.grant && count(swap.swap_outs, "swap-out")),
    tile(
      "Waited",
      row.grant ? waited(swap.wait_seconds) : unknown(),
      "for GPU memory",
      swap.swap_ins > 0 && `${waited(swap.wait_seconds / swap.swap_ins)} for each swap-in`,
    ),
  );
}
