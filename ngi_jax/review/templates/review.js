
// The list of lines, the toolbar, the keyboard, and saving and loading a corrections file.

const LINES_PER_GROUP = 25;
const EAGER_LINE_COUNT = 2000; // the other lines get elements when their group approaches the viewport
const EAGER_IMAGE_COUNT = 200; // the same for images

const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const { title, format, version } = document.body.dataset;

const pages = [...document.querySelectorAll('script[type="application/json"]')].map((element) => {
  element.remove();
  return JSON.parse(element.textContent);
});
const allLines = pages.flatMap((page) => page.lines);
const store = new EditStore(
  allLines.map((line) => line.key),
  (key) => {
    viewsByKey.get(key)?.render();
    renderProgress();
  },
);
const pageNames = listPageNames();
const views = createViews(); // in reading order
const viewsByKey = new Map(views.map((view) => [view.line.key, view]));
const viewsByElement = new Map();
const groupObserver = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      for (const view of renderGroup(groups.indexOf(target))) view.loadImage();
    }
  },
  { rootMargin: "200% 0px" },
);
let listedViews = []; // in display order
let groups = []; // one element for each `LINES_PER_GROUP` items of `listedViews`
let lastFocusedView = null;
const scanView = createScanView();

function listPageNames() {
  const getName = (page, depth) => page.file.split("/").slice(-depth).join("/");
  const countDistinct = (depth) => new Set(pages.map((page) => getName(page, depth))).size;
  const fileCount = countDistinct(Infinity);
  let depth = 1; // the number of path components that distinguishes the files
  while (countDistinct(depth) < fileCount) depth++;
  return pages.map((page) => getName(page, depth) + (page.page_count > 1 ? `, page ${page.number}` : ""));
}

function createViews() {
  return pages.flatMap((page, pageIndex) => {
    const [pageName, cellDescriptions] = [pageNames[pageIndex], describeCells(page)];
    return page.lines.flatMap((line, index) => {
      const lineName = cellDescriptions.get(index) ?? `line ${index + 1}${page.scan ? ", in no cell" : ""}`;
      const location = page.kind === "crop" ? pageName : `${pageName}, ${lineName}`;
      return line.image ? [new LineView(line, page, location, store)] : [];
    });
  });
}

function createScanView() {
  const scannedPages = pages.filter((page) => page.scan);
  if (!scannedPages.length) return null;
  const names = pageNames.filter((_, index) => pages[index].scan);
  return new ScanView(scannedPages, names, (line) => viewsByKey.get(line.key), selectLine);
}

function renderList() {
  listedViews = views.filter((view) => !(getElement("hide-checked").checked && view.isChecked));
  if (getElement("order").value === "worst") {
    listedViews.sort((a, b) => b.line.prediction.error_rate - a.line.prediction.error_rate);
  }
  getElement("lines").replaceChildren();
  groupObserver.disconnect();
  groups = [];
  const fragment = document.createDocumentFragment();
  for (let start = 0; start < listedViews.length; start += LINES_PER_GROUP) {
    const group = fragment.appendChild(document.createElement("div"));
    group.className = "group";
    group.style.setProperty("--line-count", Math.min(LINES_PER_GROUP, listedViews.length - start));
    groups.push(group);
    if (start < EAGER_LINE_COUNT) renderGroup(groups.length - 1);
    groupObserver.observe(group);
  }
  for (const view of listedViews.slice(0, EAGER_IMAGE_COUNT)) view.loadImage();
  getElement("lines").append(fragment);
}

/** Adds the lines to `groups[index]`, unless it has them. Returns their views. */
function renderGroup(index) {
  const groupViews = listedViews.slice(index * LINES_PER_GROUP, (index + 1) * LINES_PER_GROUP);
  for (const view of groups[index]?.childElementCount ? [] : groupViews) {
    if (!view.element) viewsByElement.set(view.createElement(), view);
    view.element.hidden = false;
    groups[index].append(view.element);
  }
  return groupViews;
}

