// Time plots in SVG. The drawing stretches to its box, and the labels are HTML, so they keep their size.

import { h } from "./dom.js";
import { clock, fraction } from "./format.js";
import { unknown } from "./parts.js";

/** @typedef {import("./types.js").Point} Point */
/** @typedef {{start: number, end: number}} Span */

/**
 * A tenant's use is drawn as an area. Any other series is a line that steps where it changes.
 * @typedef {object} Series
 * @property {string} label
 * @property {"used" | "request" | "limit" | "swapped"} kind
 * @property {(point: Point) => number | undefined} valueOf
 */

const width = 1000;
const height = 100;
const minSpanSeconds = 60;
const samplePeriodSeconds = 5;

/**
 * The time from the first point until an end.
 * @param {Point[]} points
 * @param {number} end
 * @returns {Span}
 */
export const spanOf = (points, end) => ({ start: Math.min(points[0]?.time ?? end, end - minSpanSeconds), end });

/**
 * Splits points into runs, wherever a value is unknown or samples are missing, so that no line spans a gap.
 * @param {Point[]} points @param {Series} series
 */
function runsOf(points, { valueOf }) {
  const steps = points
    .slice(1)
    .map((point, i) => point.time - points[i].time)
    .sort((a, b) => a - b);
  const maxStep = 3 * Math.max(steps[(steps.length - 1) >> 1] ?? 0, samplePeriodSeconds);
  /** @type {{time: number, value: number}[][]} */
  const runs = [[]];
  points.forEach((point, i) => {
    const value = valueOf(point);
    if (value === undefined || point.time - points[i - 1]?.time > maxStep) runs.push([]);
    if (value !== undefined) runs[runs.length - 1].push({ time: point.time, value });
  });
  return runs.filter((run) => run.length > 0);
}

/** @param {Point[]} points @param {Series[]} all @param {Span} span @param {number} top @param {string} label */
export function drawing(points, all, span, top, label) {
  const x = (/** @type {number} */ time) => ((width * (time - span.start)) / (span.end - span.start)).toFixed(1);
  const y = (/** @type {number} */ value) => (height - (height * Math.min(value, top)) / top).toFixed(2);
  const paths = all.map((series) => {
    const runs = runsOf(points, series);
    // "h0" makes a run of one point visible, as the round cap of a line.
    const lines = runs.map(
      ([first, ...rest]) =>
        `M${x(first.time)} ${y(first.value)}h0` +
        rest
          .map(({ time, value }) => (series.kind === "used" ? `L${x(time)} ${y(value)}` : `H${x(time)}V${y(value)}`))
          .join(""),
    );
    const areas = lines.map((line, i) => `${line}V${height}H${x(runs[i][0].time)}Z`);
    return [
      series.kind === "used" && h("path", { class: "area", d: areas.join("") }),
      h("path", { class: `line ${series.kind}`, d: lines.join("") }),
    ];
  });
  return h(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    paths,
  );
}

/**
 * A plot with axes, and a readout of the point under the cursor, which the pointer and the arrow keys move.
 * @param {import("./types.js").Page} page
 * @param {{title: string, points: Point[], series: Series[], span: Span, ticks: number[],
 *   format: (value: number) => string, marks?: {time: number, title: string}[]}} plot
 */
export function plot({ transient, update }, { title, points, series, span, ticks, format, marks = [] }) {
  const top = ticks[ticks.length - 1];
  const length = span.end - span.start;
  const left = (/** @type {number} */ time) => fraction(time - span.start, length);
  const nearest = (/** @type {number} */ time) =>
    points.reduce((best, point) => (Math.abs(point.time - time) < Math.abs(best.time - time) ? point : best));
  const shown = nearest(transient.cursor ?? span.end);

  const onpointermove = (/** @type {PointerEvent} */ event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    update({ cursor: nearest(span.start + (length * (event.clientX - box.left)) / box.width).time });
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const index = points.indexOf(shown);
    const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length - 1 }[event.key];
    if (target === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    update({ cursor: (points[target] ?? shown).time });
  };
  const clear = () => update({ cursor: null });
  // A change of layout can move a plot from under a resting pointer, which must not undo what the keys did.
  const onpointerleave = () => document.activeElement?.matches(".canvas") || clear();

  return h(
    "figure",
    { key: title, class: "plot card" },
    h(
      "figcaption",
      {},
      h("h2", {}, title),
      h(
        "span",
        { class: "readout" },
        series
          .filter(({ kind, valueOf }) => kind === "used" || valueOf(shown) !== undefined)
          .map((each) => {
            const value = each.valueOf(shown);
            return h(
              "span",
              { key: each.kind },
              h("span", { class: `key ${each.kind}` }),
              `${each.label} `,
              h("b", {}, value === undefined ? unknown() : format(value)),
            );
          }),
        h("time", {}, `at ${clock(shown.time)}`),
      ),
    ),
    h(
      "div",
      {
        class: "canvas",
        tabindex: 0,
        role: "group",
        "aria-label": `${title}. The arrow keys move through time.`,
        onpointermove,
        onkeydown,
        onpointerleave,
        onblur: clear,
      },
      ticks.map((tick) =>
        h(
          "div",
          { class: "tick", style: { bottom: fraction(tick, top) } },
          h("span", {}, tick === 0 ? "0" : format(tick)),
        ),
      ),
      drawing(points, series, span, top, title),
      marks
        .filter(({ time }) => time >= span.start)
        .map((mark) => h("div", { class: "mark", title: mark.title, style: { left: left(mark.time) } })),
      transient.cursor !== null && h("div", { class: "cursor", style: { left: left(shown.time) } }),
    ),
    h(
      "div",
      { class: "times" },
      [0, 0.5, 1].map((part) => h("span", {}, clock(span.start + part * length))),
    ),
  );
}

/** Round values from zero to at least a maximum, in at most five steps. @param {number} maximum */
export function ticksUpTo(maximum) {
  const magnitude = 10 ** Math.floor(Math.log10(maximum / 5));
  const step = magnitude * ([1, 2, 5].find((factor) => 5 * factor * magnitude >= maximum) ?? 10);
  return Array.from({ length: Math.ceil(maximum / step) + 1 }, (_, i) => i * step);
}
