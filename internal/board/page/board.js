"use strict";

const refreshMilliseconds = 2000;
const byID = (id) => document.getElementById(id);

// Every name reaches the document through here, and so as text.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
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
    made.title = title;
    return made;
  };
  // A tenant that has more of one resource than of the other overlaps what is stranded.
  const held = card.tenants.reduce((sum, tenant) => sum + tenant.shares, 0);
  const scale = Math.min(1, (card.shares - card.free - card.stranded) / held);
  const tenants = card.tenants.map((tenant, i) => part(colour(i), tenant.shares * scale, tenant.name));
  return element("div", "bar", ...tenants, part("stranded", card.stranded, "stranded"));
}

function chart(history) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    return made;
  };
  const seconds = history.at(-1).time - history[0].time;
  const line = (key) => history.map((point) => `${point.time - history[0].time},${100 - (point[key] ?? 0)}`).join(" ");
  const span = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const caption = `Compute used (filled) and requested (dashed), 0 to 100%, over the last ${span}`;
  const drawing = shape("svg", { viewBox: `0 0 ${seconds} 100`, preserveAspectRatio: "none", role: "img", "aria-label": caption });
  drawing.append(
    shape("polygon", { class: "used", points: `0,100 ${line("used")} ${seconds},100` }),
    shape("polyline", { class: "requested", points: line("requested") }),
  );
  return [element("p", "faint", caption), drawing];
}

function cardSection(card) {
  const facts = [`${card.free} of ${card.shares} shares free`];
  if (card.stranded > 0) facts.push(`${card.stranded} stranded`);
  if (card.busy_percent !== undefined) facts.push(`${card.busy_percent}% busy`);
  const section = element("section", "",
    element("h2", "", `Device ${card.name} `, element("span", "", card.model)),
    element("p", "", facts.join(", "), element("span", "warn", card.problem ? ` (${card.problem})` : "")),
    bar(card));
  if (card.history?.length > 1) section.append(...chart(card.history));
  if (card.tenants.length > 0) {
    section.append(table(["Tenant", "Shares", "Memory", "Compute", ""], card.tenants.map((tenant, i) => [
      element("span", "", element("span", `swatch ${colour(i)}`), tenant.name, element("span", "faint", ` ${tenant.id}`)),
      tenths(tenant.shares),
      against(size, tenant.memory_used_bytes, tenant.memory_bytes),
      against(percent, tenant.compute_used_percent, tenant.compute_percent),
      element("span", "faint", tenant.remarks ?? ""),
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

async function refresh() {
  let trouble = "";
  try {
    const token = sessionStorage.getItem("token");
    const answer = await fetch("board.json", { headers: token ? { "X-Nomad-Token": token } : {} });
    const board = answer.ok ? await answer.json() : null;
    if (board?.queue || answer.status === 403) byID("login").hidden = false;
    if (answer.status === 403) byID("board").replaceChildren();
    if (!board) throw new Error(await answer.text());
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
