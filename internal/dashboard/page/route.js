// The state that is kept in the address after "#", so that links, reloading and the back button all work.

/**
 * @typedef {object} Route
 * @property {string} tenant the ID of the tenant whose own view is shown
 * @property {string} q the search
 * @property {string} show a filter, or a kind of condition
 * @property {string} gpu the ID of the only device whose tenants are listed
 * @property {string} sort a column, with "-" before it for descending order
 */

/** @returns {Route} */
export function currentRoute() {
  const params = new URLSearchParams(location.hash.slice(1));
  const get = (/** @type {string} */ name) => params.get(name) ?? "";
  return { tenant: get("tenant"), q: get("q"), show: get("show"), gpu: get("gpu"), sort: get("sort") };
}

/** @param {Partial<Route>} route */
export const href = (route) => `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;
