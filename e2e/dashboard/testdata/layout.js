// Lists what is wrong with the page's layout: sideways scrolling, content that is cut off, and words that are broken
// across lines. A tenant's name may end in an ellipsis.
(() => {
  const faults = [];
  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const element of document.querySelectorAll("th, td, .tile, .gpu, .badge, input, .plot")) {
    const box = element.getBoundingClientRect();
    if (!element.checkVisibility() && element.matches("th, td")) faults.push(`hidden: ${element.className}`);
    const overflows = element.scrollWidth > element.clientWidth + 1 && !element.matches("input");
    if (box.left < 0 || box.right > width || overflows) faults.push(`cut off: ${element.textContent}`);
  }
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[\p{L}\d]{2,}/gu)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) faults.push(`broken: ${word[0]}`);
    }
  }
  return faults.slice(0, 10).join("; ");
})();
