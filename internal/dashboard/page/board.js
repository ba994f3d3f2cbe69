"use strict";

const refreshMilliseconds = 2000;
const byID = (id) => document.getElementById(id);

// A bidirectional override in a name would reverse the text after it, so it is shown as its escape.
const bidiControls = /[\u202a-\u202e\u2066-\u2069]/g;
const inert = (text) => text.replace(bidiControls, (control) => `\\u${control.charCodeAt(0).toString(16)}`);

// All names are added to the document here, as text nodes, so that none can inject markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? inert(child) : child)));
  return made;
}

function table(heads, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", row("th", heads), ...rows.map((cells) => row("td", cells)));
}

const tenths = (figure) => String(Math.round(figure * 10) / 10);
const percent = (figure) => `${tenths(figure)}%`;
const size = (bytes) => (bytes >= 2 ** 30 ? `${tenths(bytes / 2 ** 30)} GiB` : `${Math.round(bytes / 2 ** 20)} MiB`);
const against = (format, used, given) => (used === undefined ? "" : `${format(used)} of `) + format(given);
const colour = (index) => `c${index % 6}`;

function bar(card) {
  const part = (className, shares, title) => {
    const made = element("div", className);
    made.style.width = `${(100 * shares) / card.shares}%`;
    made.title = inert(title);
    return made;
  };
  // A tenant that has more of one resource than of the other overlaps what is stranded.
  const held = card.tenants.reduce((sum, tenant) => sum + tenant.shares, 0);
  const scale = Math.min(1, (card.shares - card.free - card.stranded) / held);
  const tenants = card.tenants.map((tenant, i) => part(colour(i), tenant.shares * scale, tenant.name));
  return element("div", "bar", ...tenants, part("stranded", card.stranded, "stranded"));
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

// plot draws use against what was given, from 0 to top. A device's plots all span the same time, from start to
// end. Where the use was not known there is a gap.
function plot(history, { start, end }, top, used, given, caption) {
  const at = (point, value) => `${point.time - start},${top - value}`;
  const stretches = [[]];
  history.forEach((point) => (used(point) === undefined ? stretches.push([]) : stretches.at(-1).push(point)));
  const area = (points) => shape("polygon", {
    class: "used",
    points: [at(points[0], 0), ...points.map((point) => at(point, used(point))), at(points.at(-1), 0)].join(" "),
  });
  return shape("svg", { viewBox: `0 0 ${end - start} ${top}`, preserveAspectRatio: "none", role: "img", "aria-label": caption },
    ...stretches.filter((points) => points.length > 0).map(area),
    shape("polyline", { class: "requested", points: history.map((point) => at(point, given(point))).join(" ") }));
}

const computeUsed = (point) => point.used;
const computeGiven = (point) => point.requested;

function cardPlot(history, span) {
  const seconds = span.end - span.start;
  const length = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const caption = `Compute used (filled) and requested (dashed), 0 to 100%, over the last ${length}`;
  return [element("p", "faint", caption), plot(history, span, 100, computeUsed, computeGiven, caption)];
}

// tenantCell has a figure over its plot, which is as high as the most that was used or given.
function tenantCell(text, history, span, used, given, what) {
  if (!span || !history?.some((point) => used(point) !== undefined)) return text;
  const top = 1.1 * Math.max(1, ...history.map((point) => Math.max(used(point) ?? 0, given(point))));
  return element("div", "small", text, plot(history, span, top, used, given, `${what} used and given`));
}

function cardSection(card) {
  const facts = [`${card.free} of ${card.shares} shares free`];
  if (card.stranded > 0) facts.push(`${card.stranded} stranded`);
  if (card.busy_percent !== undefined) facts.push(`${card.busy_percent}% busy`);
  const section = element("section", "",
    element("h2", "", `Device ${card.name} `, element("span", "", card.model)),
    element("p", "", facts.join(", "), element("span", "warn", card.problem ? ` (${card.problem})` : "")),
    bar(card));
  const span = card.history?.length > 1 && { start: card.history[0].time, end: card.history.at(-1).time };
  if (span) section.append(...cardPlot(card.history, span));
  if (card.tenants.length > 0) {
    section.append(table(["Tenant", "Shares", "Memory", "Compute"], card.tenants.map((tenant, i) => [
      element("div", "", element("span", `swatch ${colour(i)}`), tenant.name,
        element("div", "faint", [tenant.id, tenant.remarks].filter(Boolean).join(", "))),
      tenths(tenant.shares),
      tenantCell(against(size, tenant.memory_used_bytes, tenant.memory_bytes), tenant.history, span, (point) => point.memory, () => 100, "Memory"),
      tenantCell(against(percent, tenant.compute_used_percent, tenant.compute_percent), tenant.history, span, computeUsed, computeGiven, "Compute"),
    ])));
  }
  return section;
}

function queueSection(queue) {
  const rows = queue.map((gang) => [gang.job, gang.phase, gang.members, gang.priority, gang.reason]);
  return element("section", "wide", element("h2", "", "Gang queue"),
    rows.length > 0 ? table(["Job", "Phase", "Members", "Priority", "Why"], rows) : element("p", "faint", "There are no gangs."));
}

function show(board) {
  const sum = (key) => board.cards.reduce((total, card) => total + card[key], 0);
  document.title = `prorata: ${board.title}`;
  byID("title").textContent = board.title;
  byID("totals").textContent = `${sum("free")} of ${sum("shares")} shares free, ${sum("stranded")} stranded`;
  const sections = board.cards.map(cardSection);
  if (board.queue) sections.unshift(queueSection(board.queue));
  if (board.notes) sections.unshift(element("section", "wide", ...board.notes.map((note) => element("p", "warn", note))));
  byID("board").replaceChildren(...sections);
}

function clear() {
  byID("totals").textContent = "";
  byID("board").replaceChildren();
}

async function refresh() {
  const token = sessionStorage.getItem("token");
  const outdated = () => token !== sessionStorage.getItem("token"); // the answer is for a token that has been replaced
  let trouble = "";
  try {
    if (token) byID("login").hidden = false;
    if (/[^!-~]/.test(token ?? "")) {
      clear();
      throw new Error("that is not a Nomad token; give its secret ID alone");
    }
    const answer = await fetch("board.json", { headers: token ? { "X-Nomad-Token": token } : {} });
    const text = await answer.text();
    if (outdated()) return;
    const board = answer.ok ? JSON.parse(text) : null;
    if (board?.queue || answer.status === 403) byID("login").hidden = false;
    if (answer.status === 403) clear();
    if (!board) throw new Error(text);
    if (getSelection().isCollapsed) show(board); // redrawing would undo what the reader has selected
  } catch (error) {
    trouble = `Not up to date: ${error.message}`;
  }
  Object.assign(byID("trouble"), { textContent: trouble, hidden: !trouble });
  byID("board").classList.toggle("stale", trouble !== "");
}

byID("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byID("token").value.trim());
  byID("token").value = "";
  getSelection().removeAllRanges();
  refresh();
});

(async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, refreshMilliseconds);
})();
