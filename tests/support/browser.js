// What browser.py measures inside a page. An expression, so that the page gains no globals.
(() => {
  const SLACK = 1.5; // pixels of rounding
  const shown = (element) =>
    element.checkVisibility({ visibilityProperty: true, opacityProperty: true }) &&
    element.getBoundingClientRect().width > 1; // Text for screen readers is 1 pixel wide.
  const scrolls = (overflow) => overflow === "auto" || overflow === "scroll";
  const brief = (text) => text.trim().replace(/\s+/g, " ").slice(0, 60);
  const nameOf = (picture) =>
    `picture "${brief(picture.alt || picture.getAttribute("aria-label") || picture.id)}"`;
  const all = (within, selector) =>
    [...document.querySelector(within).querySelectorAll(selector)].filter(shown);

  function* texts(root) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      if (!node.data.trim() || !shown(node.parentElement)) continue;
      const range = document.createRange();
      range.selectNode(node);
      const box = range.getBoundingClientRect();
      if (box.width) yield [brief(node.data), node.parentElement, box];
    }
  }

  // Whether `box` is clipped along one axis by `element` or by something around it.
  function clipped(box, element, [start, end, overflow, offset]) {
    for (; element && element !== document.documentElement; element = element.parentElement) {
      const style = getComputedStyle(element);
      if (style[overflow] === "visible" || style.display === "inline" && !element.viewBox) continue;
      const frame = element.getBoundingClientRect();
      if (scrolls(style[overflow])) {
        if (box[start] + element[offset] < frame[start] - SLACK) return true;
        box = frame;
      } else if (box[start] < frame[start] - SLACK || box[end] > frame[end] + SLACK) return true;
    }
    const width = document.documentElement.clientWidth;
    return start === "left" && (box.left + scrollX < -SLACK || box.right + scrollX > width + SLACK);
  }

  function cutOff(within) {
    const page = document.documentElement;
    const pictures = all(within, "img, svg, canvas").map(
      (picture) => [nameOf(picture), picture.parentElement, picture.getBoundingClientRect()]);
    const axes = [["left", "right", "overflowX", "scrollLeft"],
                  ["top", "bottom", "overflowY", "scrollTop"]];
    const faults = [...texts(document.querySelector(within)), ...pictures]
      .filter(([, element, box]) => axes.some((axis) => clipped(box, element, axis)))
      .map(([name]) => `Cut off: ${name}`);
    if (within === "body" && page.scrollWidth > page.clientWidth + SLACK)
      faults.unshift(`The page is ${page.scrollWidth} pixels wide, not ${page.clientWidth}`);
    return [...new Set(faults)];
  }

  function lostFirstColumns(within) {
    return all(within, "table").flatMap((table) => {
      let frame = table;
      while (frame && !scrolls(getComputedStyle(frame).overflowX)) frame = frame.parentElement;
      if (!frame || frame.scrollWidth <= frame.clientWidth + SLACK) return [];
      const before = frame.scrollLeft;
      frame.scrollLeft = frame.scrollWidth;
      const { left, width } = frame.getBoundingClientRect();
      const lost = [...table.rows].map((row) => row.cells[0]).find((cell) => {
        if (!cell || cell.colSpan > 1 || !shown(cell)) return false;
        const box = cell.getBoundingClientRect();
        return box.left < left - SLACK || box.width > 0.75 * width;
      });
      frame.scrollLeft = before;
      return lost ? [`First column lost: ${brief(table.textContent)}`] : [];
    });
  }

  // Table cells that take a swipe to read, that break a word or a number, or that touch another.
  function brokenCells(within) {
    return all(within, "td").flatMap((cell) => {
      const name = `"${brief(cell.parentElement.cells[0].textContent)}": ${brief(cell.textContent)}`;
      let right = document.documentElement.clientWidth;
      for (let frame = cell; frame; frame = frame.parentElement)
        if (getComputedStyle(frame).overflowX !== "visible")
          right = Math.min(right, frame.getBoundingClientRect().right);
      const own = [...texts(cell)].map(([, , box]) => box);
      const next = cell.nextElementSibling ? [...texts(cell.nextElementSibling)][0]?.[2] : null;
      const touches = (box) => next && box.bottom - 3 > next.top && Math.abs(next.left - box.right) < 4;
      if (own.some((box) => box.left < -SLACK || box.right > right + SLACK)) return [`Needs a swipe: ${name}`];
      if (own.some(touches)) return [`Touches the next: ${name}`];
      return cell.cellIndex && hasBrokenWord(cell) ? [`Broken word: ${name}`] : [];
    });
  }

  function hasBrokenWord(cell) {
    const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (walker.nextNode())
      for (const word of walker.currentNode.data.matchAll(/(?<![\w.,])[\w.,]{2,14}(?![\w.,])/g)) {
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) return true;
      }
    return false;
  }

  function scaleOf(element) {
    const matrix = element.getScreenCTM?.();
    return matrix ? Math.hypot(matrix.c, matrix.d) : 1;
  }

  function sizesIn(root) {
    const written = [...texts(root)].map(([name, element]) =>
      [name, parseFloat(getComputedStyle(element).fontSize) * scaleOf(element)]);
    // Matplotlib draws letters as outlines, 100 units high.
    const outlines = [...root.querySelectorAll("g[id*='text_'] use")].filter(shown).map(
      (letter) => [letter.closest("g[id*='text_']").id, 100 * scaleOf(letter)]);
    return [...written, ...outlines];
  }

  function textSizesInSvg(source, width) {
    const parsed = new DOMParser().parseFromString(source, "image/svg+xml");
    const svg = document.body.appendChild(document.importNode(parsed.documentElement, true));
    svg.style.cssText = `position: fixed; max-width: none; width: ${width}px; height: auto`;
    const sizes = sizesIn(svg);
    svg.remove();
    return sizes;
  }

  return {
    cutOff,
    lostFirstColumns,
    brokenCells,
    textSizes: (within) => sizesIn(document.querySelector(within)),
    textSizesInSvg,
    pictures: (within) => all(within, "img").map(
      (image) => [nameOf(image), image.currentSrc || image.src, image.getBoundingClientRect().width]),
  };
})()
