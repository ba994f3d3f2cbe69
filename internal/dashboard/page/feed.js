// Polls the server, and keeps track of how fresh the data is.

const pollMilliseconds = 2000;
// A stopped server accepts the connection and never responds, so a slow request already counts as a failure.
const slowMilliseconds = 4000;
const timeoutMilliseconds = 30000;

export class Feed {
  /** The last view from the current address. @type {import("./types.js").View | null} */
  view = null;
  /** When it arrived, by the browser's clock. */
  receivedAt = 0;
  /** Why the last request failed. @type {{kind: "unreachable" | "denied" | "error", message: string} | null} */
  failure = null;

  #address = "";
  #timer = 0;
  /** The request whose response is wanted. @type {AbortController | null} */
  #request = null;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    document.addEventListener("visibilitychange", () => this.#poll());
  }

  /** The Nomad token, which the browser keeps until the tab is closed. */
  get token() {
    return sessionStorage.getItem("token") ?? "";
  }

  set token(token) {
    sessionStorage.setItem("token", token);
    this.#restart();
  }

  /** Polls another address from now on. @param {string} address */
  follow(address) {
    if (address === this.#address) return;
    this.#address = address;
    this.#restart();
  }

  #restart() {
    this.view = null;
    this.failure = null;
    this.#poll();
  }

  async #poll() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    if (document.hidden && this.view) return;
    const request = (this.#request = new AbortController());
    const report = (/** @type {Feed["failure"]} */ failure, view = this.view) => {
      if (request.signal.aborted) return;
      if (!failure) this.receivedAt = Date.now();
      this.view = failure?.kind === "denied" ? null : view;
      this.failure = failure;
      this.#onChange();
    };
    const slow = setTimeout(() => report({ kind: "unreachable", message: "" }), slowMilliseconds);
    const { failure, view } = await this.#fetch(request.signal);
    clearTimeout(slow);
    if (request.signal.aborted) return;
    this.#timer = setTimeout(() => this.#poll(), pollMilliseconds);
    report(failure, view);
  }

  /** @param {AbortSignal} signal @returns {Promise<{failure: Feed["failure"], view?: import("./types.js").View}>} */
  async #fetch(signal) {
    if (/[^!-~]/.test(this.token)) {
      return { failure: { kind: "denied", message: "That is not a Nomad token. Enter only its secret ID." } };
    }
    try {
      const response = await fetch(this.#address, {
        headers: this.token ? { "X-Nomad-Token": this.token } : {},
        signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMilliseconds)]),
      });
      if (response.ok) return { failure: null, view: await response.json() };
      const message = (await response.text()).trim().replace(/^prorata: /, "").slice(0, 300);
      return { failure: { kind: [401, 403].includes(response.status) ? "denied" : "error", message } };
    } catch {
      return { failure: { kind: "unreachable", message: "" } };
    }
  }
}
