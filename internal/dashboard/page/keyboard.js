// Shortcuts. Everything else that can be clicked is a link or a button, which the keyboard reaches with Tab.

/** @param {() => void} goBack leaves a tenant's view */
export function listenForKeys(goBack) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const target = /** @type {HTMLElement} */ (event.target);
    const search = document.getElementById("search");
    const typing = target instanceof HTMLInputElement;
    /** @type {HTMLElement | null | undefined} */
    let next;
    if (event.key === "/" && !typing) next = search;
    else if (event.key === "Escape" && !typing) goBack();
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      const stops = /** @type {HTMLElement[]} */ ([search, ...document.querySelectorAll("tbody a")]);
      if (stops.includes(target)) next = stops[stops.indexOf(target) + (event.key === "ArrowDown" ? 1 : -1)];
      else if (event.key === "ArrowDown" && target === document.body) next = stops[1];
    }
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}
