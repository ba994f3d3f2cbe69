// The entry point. It owns the page's state, and redraws whenever the data, the address or that state changes.

import { h, inert, render } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, duration, sentence } from "./format.js";
import { listenForKeys } from "./keyboard.js";
import { overview } from "./overview.js";
import { emptyState } from "./parts.js";
import { currentRoute, href } from "./route.js";
import { backLink, tenantView } from "./tenant.js";

// Data this old looks stale even if no request has failed, as after the computer has slept.
const staleSeconds = 10;

const byID = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

const feed = new Feed(draw);
let route = currentRoute();
/** @type {import("./types.js").Transient} */
const transient = { cursor: null, allRows: false, allDevices: false };
/** Where the reader left the overview. */
const left = { address: "#", scrollY: 0 };
/** Moves the focus and scrolls, once a view that was navigated to has been drawn. @type {(() => void) | null} */
let onArrival = null;
/** Known from the first response. @type {"hypervisor" | "operator" | "server"} */
let server = "server";

function draw() {
  const { view, failure } = feed;
  if (view) {
    server = view.cluster ? "operator" : "hypervisor";
    const subject = route.tenant && view.tenants[0]?.name;
    document.title = inert([subject, view.title, "prorata"].filter(Boolean).join(" · "));
    render(byID("title"), view.title);
  } else if (failure?.kind === "denied") {
    server = "operator";
    document.title = "prorata";
  }
  byID("login").hidden = server !== "operator";
  byID("forget").hidden = !feed.token;
  drawFreshness();
  render(byID("main"), content());
  if (view) {
    onArrival?.();
    onArrival = null;
  }
}

function content() {
  const { view, failure } = feed;
  if (failure?.kind === "denied") {
    return h(
      "div",
      { class: "card" },
      emptyState(
        feed.token ? "The token was not accepted" : "Enter a Nomad token",
        feed.token && h("p", {}, failure.message),
        h(
          "p",
          {},
          "GPUs need node:read, and a job is named only with read-job in its namespace. " +
            "The browser keeps the token until this tab is closed.",
        ),
      ),
    );
  }
  if (!view) return [route.tenant && backLink(left.address), !failure && h("p", { class: "loading" }, "Loading…")];
  /** @type {import("./types.js").Page} */
  const page = {
    view,
    route,
    transient,
    update(changes) {
      Object.assign(transient, changes);
      draw();
    },
    search(q) {
      history.replaceState(null, "", href({ ...route, q })); // each letter is not a step for the back button
      navigate();
    },
  };
  return route.tenant ? tenantView(page, left.address) : overview(page);
}

function drawFreshness() {
  const { view, failure, receivedAt } = feed;
  const age = (Date.now() - receivedAt) / 1000;
  const stale = Boolean(view) && (Boolean(failure) || age > staleSeconds);
  document.body.classList.toggle("stale", stale);
  render(
    byID("updated"),
    view && (stale ? `Stale: last updated ${duration(age)} ago` : `Updated ${clock(receivedAt / 1000)}`),
  );
  render(
    byID("banner"),
    failure &&
      failure.kind !== "denied" &&
      h(
        "p",
        {},
        h("b", {}, sentence(failure.kind === "unreachable" ? `the ${server} is not responding` : failure.message)),
        " ",
        view && `This is the state at ${clock(receivedAt / 1000)}. `,
        "Retrying…",
      ),
  );
}

function navigate() {
  const before = route;
  route = currentRoute();
  if (route.tenant && route.tenant !== before.tenant) {
    if (!before.tenant) Object.assign(left, { address: href(before), scrollY });
    transient.cursor = null;
    onArrival = () => {
      scrollTo(0, 0);
      document.querySelector("h1")?.focus({ preventScroll: true });
    };
  } else if (before.tenant && href(route) === left.address) {
    onArrival = () => {
      scrollTo(0, left.scrollY);
      /** @type {HTMLElement | null} */ (
        document.querySelector(`tbody [data-tenant="${CSS.escape(before.tenant)}"]`)
      )?.focus({ preventScroll: true });
    };
  } else if (!route.tenant && (route.gpu !== before.gpu || route.show !== before.show)) {
    onArrival = () => document.querySelector("#tenants .heading")?.scrollIntoView({ block: "nearest" });
  }
  feed.follow(route.tenant ? `tenant.json?${new URLSearchParams({ id: route.tenant })}` : "overview.json");
  draw();
}

/** @param {string} token */
function useToken(token) {
  feed.token = token;
  byID("token").value = "";
  draw();
}

byID("login").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(byID("token").value.trim());
});
byID("forget").addEventListener("click", () => useToken(""));
listenForKeys(() => byID("back")?.click());
// The browser would restore a position before the view's data has arrived.
history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
setInterval(drawFreshness, 1000);
navigate();
