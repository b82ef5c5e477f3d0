
// The scan of one page, with the outlines of its cells. Only the displayed page is decoded and has elements.

/** Returns the location of each line of `page` that is in a cell, by line index. */
function describeCells(page) {
  const descriptions = new Map();
  for (const [tableIndex, { column_names, cells }] of page.tables.entries()) {
    const firstBodyRow = cells.find((cell) => !cell.header)?.row ?? 0;
    for (const { row, column, header, line_indices } of cells) {
      const location = [
        page.tables.length > 1 && `table ${tableIndex + 1}`,
        header ? "header" : `row ${row - firstBodyRow + 1}`,
        `column ${column + 1}${column_names[column] ? ` (${column_names[column]})` : ""}`,
      ].filter(Boolean);
      for (const [position, lineIndex] of line_indices.entries()) {
        const lineName = line_indices.length > 1 ? [`line ${position + 1}`] : [];
        descriptions.set(lineIndex, [...location, ...lineName].join(", "));
      }
    }
  }
  return descriptions;
}

class ScanView {
  #pages;
  #getView;
  #page = null;
  #currentView = null;
  #outlines = new Map(); // polygon element -> the views of its lines
  #element = document.getElementById("scan");
  #pageSelect = document.getElementById("scan-page");
  #viewport = this.#element.querySelector(".viewport");
  #svg = this.#element.querySelector("svg");

  /**
   * `pages` have a `scan`. `getView(line)` returns the `LineView` of a line, if it has one. A click on a cell
   * calls `onSelect` with one of its views, or with undefined if it has none.
   */
  constructor(pages, pageNames, getView, onSelect) {
    [this.#pages, this.#getView] = [pages, getView];
    this.#element.hidden = false;
    for (const name of pageNames) this.#pageSelect.add(new Option(name));
    this.#pageSelect.addEventListener("change", () => this.#showPage(pages[this.#pageSelect.selectedIndex]));
    document.getElementById("scan-zoom").addEventListener("change", ({ target }) => {
      this.#element.style.setProperty("--zoom", target.value);
      this.#highlightCurrentCell();
    });
    this.#svg.addEventListener("click", ({ target }) => {
      const views = this.#outlines.get(target);
      // Repeated clicks cycle through the lines of a cell.
      if (views) onSelect(views[(views.indexOf(this.#currentView) + 1) % views.length]);
    });
    this.#showPage(pages[0]);
  }

  /** Displays the page of `view`, and highlights its cell. */
  showLine(view) {
    this.#currentView = view;
    if (view.page !== this.#page && view.page.scan) this.#showPage(view.page);
    else this.#highlightCurrentCell();
  }

  renderCheckedCells() {
    for (const [outline, views] of this.#outlines) {
      outline.classList.toggle("checked", views.length > 0 && views.every((view) => view.isChecked));
    }
  }

  #showPage(page) {
    this.#page = page;
    this.#pageSelect.selectedIndex = this.#pages.indexOf(page);
    const image = this.#element.querySelector("img");
    Object.assign(image, { src: page.scan.image, alt: `Scan of ${this.#pageSelect.value}` });
    image.style.filter = `brightness(${page.scan.brightness})`;
    this.#element.style.setProperty("--aspect-ratio", page.width / page.height);
    this.#svg.setAttribute("viewBox", `0 0 ${page.width} ${page.height}`);
    this.#outlines.clear();
    const cells = page.tables.flatMap((table) => table.cells);
    for (const cell of cells) {
      const lines = cell.line_indices.map((index) => page.lines[index]);
      this.#addOutline(cell.polygon, lines, cell.is_doubtful ? "cell doubtful" : "cell");
    }
    for (const line of page.lines) if (line.polygon) this.#addOutline(line.polygon, [line], "unassigned");
    this.#svg.replaceChildren(...this.#outlines.keys());
    this.renderCheckedCells();
    this.#highlightCurrentCell();
  }

  #addOutline(polygon, lines, className) {
    const outline = document.createElementNS(this.#svg.namespaceURI, "polygon");
    outline.setAttribute("points", polygon.join(" "));
    outline.setAttribute("class", className);
    this.#outlines.set(outline, lines.map(this.#getView).filter(Boolean));
  }

  #highlightCurrentCell() {
    for (const [outline, views] of this.#outlines) {
      if (!outline.classList.toggle("current", views.includes(this.#currentView))) continue;
      // `scrollIntoView` would also scroll the list of lines.
      const [cell, viewport] = [outline, this.#viewport].map((element) => element.getBoundingClientRect());
      const computeOffset = (start, end) =>
        cell[start] < viewport[start] || cell[end] > viewport[end]
          ? (cell[start] + cell[end] - viewport[start] - viewport[end]) / 2
          : 0;
      this.#viewport.scrollBy(computeOffset("left", "right"), computeOffset("top", "bottom"));
    }
  }
}
