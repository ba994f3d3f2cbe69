// The main view: the summary, the GPUs, the tenants, the quotas, the gang queue and the legend.

import { devicesSection } from "./devices.js";
import { h } from "./dom.js";
import { capitalized, count } from "./format.js";
import { badge, breakable, conditions, emptyState } from "./parts.js";
import { quotaSections } from "./quotas.js";
import { attention, totals } from "./summary.js";
import { hasSwap, swapTerms, swapTotals } from "./swap.js";
import { tenantsSection } from "./table.js";

/** @param {import("./types.js").Page} page */
export function overview(page) {
  const { view } = page;
  const hasDevices = view.devices.length > 0;
  return [
    h("h1", { class: "visually-hidden" }, `GPUs and tenants of ${view.title}`),
    attention(view),
    hasDevices && [totals(view), swapTotals(view), devicesSection(page)],
    !hasDevices &&
      !view.notes &&
      h(
        "div",
        { class: "card" },
        emptyState(
          "No GPUs",
          h(
            "p",
            {},
            view.cluster
              ? "No Nomad node offers shares. Run prorata doctor on a node that has GPUs."
              : "The hypervisor has found no device. Run prorata doctor on this host.",
          ),
        ),
      ),
    (hasDevices || view.tenants.length > 0) && tenantsSection(page),
    view.quotas && quotaSections(view.quotas, view.time),
    view.queue && queueSection(view.queue),
    hasDevices && legend(hasSwap(view)),
  ];
}

/** @param {import("./types.js").Gang[]} queue */
function queueSection(queue) {
  return h(
    "section",
    { key: "queue", id: "queue" },
    h("div", { class: "heading" }, h("h2", {}, "Gang queue")),
    h(
      "ul",
      { class: "card list" },
      queue.map((gang) =>
        h(
          "li",
          { key: gang.job },
          h("b", {}, breakable(gang.job)),
          badge(gang.phase === "running" ? "ok" : "notice", capitalized(gang.phase)),
          h("span", { class: "note" }, `${count(gang.members, "member")}, priority ${gang.priority}`),
          gang.reason && h("p", {}, capitalized(gang.reason)),
        ),
      ),
    ),
  );
}

const terms = [
  ["Share", "A fixed fraction of one GPU's memory and compute. By default a GPU has 100."],
  ["Tenant", "A Nomad task, container or command that holds a grant: its part of one or more GPUs."],
  [
    "Stranded shares",
    "No tenant holds them, but they cannot be granted: the GPU or its node is unavailable, " +
      "unmanaged processes hold their memory, or the GPU has memory left without compute, or the reverse.",
  ],
  [
    "Free memory",
    "Not granted to any tenant, whether or not the tenants use theirs. " +
      "A GPU that accepts no new tenants has none.",
  ],
  ["Cordoned", "Closed to new tenants by an administrator. Its tenants keep running."],
  [
    "Compute",
    "In percent of the whole GPU's time. The request is guaranteed, and a tenant may use more, " +
      "up to its limit if it has one.",
  ],
  [
    "Bars",
    "The memory bar spans the tenant's limit, with a tick at its peak. The compute bar spans the whole GPU, " +
      "with a tick at the request and a red one at the limit.",
  ],
  ["Quota bars", "The GPUs that a namespace uses, with a tick at its guarantee and a red one at its limit."],
  ["Needs", "The recommended number of shares, from the tenant's peak usage so far."],
  ["Cost", "Shares reserved, used or not, at the GPU's costPerHour in the catalogue."],
];

/** @param {boolean} withSwap */
function legend(withSwap) {
  const entry = (/** @type {string} */ term, /** @type {string} */ text) =>
    h("div", {}, h("dt", {}, term), h("dd", {}, text));
  return h(
    "details",
    { key: "legend", id: "legend", class: "card" },
    h("summary", {}, "Legend: shares, stranded shares and statuses"),
    h(
      "dl",
      {},
      [...terms, ...(withSwap ? swapTerms : [])].map(([term, text]) => entry(term, text)),
    ),
    h(
      "dl",
      {},
      Object.values(conditions)
        .filter(({ swap }) => withSwap || !swap)
        .map(({ label, help }) => entry(label, help)),
    ),
    h(
      "p",
      { class: "note" },
      "Errors and kills need attention for an hour. " +
        "Keys: / searches, ↑ and ↓ move through the tenants, Enter opens one, and Esc goes back.",
    ),
  );
}