/** Focuses `view`, which must be in `listedViews`. The previous group is rendered so that it does not move it. */
function focusLine(view) {
  const index = Math.floor(listedViews.indexOf(view) / LINES_PER_GROUP);
  if (index) renderGroup(index - 1);
  renderGroup(index);
  view.focus();
}

/** Focuses the line of a clicked cell, also if it is hidden. `view` is undefined for a cell without lines. */
function selectLine(view) {
  showMessage(view ? "" : "This cell has no line to edit.");
  if (!view) return;
  if (!listedViews.includes(view) || isHidden(view)) {
    getElement("hide-checked").checked = false;
    renderList();
  }
  focusLine(view);
}

/** Returns whether a listed line was hidden by checking it. */
function isHidden(view) {
  return Boolean(view?.element?.isConnected && view.element.hidden);
}

function renderProgress() {
  let [checkedCount, editedCount, errorCount, characterCount] = [0, 0, 0, 0];
  for (const view of views) {
    const length = Math.max(view.line.prediction.text.length, 1);
    characterCount += length;
    if (view.isChecked) checkedCount++;
    else errorCount += length * view.line.prediction.error_rate;
    editedCount += view.isUncheckedEdit;
  }
  const unreadCount = allLines.length - views.length;
  getElement("progress").textContent = [
    `${checkedCount.toLocaleString("en")} of ${formatCount(views.length, "line")} checked`,
    `${((100 * errorCount) / (characterCount || 1)).toFixed(1)}% expected errors remain`,
    editedCount && `${editedCount.toLocaleString("en")} edited but not checked`,
    unreadCount && `${formatCount(unreadCount, "line")} could not be read`,
    store.unsavedCount && `${formatCount(store.unsavedCount, "line")} not saved to a file`,
  ]
    .filter(Boolean)
    .join(" · ");
  getElement("storage-warning").hidden = store.isPersistent;
  scanView?.renderCheckedCells();
}

function showMessage(text) {
  getElement("message").textContent = text;
}

function updateLine(view, text, isChecked) {
  view.update(text, isChecked);
  showMessage("");
  renderProgress();
}

/** Focuses the nearest displayed line after (`step` 1) or before (-1) `view`. Returns whether one exists. */
function focusNeighbor(view, step) {
  let index = listedViews.indexOf(view) + step;
  while (isHidden(listedViews[index])) index += step;
  if (index in listedViews) focusLine(listedViews[index]);
  return index in listedViews;
}

function checkAndAdvance(view) {
  updateLine(view, view.text, true);
  const shouldHide = getElement("hide-checked").checked;
  view.element.hidden = shouldHide;
  if (focusNeighbor(view, 1)) return;
  showMessage("This is the last line. Save your corrections.");
  if (shouldHide) getElement("save").focus();
}

function saveCorrections() {
  const serializeLine = ({ key, id, prediction, image, ink_profile }) => {
    const edit = store.getEdit(key);
    return { key, id, prediction, image: edit?.checked ? image : "", edit, ink_profile };
  };
  // One part for each page, because the length of a string is limited.
  const parts = pages.map(
    ({ scan, ...page }, index) =>
      (index ? ",\n" : "") + JSON.stringify({ ...page, lines: page.lines.map(serializeLine) }),
  );
  const header = `{"format":${JSON.stringify(format)},"version":${version},"pages":[\n`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([header, ...parts, "\n]}\n"], { type: "application/json" }));
  link.download = `${title}-corrections.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 600_000);
  store.markSaved();
  showMessage(`Downloading ${link.download}.`);
  renderProgress();
}

async function loadCorrections(file) {
  let editedLines;
  try {
    const corrections = JSON.parse(await file.text());
    if (corrections.format !== format || corrections.version > Number(version)) throw new TypeError();
    editedLines = corrections.pages.flatMap((page) => page.lines).filter((line) => isValidEdit(line.edit));
  } catch {
    return `${file.name} is not a corrections file, or is corrupt.`;
  }
  const knownLines = editedLines.filter((line) => viewsByKey.has(line.key));
  const loadedLines = knownLines.filter((line) => store.importEdit(line.key, line.edit));
  for (const line of loadedLines) viewsByKey.get(line.key).render();
  const [staleCount, unknownCount] = [knownLines.length - loadedLines.length, editedLines.length - knownLines.length];
  return [
    `Loaded ${formatCount(loadedLines.length, "line")} from ${file.name}.`,
    staleCount && `Kept the same or a later edit of ${formatCount(staleCount, "line")}.`,
    unknownCount && `Skipped ${formatCount(unknownCount, "line")} of another review.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function addLineListener(type, listener) {
  getElement("lines").addEventListener(type, (event) => {
    const view = viewsByElement.get(event.target.closest(".line"));
    if (view) listener(view, event);
  });
}

