// A tenant's out-of-memory errors, limit violations and kills.

import { h } from "./dom.js";
import { count, dateTime, size, unix } from "./format.js";

/** @typedef {import("./types.js").Row} Row */

/** @param {Row} row */
export const need = ({ needed_memory_bytes: needed }) =>
  needed ? `It needed at least ${size(needed)}: the memory in use plus the request that failed.` : "";

/** @param {import("./types.js").TenantEvent} event */
export function describe({ kind, count: times, used_bytes: used, limit_bytes: limit }) {
  const what =
    {
      out_of_memory: count(times, "CUDA out-of-memory error"),
      violation: "The enforcer found it over its memory limit",
      kill: `The enforcer killed ${count(times, "process", "processes")}`,
    }[kind] ?? kind;
  const when = times > 1 ? " in that minute" : "";
  return `${what}${when}, with ${used ? `${size(used)} in use and ` : ""}a limit of ${size(limit)}`;
}

/** @param {Row} row */
export function events(row) {
  const entries = [
    row.started && { time: row.started, level: "", text: "Started" },
    ...(row.events ?? []).map((event) => ({ time: event.time, level: "critical", text: describe(event) })),
    row.ended && { time: row.ended, level: "", text: `Ended: ${row.end_reason}` },
  ]
    .flatMap((entry) => entry || [])
    .reverse()
    .sort((a, b) => unix(b.time) - unix(a.time));
  const uncounted = (row.whole || row.sliced) && !row.oom_errors;
  const counts = [
    !uncounted && `${count(row.oom_errors ?? 0, "out-of-memory error")} at its limit`,
    count(row.violations ?? 0, "limit violation"),
    count(row.kills ?? 0, "kill"),
  ].filter(Boolean);
  const scope = uncounted
    ? `Out-of-memory errors are not counted on ${row.sliced ? "an NPU" : "a whole GPU"}.`
    : "Errors from the driver, as when an unmanaged process fills the GPU, are not counted.";
  const total = row.grant ? `In total: ${counts.join(", ")}. ${scope}` : "Its node has not reported any.";
  return h(
    "section",
    { key: "events", id: "events", class: "card" },
    h("h2", {}, "Events"),
    h("p", { class: "note" }, total),
    row.needed_memory_bytes && h("p", { class: "note" }, need(row)),
    h(
      "ol",
      {},
      entries.map(({ time, level, text }) =>
        h("li", { key: time + text, class: level }, h("time", { datetime: time }, dateTime(time)), h("span", {}, text)),
      ),
    ),
  );
}