addLineListener("focusin", (view) => {
  lastFocusedView = view;
  scanView?.showLine(view);
});
addLineListener("input", (view, { target }) => {
  if (target === view.checkbox) return updateLine(view, view.text, target.checked);
  if (target.value.includes("\n")) {
    const caretIndex = target.selectionEnd; // pasted line breaks become spaces
    target.value = target.value.replaceAll("\n", " ");
    target.setSelectionRange(caretIndex, caretIndex);
  }
  updateLine(view, target.value, false); // a keystroke in a checked line may be accidental
});
addLineListener("click", (view, { target }) => {
  if (!target.matches("button")) return;
  view.editor.focus();
  view.editor.select();
  // Unlike an assignment, this can be undone with Ctrl+Z.
  const text = target.matches(".revert") ? view.line.prediction.text : view.line.existing_text;
  document.execCommand(text ? "insertText" : "delete", false, text);
});
addLineListener("keydown", (view, event) => {
  if (event.target !== view.editor || event.isComposing || event.keyCode === 229) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Enter") {
    if (event.shiftKey) updateLine(view, view.text, false);
    else if (!event.repeat) checkAndAdvance(view); // a held key would check lines that nobody has seen
  } else if (step && event.altKey) view.selectDoubtfulWord(step);
  else if (step && !(event.shiftKey || event.ctrlKey || event.metaKey) && view.isCaretAtEdge(step)) {
    focusNeighbor(view, step);
  } else return;
  event.preventDefault();
});

addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase() === "s") {
    event.preventDefault();
    if (!event.repeat) saveCorrections();
  } else if (event.key === "Escape" && !event.isComposing) {
    if (event.target.closest(".line")) getElement("save").focus();
    else [lastFocusedView, ...listedViews].find((view) => view?.element?.isConnected && !view.element.hidden)?.focus();
  }
});
// Storage does not make this unnecessary: a private window deletes it on closing.
addEventListener("beforeunload", (event) => store.unsavedCount && event.preventDefault());

getElement("order").addEventListener("change", () => {
  renderList();
  // In reading order, the current line is shown among its neighbors.
  if (getElement("order").value === "reading" && listedViews.includes(lastFocusedView)) {
    renderGroup(Math.floor(listedViews.indexOf(lastFocusedView) / LINES_PER_GROUP));
    lastFocusedView.element.scrollIntoView({ block: "center" });
  } else {
    lastFocusedView = null;
    scrollTo(0, 0);
  }
});
getElement("hide-checked").addEventListener("change", renderList);
getElement("save").addEventListener("click", saveCorrections);
getElement("load").addEventListener("click", () => getElement("file").click());
getElement("file").addEventListener("change", async ({ target }) => {
  const messages = [];
  for (const file of [...target.files]) messages.push(await loadCorrections(file));
  target.value = "";
  showMessage(messages.join(" "));
  renderList();
  renderProgress();
});
getElement("discard").addEventListener("click", () => {
  const warning = store.unsavedCount ? ` Not saved to a file: ${formatCount(store.unsavedCount, "line")}.` : "";
  if (!confirm(`Discard all edits of this review from this browser?${warning}`)) return;
  store.discardEdits();
  for (const view of views) view.render();
  renderList();
  renderProgress();
});

renderList();
renderProgress();
const firstUncheckedView = listedViews.find((view) => !view.isChecked);
if (firstUncheckedView === listedViews[0]) firstUncheckedView?.editor.focus({ preventScroll: true });
else if (firstUncheckedView) focusLine(firstUncheckedView);
